"""One batch system under test: run a command on it, read its state, and put it back as it was."""

import pwd
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from benchmarks.differential.commands import Command
from benchmarks.differential.launch import Launch, Outcome, executed, forked
from benchmarks.differential.values import OWN_RESOURCES
from pbspy.ifl import connect, protocol
from pbspy.ifl.channel import Outage
from pbspy.ifl.conf import read_conf
from pbspy.ifl.errors import PbsError

# Attributes by name, for each (type, name) of an object.
State = dict[tuple[str, str], dict[str, str]]

STATUS = {
    "server": protocol.STATUS_SERVER,
    "queue": protocol.STATUS_QUEUE,
    "node": protocol.STATUS_NODE,
    "resource": protocol.STATUS_RESOURCE,
    "reservation": protocol.STATUS_RESV,
    "job": protocol.STATUS_JOB,
}
# In the order in which they are made.
OBJECTS = {"resource": protocol.OBJECT_RESOURCE, "queue": protocol.OBJECT_QUEUE, "node": protocol.OBJECT_NODE}
SETTINGS = {
    "scheduling": "False",
    "job_history_enable": "True",
    "mailer": "/bin/true",
    "default_queue": "workq",
}
# Only whether these are set is compared.
CLOCKS = {"ctime", "mtime", "qtime", "etime", "obittime", "history_timestamp", "queue_rank", "eligible_time"}
# These say which installation it is, or when its MOM last spoke.
IGNORED = {"pbs_version", "Mom", "Port", "pcpus", "license", "license_count", "last_state_change_time"}
DATE = re.compile(r"\w{3} \w{3} [ \d]\d (at )?\d\d:\d\d(:\d\d \d{4})?")


class System:
    def __init__(self, conf_file: str, user: str, folder: Path) -> None:
        self.conf, self.user, self.folder = read_conf(conf_file), pwd.getpwnam(user), folder
        self.env = {"PBS_CONF_FILE": conf_file, "PATH": "/usr/bin:/bin", "HOME": str(folder), "LOGNAME": user}
        self.client = connect(self.conf["PBS_SERVER"], conf=self.conf, timeout=60)
        self.name = "pbspy" if self.client.is_pbspy else "OpenPBS"
        self.last: Command | None = None
        self.ids: dict[str, str] = {}
        self.normalised = cache(self.with_labels)
        self.client.manage(protocol.VERB_SET, protocol.OBJECT_SERVER, "", SETTINGS)
        nodes = self.client.status(protocol.STATUS_NODE)
        self.own_nodes = {node.name for node in nodes}
        host = self.client.status_server().as_dict()["server_host"]
        self.words = {"USER": user, "HOST": host, "MOM": nodes[0].as_dict()["Mom"]}
        open_queue = {"queue_type": "Execution", "enabled": "True", "started": "True"}
        self.fixtures: State = {
            **{("resource", each.name): {"type": each.type, "flag": each.flags} for each in OWN_RESOURCES},
            ("queue", "workq"): open_queue,
            ("queue", "q1"): open_queue,
            ("node", "v1"): {"Mom": self.words["MOM"], "resources_available.ncpus": "2"},
        }
        self.first: State = {}
        self.remake_objects()
        self.first = self.raw_state()

    def run(self, command: Command) -> Outcome:
        self.last, known = command, self.words | self.ids
        program, *words = (re.sub(r"\$(\w+)", lambda m: known.get(m[1], "9999998"), w) for w in command.words)
        argv = [f"{self.conf['PBS_EXEC']}/bin/{program}", *words]
        launch = Launch(argv, self.env, self.folder, None if command.as_root else self.user)
        # qsub takes its variables from /proc, where a fork still has those of its parent.
        done = forked(launch) if self.client.is_pbspy and program != "qsub" else executed(launch)
        if command.label and done.status == 0 and done.out:
            self.ids[command.label] = done.out.split()[0]
            self.normalised.cache_clear()
        # A usage text is each program's own.
        err = re.sub(r"(?ims)^usage:.*", "usage: ...", done.err)
        out = re.sub(r"(?m) Mom=.*|^set node \S+ (state|resources_available.(host|arch)) .*\n", "", done.out)
        if program == "qmgr":
            # The order of the queues depends on which of them a reset had to make again.
            out = "\n".join(sorted(out.splitlines()))
        return Outcome(done.status, self.normalised(out).strip(), self.normalised(err).strip())

    def with_labels(self, text: str) -> str:
        """With labels for ids, since a refused request may use up a number on one system only."""
        for label, full in self.ids.items():
            number = re.match(r"\w+", full)[0]
            if number in text:
                as_id = (
                    rf"\b{number}(?=(\[[^]]*\])?\.{re.escape(full.partition('.')[2])})|(?<=\.[oe]){number}\b"
                )
                text = re.sub(as_id if number.isdigit() else rf"\b{number}\b", f"${label}", text)
        return DATE.sub("DATE", text)

    def raw_state(self) -> State:
        state: State = {}
        for kind, request in STATUS.items():
            history = kind == "job" and state["server", ""].get("job_history_enable") == "True"
            try:
                found = self.client.status(request, extension="x" * history)
            except PbsError as error:
                if kind == "server" or isinstance(error, Outage):
                    raise SystemExit(f"{self.name} does not answer after `{self.last}`: {error}") from None
                state[kind, "(listing)"], found = {"error": str(error.code)}, []
            for each in found:
                if kind != "node":
                    state[kind, "" if kind == "server" else each.name] = each.as_dict()
                elif each.name not in self.own_nodes:
                    state[kind, each.name] = self.apart_from_mom(each.as_dict())
        return state

    def apart_from_mom(self, node: dict[str, str]) -> dict[str, str]:
        """The two MOMs have different names, and report on a new vnode in their own time."""
        node["state"] = "offline" if "offline" in node.get("state", "") else "not offline"
        if node.get("resources_available.host") == self.words["MOM"].partition(".")[0]:
            node["resources_available.host"] = "$MOM"
        if node.get("resources_available.arch") == "linux":
            del node["resources_available.arch"]
        return node

    def state(self) -> State:
        """What `qstat -fx`, `pbs_rstat -f` and qmgr's `list` would show, without starting those."""
        return {
            (kind, self.normalised(name)): dict(self.comparable(attributes))
            for (kind, name), attributes in self.raw_state().items()
        }

    def comparable(self, attributes: dict[str, str]) -> Iterator[tuple[str, str]]:
        for key, value in attributes.items():
            if key == "Variable_List":
                for variable in value.split(","):
                    name, _, text = variable.partition("=")
                    yield f"{key}.{name}", self.normalised(text)
            elif key not in IGNORED:
                yield key, "(set)" if key in CLOCKS else self.normalised(value)

    def reset(self) -> None:
        now = self.raw_state()
        # OpenPBS's server dies of deleting a job that a ring of dependencies holds.
        for (_, name), attributes in now.items():
            if "depend" in attributes:
                with suppress(PbsError):
                    self.client.release_job(name, "uos")
        for kind, name in now:
            # An object may have gone with another.
            with suppress(PbsError):
                if kind == "reservation":
                    self.client.delete_reservation(name)
                elif kind == "job":
                    self.client.delete_jobs([name], "forcedeletehist")
        self.ids.clear()
        self.normalised.cache_clear()
        self.restore_server()
        self.remake_objects()
        self.restore_server()

    def restore_server(self) -> None:
        now, first = self.client.status_server().as_dict(), self.first["server", ""]
        differing = {key for key in now.keys() | first.keys() if now.get(key) != first.get(key)}
        # OpenPBS may refuse to unset one resource, or have forgotten a default_chunk that it shows.
        for name in sorted({key.partition(".")[0] for key in differing} | {"default_chunk"}):
            values = {key: value for key, value in first.items() if key.partition(".")[0] == name}
            # Counters cannot be set, and the default queue may be missing. Pair checks the result.
            with suppress(PbsError):
                self.client.manage(protocol.VERB_UNSET, protocol.OBJECT_SERVER, "", {name: ""})
            with suppress(PbsError):
                if values:
                    self.client.manage(protocol.VERB_SET, protocol.OBJECT_SERVER, "", values)

    def remake_objects(self) -> None:
        now = self.raw_state()
        for kind in reversed(OBJECTS):
            for key in [key for key in now if key[0] == kind and self.has_changed(key, now[key])]:
                with suppress(PbsError):
                    if key == ("queue", "workq"):
                        self.client.manage(
                            protocol.VERB_UNSET, protocol.OBJECT_SERVER, "", {"default_queue": ""}
                        )
                    self.client.manage(protocol.VERB_DELETE, OBJECTS[kind], key[1])
                    del now[key]
        for (kind, name), attributes in self.fixtures.items():
            if (kind, name) not in now:
                self.client.manage(protocol.VERB_CREATE, OBJECTS[kind], name, attributes)

    def has_changed(self, key: tuple[str, str], attributes: dict[str, str]) -> bool:
        """Never before the first state is known, so that what the installation came with stays."""
        first = self.first.get(key, {})
        names = (attributes.keys() | first.keys()) - IGNORED
        return bool(self.first) and any(attributes.get(name) != first.get(name) for name in names)
