"""What an admin sets up: long lists and limits, hosts, tokens and hooks."""

import json
from contextlib import suppress

from benchmarks import rig
from benchmarks.limits.measure import Meter, scenario
from benchmarks.limits.scenarios.store import HELD, import_hook
from pbspy.ifl import Client, PbsError, protocol
from pbspy.model.kinds import MAX_LIMIT_ENTRIES
from pbspy.server.core.hooks.manage import MAX_HOOKS
from pbspy.server.core.site.members import MAX_INVITED_AT_ONCE
from pbspy.server.hooking.service import MAX_WAITING_NOTICES

ENTRIES_AT_ONCE = 2500  # about what fits into the 64 KiB of one request


def add_to_server(client: Client, name: str, text: str) -> None:
    client.manage(protocol.VERB_SET, protocol.OBJECT_SERVER, "", [(name, "", text, protocol.OP_ADD)])


def use_the_settings(client: Client) -> None:
    client.status_server()
    client.wait(client.submit(rig.QUIET, rig.SCRIPT))


@scenario("Settings: managers, and as many operators", 10_000)
def managers(_: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with meter.running():
        for name in "managers", "operators":
            add_to_server(client, name, ",".join(f"u{number}@*.example.org" for number in range(size)))
        use_the_settings(client)


@scenario("Settings: entries of max_run and of max_queued", MAX_LIMIT_ENTRIES)
def limit_entries(_: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    def add(first: int) -> None:
        entries = ",".join(f"[u:user{number}=5]" for number in range(first, first + ENTRIES_AT_ONCE))
        for name in "max_run", "max_queued":
            add_to_server(client, name, entries)

    *earlier, last = range(0, size, ENTRIES_AT_ONCE)
    for first in earlier:
        add(first)
    with meter.running():
        add(last)
        use_the_settings(client)


@scenario("Settings: hosts that are invited with one token, and revoked", MAX_INVITED_AT_ONCE)
def invitation(_: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    names = [f"host{number}" for number in range(size)]
    with meter.running():
        client.call("invite", json.dumps({"role": "mom", "names": names, "digest": "0" * 64, "seconds": 600}))
        client.call("members")
        client.call("revoke", json.dumps(names))


@scenario("Settings: hooks that are imported, and then all run for one job", MAX_HOOKS)
def many_hooks(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    (cluster.folder / "hook.py").write_text("pass\n")
    (cluster.folder / "directives").write_text(
        "".join(
            f"create hook h{number} event='queuejob,execjob_begin'\n"
            f"import hook h{number} application/x-python default hook.py\n"
            for number in range(size)
        )
    )
    with meter.running():
        cluster.run("sh", "-c", "qmgr < directives")
        rig.require("hooks", len(client.status(protocol.STATUS_HOOK)), size)
        use_the_settings(client)


@scenario("Settings: lines of 4,096 characters that a hook logs", 1000)
def talkative_hook(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    script = f"for _ in range({size}): print('x' * 4096)"
    import_hook(cluster, client, "queuejob,execjob_begin", script)
    with meter.running():
        use_the_settings(client)


@scenario("Settings: events that wait for a hook", MAX_WAITING_NOTICES)
def waiting_events(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    import_hook(cluster, client, "management", "import time\ntime.sleep(500)")
    with meter.running():
        for _ in range(size):
            # A refused directive is an event too, and needs no commit.
            with suppress(PbsError):
                client.manage(protocol.VERB_DELETE, protocol.OBJECT_QUEUE, "absent")
        client.submit(HELD, rig.SCRIPT)
