import json
import os
import pwd
import signal
from functools import partial

import pytest

from pbspy.ifl import PbsError, protocol
from tests.support.machine import unavailable
from tests.support.waiting import until

RUNNING = "5"
_CHANGING = ("server_state", "state_count", "total_jobs", "resources_assigned", "last_")
_BACK_IN_SERVICE = ("set", "state=free"), ("unset", "comment")


class Submitter:
    """A user and manager of three nodes with 4 cpus each. The cluster is put back after each test."""

    def __init__(self, cluster):
        self.cluster, self.run = cluster, cluster.run
        self.undo = []
        self._found = self._settings()

    def json(self, *argv, **options):
        return json.loads(self.run("pbspy", *argv, "--json", **options).stdout)

    def why(self, job):
        """What `pbspy why --json` prints, without the cost of a process."""
        with self.cluster.connect() as client:
            return json.loads(client.call("why", json.dumps({"job": job})))

    def submit(self, options="", script="sleep 600"):
        return self.run("qsub", *options.split(), "--", "sh", "-c", script).stdout.strip()

    def start(self, options="", script="exec sleep 600"):
        self.cluster.wait_for(job := self.submit(options, script), "RB")
        # R comes first, and only then has the node something to signal.
        until(lambda: "[]" in job or self.cluster.job(job)["substate"] == "42", f"{job} to run")
        return job

    def finish(self, options="", script="true"):
        self.cluster.wait_for(job := self.submit(options, script))
        return job

    def set(self, subject, *settings):
        self.cluster.qmgr(*(f"set {subject} {setting}" for setting in settings))
        self.undo += [f"unset {subject} {setting.partition('=')[0]}" for setting in settings]

    def create(self, subject, settings):
        self.cluster.qmgr(f"create {subject} {settings}")
        self.undo.append(f"delete {subject}")

    def take_offline(self, *nodes, note=None):
        self.run("pbsnodes", "-o", *["-C", note] * bool(note), *nodes)
        # As in PBS, the note outlasts `pbsnodes -r`.
        self.undo += [f"{verb} node {node} {what}" for node in nodes for verb, what in _BACK_IN_SERVICE]

    def queue(self, name, settings=""):
        self.create(f"queue {name}", f"queue_type=execution,enabled=true,started=true,{settings}".rstrip(","))

    def configure(self, sched_config="", **files):
        for name, text in {"sched_config": sched_config, **files}.items():
            (self.cluster.home / "sched_priv" / name).write_text(text + "\n")
        self._files = list(files)
        before = self.cluster.log("scheduler").count("Scheduler is reconfiguring")
        os.kill(self.cluster.pid("scheduler"), signal.SIGHUP)
        until(lambda: self.cluster.log("scheduler").count("Scheduler is reconfiguring") > before)

    def reserve(self, options):
        name, verdict = self.run("pbs_rsub", *options.split(), env={"PBS_TZID": "UTC"}).stdout.split()
        assert verdict == "CONFIRMED"
        if "-R now" in options:
            # It is confirmed up to a second before it begins.
            with self.cluster.connect() as client:
                shown = partial(client.status, protocol.STATUS_RESV, name)
                until(lambda: shown()[0].as_dict()["reserve_state"] == RUNNING, f"{name} to begin")
        return name

    def as_stranger(self, call, **payload):
        """The answer that the account `nobody` gets to a call, or the text of the refusal."""
        if os.getuid():
            unavailable("only root can act as another user")
        reply, end = os.pipe()
        if not (pid := os.fork()):
            try:
                os.seteuid(pwd.getpwnam("nobody").pw_uid)
                client = self.cluster.connect()
                os.write(end, client.call(call, json.dumps(payload)).encode())
            except PbsError as error:
                os.write(end, json.dumps(error.text).encode())
            finally:
                os._exit(0)
        os.close(end)
        with open(reply) as pipe:
            text = pipe.read()
        os.waitpid(pid, 0)
        return json.loads(text)

    def clear(self):
        with self.cluster.connect() as client:
            until(lambda: not (jobs := client.select_jobs()) or (client.delete_jobs(jobs) and False))
            for reservation in client.status(protocol.STATUS_RESV):
                client.delete_reservation(reservation.name)
            until(lambda: not client.status(protocol.STATUS_RESV))
        if self.undo:
            self.cluster.qmgr(*reversed(self.undo))
        if hasattr(self, "_files"):
            self.configure(**dict.fromkeys(self._files, ""))
        until(lambda: self._settings() == self._found, "the server, queues and nodes to be as they were")

    def _settings(self):
        with self.cluster.connect() as client:
            return {
                (request, each.name, key): value
                for request in (protocol.STATUS_SERVER, protocol.STATUS_QUEUE, protocol.STATUS_NODE)
                for each in client.status(request)
                for key, value in each.as_dict().items()
                if not key.startswith(_CHANGING)
            }


@pytest.fixture(scope="module")
def shared(make_module_cluster):
    return make_module_cluster(nodes=3)


@pytest.fixture
def submitter(shared):
    yield (submitter := Submitter(shared))
    submitter.clear()
