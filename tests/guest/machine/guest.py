"""A site of one host, `head`, that is set up by docs/admin.md and runs under systemd on a real kernel."""

import base64
import hashlib
import io
import json
import shlex
import shutil
import subprocess
import tarfile
import time

from pbspy.ifl import protocol
from tests.guest.machine import image
from tests.guest.machine.qemu import AgentError, Machine
from tests.support.cluster import AccountingRecord

HOME = "/var/spool/pbs"
MOM_CONFIG = f"{HOME}/mom_priv/config"
# systemd finds new units without the reloads of the manual, each of which would take seconds.
SET_UP = """
echo 'PATH=$PATH:/opt/pbspy/bin' > /etc/profile.d/pbspy.sh
pbspy init
systemctl enable --no-reload --now pbspy-server pbspy-sched
"""
JOIN = f"""
pbspy invite head | pbspy join
echo '$usecp head:/home /home' >> {MOM_CONFIG}
cp {MOM_CONFIG} /root/mom-config
systemctl enable --no-reload --now pbspy-mom
qmgr -c 'set server job_history_enable = true'
sync
"""


def until(condition, what="", patience=600):
    """As in tests.support.waiting, but it looks less often, since each look is emulated."""
    deadline, pause = time.monotonic() + patience, 0.5
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(pause)
        pause = min(pause * 1.3, 4)
    return value


class Guest:
    def __init__(self, cgroups):
        self.cgroups = cgroups  # "v1" or "v2"
        checkout = hashlib.sha256(bytes(image.CHECKOUT)).hexdigest()[:8]
        self.folder = image.CACHE / f"guest-{checkout}-{cgroups}"
        self.machine = Machine(self.folder, cgroups)
        self._stamps = self.folder / "stamps.json"  # there once the site is set up

    # The machine

    def start(self):
        """Boot a fresh guest, or bring the code in a kept one up to date."""
        if self.machine.pid and self._stamps.exists():
            self.machine.set_running(True)
            self.machine.wait_for_boot()
            self._update()
            return
        self.remove()
        self.folder.mkdir(parents=True)
        with image.installation() as venv:
            image.make_disks(self.folder, venv)
            stamps = image.stamps(venv)
        self.machine.power_on()
        self.run(f"set -e; {SET_UP}")
        self._wait_for_server()
        self.run(f"set -e; {JOIN}")
        self.wait_for_mom()
        self._stamps.write_text(json.dumps(stamps))

    def _update(self):
        before, archive = json.loads(self._stamps.read_text()), io.BytesIO()
        with image.installation() as venv, tarfile.open(fileobj=archive, mode="w") as files:
            now = image.stamps(venv)
            changed = [name for name in now if now[name] != before.get(name)]
            for name in changed:
                files.add(venv / name, name)
        if changed:
            gone = sorted(before.keys() - now.keys())
            self.machine.ask("unpack", base64.b64encode(archive.getvalue()).decode(), gone)
            if all("/pbspy/mom/" in name for name in changed):
                self.restart_mom()
            else:
                self.run("systemctl restart pbspy-server pbspy-sched pbspy-mom")
                self.wait_for_mom()
            self._stamps.write_text(json.dumps(now))

    def keep(self):
        """For the next `start`."""
        if self.machine.pid:
            self.machine.set_running(False)

    def remove(self):
        self.machine.pull_the_plug()
        shutil.rmtree(self.folder, ignore_errors=True)

    def boot_id(self):
        return self.machine.ask("boot_id")

    def reboot(self):
        """A clean one. It returns when the MOM is back."""
        boot = self.boot_id()
        self.run(
            "systemd-run --quiet --no-block --on-active=1 --timer-property=AccuracySec=10ms systemctl reboot"
        )
        self.machine.wait_for_boot(after=boot)
        self.wait_for_mom()

    def crash(self):
        """Pull the plug and boot again."""
        self.machine.pull_the_plug()
        self.machine.power_on()
        self.wait_for_mom()

    # Commands and files

    def run(self, script, user="root", input="", check=True, timeout=600):
        """Run bash, in the user's home and with no profile. Unless `check` is false, it must succeed."""
        answer = self.machine.ask("run", script, user, input, timeout, patience=timeout + 60)
        done = subprocess.CompletedProcess(script, *answer)
        assert not check or done.returncode == 0, (
            f"{script} gave {done.returncode}: {done.stdout}{done.stderr}"
        )
        return done

    def read(self, path):
        """The file's text, or None."""
        return self.machine.ask("read", path)

    def write(self, path, text, mode=0o644):
        self.machine.ask("write", path, text, mode)

    # The site

    def qmgr(self, *directives):
        return self.run("qmgr", input="".join(f"{line}\n" for line in directives)).stdout

    def submit(self, script, *options, user="alice"):
        return self.run(shlex.join(["qsub", *options]), user, input=script).stdout.strip()

    def job(self, job_id):
        """The attributes of a job, live or finished, by `name` or `name.resource`."""
        return self.machine.ask("status", protocol.STATUS_JOB, job_id, "x")[job_id]

    def node(self):
        return self.machine.ask("status", protocol.STATUS_NODE, "head", "")["head"]

    def wait_for(self, job_id, state="F"):
        def reached():
            job = self.job(job_id)
            assert job["job_state"] in state or job["job_state"] != "F", f"finished too early: {job}"
            return job["job_state"] in state and job

        return until(reached, f"{job_id} to be in state {state}")

    def output(self, job_id, stream="Output_Path"):
        """Wait for the job's end, and return what it printed."""
        return self.read(self.wait_for(job_id)[stream].partition(":")[2])

    def accounting(self, kinds, subject):
        lines = self.run(f"cat {HOME}/server_priv/accounting/2*").stdout.splitlines()
        records = [AccountingRecord(*line.split(";", 3)[1:]) for line in lines]
        return [record for record in records if record.kind in kinds and record.subject == subject]

    def mom_log(self):
        return self.run(f"cat {HOME}/mom_logs/*").stdout

    def log_tails(self):
        logs = f"{HOME}/*_logs/* {HOME}/mom_priv/supervisors.err"
        return self.run(f"tail -n 25 {logs}; journalctl -q -n 30", check=False).stdout

    def _wait_for_server(self):
        def answers():
            try:
                return self.machine.ask("status", protocol.STATUS_SERVER, "", "")
            except AgentError:
                return False

        until(answers, "the server")

    def wait_for_mom(self):
        self._wait_for_server()
        until(lambda: not {"down", "state-unknown"} & set(self.node()["state"].split(",")), "the MOM")

    def restart_mom(self):
        self.run("systemctl stop pbspy-mom")
        until(lambda: "down" in self.node()["state"], "the MOM to be missed")
        self.run("systemctl start pbspy-mom")
        self.wait_for_mom()

    def configure_mom(self, *directives):
        """Restart the MOM with these after what `pbspy join` wrote, unless it runs with just those."""
        wanted = self.read("/root/mom-config") + "".join(f"{line}\n" for line in directives)
        if self.read(MOM_CONFIG) != wanted:
            self.write(MOM_CONFIG, wanted)
            self.restart_mom()

    def tidy(self):
        """Delete the jobs that a test has left, and put the node back into service."""

        def jobs():
            return self.machine.ask("status", protocol.STATUS_JOB, "", "")

        self._wait_for_server()
        if "down" in self.node()["state"]:
            self.run("systemctl start pbspy-mom")
        self.wait_for_mom()
        if left := jobs():
            self.run(shlex.join(["qdel", *left]), check=False)
            until(lambda: not jobs(), "the jobs to be deleted")
        if "offline" in self.node()["state"]:
            self.run("pbsnodes -r -C '' head")

    # What a test may add. Each lasts until the next boot, and is safe to repeat

    def add_gpus(self, count):
        """NVIDIA's device files, with no driver: opening one gives ENXIO, or EPERM if it is denied."""
        minors = {f"nvidia{number}": number for number in range(count)} | {"nvidiactl": 255}
        made = [f"mknod -m 666 /dev/{name} c 195 {minor}" for name, minor in minors.items()]
        self.run("; ".join(["set -e; rm -f /dev/nvidia*", *made]))

    def start_sshd(self):
        """Each user, and root, can then `ssh head` or `ssh login` with no password."""
        self.run("sh -e /opt/pbspy/guest/sshd.sh")

    def mount_nfs_home(self):
        """Adds the user dana, whose home /nfs/dana is on NFS and closed to root."""
        self.run("sh -e /opt/pbspy/guest/nfs.sh")
