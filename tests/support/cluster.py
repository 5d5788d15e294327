"""A real cluster, made by `pbspy up` and driven as its owner would drive it."""

import os
import pwd
import shlex
import signal
import subprocess
import sysconfig
from pathlib import Path
from typing import NamedTuple

from pbspy.ifl import protocol
from pbspy.tool.host.daemons import daemons_of
from pbspy.tool.host.home import Home
from tests.support.waiting import alive, until

SCRIPTS = Path(sysconfig.get_path("scripts"))


class AccountingRecord(NamedTuple):
    kind: str
    subject: str
    text: str

    @property
    def fields(self):
        return dict(word.partition("=")[::2] for word in shlex.split(self.text))


class Cluster:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.home = self.folder / "pbs"
        self.work = self.folder / "work"  # where commands run, and so where output lands
        self.work.mkdir()
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("PBS_")}
        self.env["PBS_CONF_FILE"] = str(self.home / "pbs.conf")
        # What a login sets, and a CI runner may not.
        account = pwd.getpwuid(os.geteuid())
        self.env |= {"LOGNAME": account.pw_name, "USER": account.pw_name, "SHELL": account.pw_shell}
        self.env["PATH"] = f"{SCRIPTS}:{os.environ['PATH']}"

    def run(self, *argv, input="", env=None, check=True, timeout=120, **options):
        """Run a command. Unless `check` is false, it must succeed."""
        done = subprocess.run(
            [str(word) for word in argv],
            input=input,
            env=self.env | (env or {}),
            capture_output=True,
            text=True,
            timeout=timeout,
            **{"cwd": self.work} | options,
        )
        assert not check or done.returncode == 0, f"{argv} gave {done.returncode}: {done.stdout}{done.stderr}"
        return done

    def up(self, *options, check=True):
        """Start the cluster, or whichever daemons are not running."""
        return self.run("pbspy", "up", "--home", self.home, *options, check=check)

    def down(self, *options):
        return self.run("pbspy", "down", "--home", self.home, *options)

    def qmgr(self, *directives):
        return self.run("qmgr", input="".join(f"{line}\n" for line in directives)).stdout

    def submit(self, script, *options):
        return self.run("qsub", *options, input=script).stdout.strip()

    def connect(self):
        return Home(self.home).connect(60)

    def job(self, job_id):
        """The attributes of a job, live or finished, by `name` or `name.resource`."""
        with self.connect() as client:
            return client.status(protocol.STATUS_JOB, job_id, extension="x")[0].as_dict()

    def wait_for(self, job_id, state="F"):
        """Wait until a job is in this state, and return its attributes."""

        def reached():
            job = self.job(job_id)
            assert job["job_state"] in state or job["job_state"] != "F", f"finished too early: {job}"
            return job["job_state"] in state and job

        return until(reached, f"{job_id} to be in state {state}")

    def output(self, job_id, stream="Output_Path"):
        return Path(self.wait_for(job_id)[stream].partition(":")[2]).read_text()

    def accounting(self, kinds="", subject=None):
        """The records so far: of any of these kinds, about one job, or all."""
        files = sorted((self.home / "server_priv/accounting").iterdir())
        lines = [line for path in files for line in path.read_text().splitlines()]
        records = [AccountingRecord(*line.split(";", 3)[1:]) for line in lines]
        return [r for r in records if (not kinds or r.kind in kinds) and subject in (None, r.subject)]

    def _daemon(self, name):
        home = Home(self.home)
        return {daemon.name: daemon for daemon in daemons_of(home, home.settings().wanted)}[name]

    def pid(self, daemon):
        """The pid of `server`, `scheduler`, `node1`..., or None if it is not running."""
        return self._daemon(daemon).pid()

    def kill(self, *daemons):
        """kill -9. `up` starts them again."""
        pids = [self.pid(daemon) for daemon in daemons]
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        until(lambda: not any(map(alive, pids)) and not any(map(self.pid, daemons)), f"{daemons} to die")

    def restart(self, *daemons):
        self.kill(*daemons)
        self.up()

    def log(self, daemon):
        return "".join(path.read_text() for path in sorted(self._daemon(daemon).logs.iterdir()))

    def log_tails(self, lines=25):
        paths = [*self.home.glob("**/*_logs/*"), *self.home.glob("daemons/*.out")]
        texts = {path: path.read_text(errors="replace").splitlines()[-lines:] for path in sorted(paths)}
        return "\n".join(f"--- {path}\n" + "\n".join(tail) for path, tail in texts.items() if tail)
