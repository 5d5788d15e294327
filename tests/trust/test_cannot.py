"""Each "Cannot" and each promise of docs/trust.md, and a test that tries to break it.

The claims that are not named here have their tests elsewhere, under `tests/`:

Root with the MUNGE key is not root to the server, and runs no job as root
    site/test_users.py: bob_cannot_pose, bob_cannot_borrow_root_from_another_host,
    root_of_another_host_does_not_own_roots_job
    site/test_five_hosts.py: check_roots
Root on a node poses as no server, scheduler or other node, and reaches no job that is not on it
    trust/test_gate.py: test_a_node_cannot_*, test_a_sister_answers_only_the_moms_of_the_run
Root opens no path that a user chose, and no user can create files in the spool
    site/test_users.py: bob_cannot_make_root_follow_links
    mom/test_files.py: test_a_job_has_only_its_owners_rights_over_files
The sockets of a job
    mom/test_task_port.py, mom/test_interactive.py, site/test_sockets.py, trust/test_blocking_jobs.py
Files and locks
    trust/test_locks_and_files.py
Certificates, joining, renewal and revocation
    trust/test_gate.py; site/test_five_hosts.py: revoke_and_join_again
No token or key is in a job's environment or a log
    site/test_users.py: test_accounts_are_kept_apart
A job whose id was printed survives any crash
    crash/test_kill.py: test_each_acknowledged_job_runs_once_whichever_daemon_dies_under_load
A job id is never reused
    server/test_faults.py: test_numbers_are_not_reused_after_a_crash
Only one server writes, and MOMs refuse a deposed one
    server/store/test_store.py: test_a_deposed_leader_writes_nothing
    mom/test_crashes.py: test_a_deposed_server_is_not_obeyed
An attempt starts at most once, and a job with `-r n` gets no second one
    mom/test_runs.py: test_a_repeated_start_runs_nothing_twice
    server/test_faults.py: test_a_node_with_a_new_disk_cannot_say_that_a_job_never_began,
    test_an_old_attempt_is_forgotten_when_its_node_returns, test_any_mix_of_faults_keeps_the_promises
Jobs outlive the daemons, with their true exit status
    crash/test_kill.py: test_a_job_outlives_every_daemon_and_ends_while_they_are_down
Recorded usage never falls
    server/test_faults.py: test_usage_never_goes_down, test_usage_survives_a_node_that_forgets_it
Each accounting record appears once
    server/store/test_accounting.py: test_kill_9_at_any_moment_leaves_each_line_once
"""

import asyncio
import json
import socket
import stat
import time
from contextlib import ExitStack, closing, suppress
from functools import partial

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pbspy.ifl import Client, PbsError, errors, protocol
from pbspy.ifl.connection import Connection
from pbspy.link.channel import Distrust
from pbspy.link.tls import MOM, Peer
from pbspy.model.environment import format_arguments
from pbspy.model.orders import Hello
from pbspy.server.requests.calls import CALLS
from pbspy.tool.host.home import Home
from tests.support.accounts import acting_as
from tests.support.waiting import until

OWNER, STRANGER, MANAGER = "daemon", "nobody", "bin"
SECRETS = "in-variable", "in-argument", "in-command-line", "in-script", "in-output", "987654321"
HIDDEN = "Variable_List", "argument_list", "Submit_arguments", "Resource_List.cost"
SCRIPT = b"# in-script\necho in-output; exec sleep 600"
QUIET = {"Output_Path": "/dev/null", "Error_Path": "/dev/null", "Shell_Path_List": "/bin/sh"}
WITH_SECRETS = QUIET | {
    "Output_Path": "/nonexistent/out",
    "Variable_List": "WORD=in-variable",
    "argument_list": format_arguments([b"in-argument"]),
    "Submit_arguments": format_arguments([b"in-command-line"]),
}


class Shared:
    """A cluster of root's, on which OWNER has a running, a held and a finished job."""

    def __init__(self, cluster, stack):
        self.cluster, self._stack = cluster, stack
        self.owner, self.stranger, self.manager = map(self._client_of, (OWNER, STRANGER, MANAGER))
        cluster.qmgr(
            "create resource cost type = long, flag = i",
            "create queue other queue_type = e, enabled = true",
            "create hook h",
            f"set server query_other_jobs = true, resources_default.cost = 987654321, managers = {MANAGER}@*",
        )
        self.running = self.owner.submit(WITH_SECRETS, SCRIPT)
        self.held = self.owner.submit(WITH_SECRETS | {"Hold_Types": "u"}, SCRIPT)
        self.finished = self.owner.submit(WITH_SECRETS, b"# in-script\necho in-output; exit 1")
        self.spool = cluster.home / f"spool/{self.running}.OU"
        until(lambda: self.spool.exists() and self.spool.read_text(), "the job's output")
        cluster.wait_for(self.finished)
        self.jobs = self.running, self.held, self.finished

    def _client_of(self, user):
        conf = Home(self.cluster.home).conf()
        connection = Connection(conf["PBS_SERVER"], conf, 60)
        connection.user = user
        with acting_as(user):
            connection.open()
        return self._stack.enter_context(Client(connection))


@pytest.fixture(scope="module")
def shared(make_module_cluster):
    with ExitStack() as stack:
        yield Shared(make_module_cluster(), stack)


def all_that_is_told(client, jobs):
    """From each kind of status, and each of pbspy's own calls that neither waits nor changes the caller."""
    told = [
        client.status(protocol.STATUS_SERVER)[0].as_dict(),
        *(job.as_dict() for job in client.status(protocol.STATUS_JOB, extension="x")),
        *(job.as_dict() for part in client.select_status(extension="x") for job in part),
        *client.job_rows("", extension="x"),
        *client.job_columns("", HIDDEN, "x"),
    ]
    payloads = ["", "{}", *(json.dumps({"job": job}) for job in jobs)]
    for name in CALLS.keys() - {"wait", "events", "bearer"}:
        for payload in payloads:
            with suppress(PbsError):
                told.append(client.call(name, payload))
    return repr(told)


def refusal(attempt):
    with pytest.raises(PbsError) as caught:
        attempt()
    return caught.value.code


def test_a_user_cannot_see_anothers_variables_arguments_script_or_output_or_a_resource_with_flag_i(shared):
    seen = all_that_is_told(shared.stranger, shared.jobs)
    assert shared.running in seen
    assert [secret for secret in SECRETS if secret in seen] == []
    assert all(secret in all_that_is_told(shared.owner, shared.jobs) for secret in SECRETS[:3])
    for call in "output", "resubmission", "script":
        for job in shared.running, shared.finished:
            assert (
                refusal(partial(shared.stranger.call, call, json.dumps({"job": job}))) == errors.UNAUTHORIZED
            )


def test_a_user_cannot_find_them_out_by_selecting_jobs(shared):
    with shared.cluster.connect() as root:
        shown = root.status(protocol.STATUS_JOB, shared.held)[0].as_dict()
    for name in HIDDEN:
        attribute, _, resource = name.partition(".")
        with suppress(PbsError):
            assert shared.stranger.select_jobs([(attribute, resource, shown[name], protocol.OP_EQ)]) == []


def test_a_user_cannot_find_them_in_any_file(shared):
    files = [path for path in shared.cluster.home.rglob("*") if path.is_file()]
    read = b""
    with acting_as(STRANGER):
        for path in files:
            with suppress(PermissionError, FileNotFoundError):
                read += path.read_bytes()
    assert shared.running.encode() in read
    assert [secret for secret in SECRETS if secret.encode() in read] == []


def test_a_user_cannot_change_signal_or_submit_anothers_job(shared):
    client, running, held = shared.stranger, shared.running, shared.held
    own = client.submit(QUIET | {"Hold_Types": "u"}, b"true")
    before = [shared.cluster.job(job) for job in (held, shared.finished)]
    attempts = [
        lambda: client.alter_job(held, {"Job_Name": "mine"}),
        lambda: client.hold_job(running),
        lambda: client.release_job(held),
        lambda: client.move_job(held, "other"),
        lambda: client.order_jobs(own, held),
        lambda: client.order_jobs(held, own),
        lambda: client.run_job(held),
        lambda: client.rerun_job(running),
        lambda: client.signal_job(running, "KILL"),
        lambda: client.signal_job(running, "suspend"),
        lambda: client.message_job(running, "hello"),
        lambda: client.release_nodes(running),
        lambda: client.preempt_jobs([running]),
        lambda: client.delete_job(running, "force"),
        lambda: client.delete_job(shared.finished, "deletehist"),
        lambda: client.submit(QUIET | {"depend": f"beforeok:{held}"}, b"true"),
        lambda: client.submit_reservation({"reserve_job": running}),
    ]
    assert [refusal(attempt) for attempt in attempts] == [errors.UNAUTHORIZED] * len(attempts)
    for name in "User_List", "euser", "Job_Owner":
        refusal(partial(client.submit, QUIET | {name: OWNER}, b"true"))
        refusal(partial(client.alter_job, own, {name: OWNER}))
    assert [shared.cluster.job(job) for job in (held, shared.finished)] == before
    assert shared.cluster.job(running)["job_state"] == "R"


def test_a_user_cannot_call_the_sockets_between_daemons(shared):
    sockets = [path for path in shared.cluster.home.rglob("*") if path.is_socket()]
    sockets.remove(shared.cluster.home / "server.sock")
    assert len(sockets) >= 3
    for path in sockets:
        with acting_as(STRANGER), socket.socket(socket.AF_UNIX) as caller, pytest.raises(PermissionError):
            caller.connect(str(path))


def test_a_manager_cannot_alter_roots_jobs_touch_hooks_or_invite_or_revoke_hosts(shared):
    client, roots = shared.manager, shared.cluster.submit("true", "-h")
    client.alter_job(shared.held, {"Priority": "1"})
    invitation = json.dumps({"role": "mom", "names": ["mine"], "digest": "0", "seconds": 60})
    for attempt in (
        lambda: client.alter_job(roots, {"Shell_Path_List": "/usr/bin/id"}),
        lambda: client.manage(protocol.VERB_CREATE, protocol.OBJECT_HOOK, "mine"),
        lambda: client.manage(protocol.VERB_SET, protocol.OBJECT_HOOK, "h", {"event": "queuejob"}),
        lambda: client.manage(protocol.VERB_DELETE, protocol.OBJECT_HOOK, "h"),
        lambda: client.status(protocol.STATUS_HOOK),
        lambda: client.call("invite", invitation),
        lambda: client.call("revoke", '["node1"]'),
    ):
        assert refusal(attempt) in (errors.UNAUTHORIZED, errors.HOOK_ERROR)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("acl_roots", "root@login"),
        ("mailer", "/usr/bin/id"),
        ("resvport_hosts", "login"),
        ("default_qsub_arguments", "-S /usr/bin/id"),
    ],
)
def test_a_manager_cannot_set_what_leads_to_root(shared, name, value):
    attempt = partial(shared.manager.manage, protocol.VERB_SET, protocol.OBJECT_SERVER, "", {name: value})
    assert refusal(attempt) == errors.UNAUTHORIZED


def test_no_file_of_the_server_holds_a_tokens_secret_and_only_its_owner_reaches_the_keys(head):
    token = head.invite("hashed")
    files = [path for path in head.cluster.home.rglob("*") if path.is_file()]
    assert not [path for path in files if token.secret.encode() in path.read_bytes()]
    assert stat.S_IMODE(head.trust.stat().st_mode) == 0o700


def test_no_key_but_one_of_p256_is_certified(head):
    key = ec.generate_private_key(ec.SECP224R1()).public_key()
    public = key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    with pytest.raises(ValueError, match="not a P-256 key"):
        head.authority.issue(Peer(MOM, "weak", ""), public, time.time() + 60)


def test_joining_again_ends_the_earlier_membership(head):
    earlier, _ = head.join("twice"), head.join("twice")
    with pytest.raises(Distrust, match="revoked or replaced"):
        asyncio.run(head.call(earlier, MOM))


def test_revoking_a_node_lists_the_jobs_that_it_shares_with_others(head):
    node, job = head.join("shares"), head.cluster.submit("true")

    def started():
        with head.cluster.connect() as client, suppress(PbsError):
            client.start_job(job, "(shares:ncpus=1)")
            return True
        return False

    async def story():
        with closing(await head.call(node, MOM)) as link:
            link.send(Hello("shares", "15002", "spool", {"ncpus": 4}, ()))
            await asyncio.to_thread(until, started)
            return head.cluster.run("pbspy", "revoke", "shares").stdout

    assert job in asyncio.run(story())
