"""Real MOMs under a fake server, which speaks the real link and gives its orders one at a time."""

import grp
import os
import pwd
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest

from pbspy.link.channel import bind_unix
from pbspy.model import orders
from pbspy.model.chunks import Share
from pbspy.model.environment import format_arguments, format_variables
from pbspy.model.job import Job
from pbspy.model.run import Phase, Run, Seat
from tests.support.machine import unavailable
from tests.support.waiting import until

PATIENCE = 60


class Rig:
    def __init__(self, root):
        self.home, self.work = root / "home", root / "work"
        (self.home / "daemons").mkdir(parents=True)
        self.work.mkdir()
        self.conf = self.home / "pbs.conf"
        self.conf.write_text(
            f"PBS_SERVER=srv\nPBS_HOME={self.home}\nPBS_EXEC={Path(sys.executable).parent.parent}\n"
        )
        # A shell that reads no profile keeps the tests quick and the same on every machine.
        self.shell = root / "shell"
        self.shell.write_text("#!/bin/sh\nexec /bin/sh\n")
        self.shell.chmod(0o755)
        self.epoch = 1
        self.moms, self.links, self.hellos, self.reports, self.received = {}, {}, {}, {}, []
        self.jobs = []
        self._changed = threading.Condition()
        self._listener = bind_unix(self.home / "daemons/server.sock", 0o600)
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._hear, args=[self._listener.accept()[0]], daemon=True).start()

    def _hear(self, link):
        with link, link.makefile("rb") as stream, suppress(OSError):
            stream.readline()
            while header := stream.read(4):
                message = msgspec.msgpack.decode(stream.read(int.from_bytes(header)), type=orders.FromMom)
                with self._changed:
                    if isinstance(message, orders.Hello):
                        name = message.name
                        self.links[name], self.hellos[name] = link, message
                        self.send(orders.Welcome("srv", self.epoch), name)
                        self.reports |= {(name, report.run): report for report in message.runs}
                    elif isinstance(message, orders.Report):
                        self.reports[name, message.run] = message
                    else:
                        self.received.append(message)
                    self._changed.notify_all()

    def send(self, order, mom="n1"):
        body = msgspec.msgpack.encode(order)
        self.links[mom].sendall(len(body).to_bytes(4) + body)

    def until(self, condition):
        with self._changed:
            assert self._changed.wait_for(condition, PATIENCE), self.log()
            return condition()

    def log(self):
        files = [*self.home.glob("*/mom_logs/*"), *self.home.glob("*/mom_priv/supervisors.err")]
        return "".join(path.read_text() for path in files)

    def private(self, name, text, mode=0o644, mom="n1"):
        path = self.home / mom / "mom_priv" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)

    def start_mom(self, *names, options=(), **environment):
        for name in names or ["n1"]:
            self.hellos.pop(name, None)
            command = [Path(sys.executable).with_name("pbs_mom"), "--name", name, "--home", self.home / name]
            self.moms[name] = subprocess.Popen(
                [*command, *options], env=os.environ | {"PBS_CONF_FILE": str(self.conf)} | environment
            )
        self.until(lambda: self.hellos.keys() >= set(names or ["n1"]))

    def kill_mom(self, name="n1"):
        mom = self.moms.pop(name)
        mom.kill()
        mom.wait()

    def job(self, moms=("n1",), share=None, arguments=(), variables=None, **fields):
        number = len(self.jobs) + 1
        seats = tuple(Seat(mom, mom, 0, 1, 1, 1) for mom in moms)
        placement = tuple((Share(mom, {"ncpus": 1} | (share or {})),) for mom in moms)
        defaults = {
            "id": f"{number}.srv",
            "number": number,
            "user": pwd.getpwuid(os.getuid()).pw_name,
            "group": grp.getgrgid(os.getgid()).gr_name,
            "owner_host": "localhost",
            "queue": "workq",
            "output_path": f"localhost:{self.work}/{number}.out",
            "error_path": f"localhost:{self.work}/{number}.err",
            "workdir": str(self.work),
            "shells": (str(self.shell),),
            "arguments": format_arguments(arguments),
            "variables": format_variables(variables or {}),
            "attempts": 1,
            "run": Run(attempt=1, started=0, placement=placement, seats=seats, phases={}),
        }
        self.jobs.append(Job(**defaults | fields))
        return self.jobs[-1]

    def order_start(self, job, script="", mom="n1", kill_delay=10):
        addresses = {name: self.hellos[name].address for name in job.run.moms}
        self.send(orders.Start(job, script.encode(), addresses, kill_delay), mom)

    def start(self, script, kill_delay=10, **fields):
        job = self.job(**fields)
        for sister in job.run.moms[1:]:
            self.order_start(job, mom=sister)
            self.reached(job, Phase.RUNNING, sister)
        self.order_start(job, script, job.run.first_mom, kill_delay)
        return job

    def reached(self, job, phase, mom="n1"):
        return self.until(
            lambda: (report := self.reports.get((mom, job.run_id))) and report.phase >= phase and report
        )

    def finish(self, job, final=True):
        """Take the run to its end, as the server would, and return the first MOM's last report."""
        self.reached(job, Phase.EXITED)
        for sister in job.run.moms[1:]:
            self.send(orders.Stop(job.run_id), sister)
            self.reached(job, Phase.EXITED, sister)
        self.send(orders.Deliver(job.run_id, final))
        report = self.reached(job, Phase.DELIVERED)
        for mom in job.run.moms:
            self.send(orders.Forget(job.run_id), mom)
        return report

    def run(self, script, **fields):
        job = self.start(script, **fields)
        return job, self.finish(job)

    def output(self, job, suffix="out"):
        return (self.work / f"{job.number}.{suffix}").read_text(errors="surrogateescape")

    def close(self):
        for name in self.moms:
            for job in self.jobs:
                with suppress(OSError):
                    self.send(orders.Forget(job.run_id), name)
        try:
            until(lambda: not any(list((self.home / name).glob("mom_priv/runs/*.run")) for name in self.moms))
        finally:
            for name in list(self.moms):
                self.kill_mom(name)
            self._listener.shutdown(socket.SHUT_RDWR)
            self._listener.close()
        assert "Traceback" not in self.log(), self.log()


@pytest.fixture
def bare_rig(tmp_path):
    """No MOM is running yet."""
    rig = Rig(tmp_path)
    yield rig
    rig.close()


@pytest.fixture
def own_rig(bare_rig):
    bare_rig.start_mom()
    return bare_rig


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("mom"))
    rig.start_mom()
    yield rig
    rig.close()


@pytest.fixture
def public_rig():
    """In a folder that other users can enter, with a MOM that can become them."""
    if os.getuid():
        unavailable("running a job as another user needs root")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        rig = Rig(Path(folder))
        rig.work.chmod(0o1777)
        rig.start_mom()
        yield rig
        rig.close()
