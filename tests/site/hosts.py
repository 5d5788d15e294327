"""Hosts made of namespaces: each has its own name, network, processes, /etc, /run and /var/spool.

They share /home and two accounts. Nothing of this is visible on the machine, and the hosts go away with the
process that made them.
"""

import os
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import pbspy
from tests.support.cluster import SCRIPTS
from tests.support.postgres import find_binaries
from tests.support.waiting import until

USERS = {"alice": 61001, "bob": 61002}
PBS_HOME = "/var/spool/pbs"
PATH = f"{SCRIPTS}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
DATABASE_PASSWORD = "correct-horse-battery"


def _uncover_code():
    """Commands that let ordinary users reach an interpreter or a checkout in a place like /root or /home."""
    folders = {
        Path(path).resolve() for path in (sys.base_prefix, sys.prefix, Path(pbspy.__file__).parent.parent)
    }
    closed = {
        parent for folder in folders for parent in folder.parents if not parent.stat().st_mode & stat.S_IXOTH
    }
    folders = [shlex.quote(str(folder)) for folder in sorted(folders)]
    return [
        *(f"mkdir /run/code{n}; mount --rbind {folder} /run/code{n}" for n, folder in enumerate(folders)),
        *(
            f"mkdir -p {p}; mount -t tmpfs -o mode=755 none {p}"
            for p in map(shlex.quote, map(str, sorted(closed)))
        ),
        "mount --bind /run/shared/home /home",
        *(f"mkdir -p {folder}; mount --rbind /run/code{n} {folder}" for n, folder in enumerate(folders)),
    ]


class Host:
    def __init__(self, name, address, folder):
        self.name, self.address = name, address
        script = [
            f"hostname {name}; ip link set lo up",
            "mount -t tmpfs -o mode=755 none /run; mkdir /run/shared /run/etc /run/work /run/munge /run/out",
            f"mount --bind {folder} /run/shared",
            "mount -t tmpfs -o mode=755 none /var/spool",
            "mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work none /etc",
            "rm -rf /etc/pbs.conf /etc/profile.d /etc/munge /etc/systemd/system",
            "mkdir -p /etc/systemd/system",
            "cp --remove-destination /run/shared/etc/* /etc",
            *_uncover_code(),
            # The shell is process 1, and reaps orphans while it waits for the end of its input.
            "echo ready; cat; :",
        ]
        self._holder = subprocess.Popen(
            ["unshare", "-mnup", "--kill-child", "--mount-proc", "sh", "-ec", "\n".join(script)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
            env={"PATH": PATH},
            umask=0o022,
        )
        self.pid = self._holder.pid

    def await_boot(self):
        assert self._holder.stdout.readline() == b"ready\n", f"{self.name} did not boot"

    def power_off(self):
        self._holder.stdin.close()
        self._holder.wait()
        self._holder.stdout.close()

    def path(self, path):
        return Path(f"/proc/{self.pid}/root{path}")

    def command(self, script, user="root"):
        enter = [
            "nsenter",
            f"--target={self.pid}",
            "-m",
            "-n",
            "-u",
            f"--pid=/proc/{self.pid}/ns/pid_for_children",
        ]
        home = f"/home/{user}" if user in USERS else "/"
        environment = [f"PATH={PATH}", f"HOME={home}", f"LOGNAME={user}"]
        become = ["setpriv", f"--reuid={user}", f"--regid={USERS.get(user, 0)}", "--clear-groups"]
        return [*enter, *become, "env", "-i", "-C", home, *environment, "sh", "-ec", script]

    def attempt(self, script, user="root", input=""):
        command = self.command(script, user)
        return subprocess.run(command, input=input, capture_output=True, text=True, timeout=120, umask=0o022)

    def run(self, script, user="root", input=""):
        done = self.attempt(script, user, input)
        assert done.returncode == 0, f"{user}@{self.name}: {script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def refusal(self, script, user="root", input=""):
        done = self.attempt(script, user, input)
        assert done.returncode != 0, f"{user}@{self.name} was not refused: {script}\n{done.stdout}"
        assert "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr

    def start(self, *units):
        """What systemd would do with the units that were installed here."""
        for unit in units:
            lines = self.path(f"/etc/systemd/system/pbspy-{unit}.service").read_text().splitlines()
            settings = dict(line.split("=", 1) for line in lines if "=" in line)
            self.run(
                "{Environment} setsid -f {ExecStart} >>/run/out/{0} 2>&1 </dev/null".format(unit, **settings)
            )

    def _lock(self, daemon):
        return f"{PBS_HOME}/{daemon}_priv/{daemon}.lock"

    def runs(self, daemon):
        return self.attempt(f"flock -sn {self._lock(daemon)} true").returncode != 0

    def signal(self, daemon, name):
        self.run(f"kill -{name} $(cat {self._lock(daemon)})")

    def stop(self, daemon, how="TERM"):
        self.signal(daemon, how)
        until(lambda: not self.runs(daemon), f"the {daemon} of {self.name} to stop")

    def log(self, daemon="*"):
        files = [*self.path(PBS_HOME).glob(f"{daemon}_logs/*"), *self.path("/run/out").glob(daemon)]
        return "".join(path.read_text(errors="replace") for path in sorted(files))


class Network:
    """Its first host is the switch too."""

    def __init__(self, folder, names):
        self.folder = Path(folder)
        addresses = {name: f"10.99.0.{n}" for n, name in enumerate(names, 1)}
        self._write_shared_files(addresses)
        self.hosts = {name: Host(name, address, folder) for name, address in addresses.items()}
        self._switch = self.hosts[names[0]]

    def _write_shared_files(self, addresses):
        self.folder.chmod(0o755)
        for name in "etc", "home", "accounting":
            (self.folder / name).mkdir()
            (self.folder / name).chmod(0o755)
        accounts = {"root": 0, "nobody": 65534} | USERS
        files = {
            "hosts": ["127.0.0.1 localhost", *(f"{address} {name}" for name, address in addresses.items())],
            "passwd": [f"{user}:x:{n}:{n}::/home/{user}:/bin/sh" for user, n in accounts.items()],
            "group": [f"{user}:x:{n}:" for user, n in accounts.items()],
            "nsswitch.conf": ["passwd: files", "group: files", "hosts: files"],
            "profile": [],
        }
        for name, lines in files.items():
            (self.folder / "etc" / name).write_text("".join(f"{line}\n" for line in lines))
            (self.folder / "etc" / name).chmod(0o644)
        for user, number in USERS.items():
            self.home(user).mkdir(0o700)
            os.chown(self.home(user), number, number)
        (self.folder / "munge.key").touch(0o600)
        (self.folder / "munge.key").write_bytes(os.urandom(64))

    def home(self, user):
        return self.folder / "home" / user

    def boot(self):
        switch, *others = self.hosts.values()
        for host in self.hosts.values():
            host.await_boot()
        switch.run(f"ip link add lan up type bridge; ip address add {switch.address}/24 dev lan")
        for host in others:
            cable = f"ip link add {host.name} up master lan type veth peer name eth0 netns {host.pid}"
            subprocess.run(
                ["nsenter", f"--target={switch.pid}", "-n", *cable.split()], check=True, env={"PATH": PATH}
            )
            host.run(f"ip address add {host.address}/24 dev eth0; ip link set eth0 up")

    def plug(self, host, state):
        """`up` or `down`, at the switch."""
        self._switch.run(f"ip link set dev {host.name} {state}")

    def start_munge(self, *hosts):
        files = "--key-file=/run/shared/munge.key --log-file=/run/munge/log --seed-file=/run/munge/seed"
        for host in hosts:
            host.run(f"munged --force {files} --pid-file=/run/munge/pid >/dev/null 2>&1 </dev/null")

    def start_postgres(self, host):
        """Returns the URL of an empty database."""
        binaries, data = find_binaries(), "/var/spool/postgres/data"
        host.run("install -d -o nobody /var/spool/postgres")
        host.run(
            f"""cd /var/spool/postgres; echo {DATABASE_PASSWORD} > password
            {binaries}/initdb -D {data} -U pbs --pwfile password -E UTF8 --no-locale --no-sync
            echo 'host all all 10.99.0.0/24 scram-sha-256' > {data}/pg_hba.conf""",
            "nobody",
        )
        self.postgres(host, "start")
        return f"postgresql://pbs:{DATABASE_PASSWORD}@{host.name}/postgres"

    def postgres(self, host, action):
        options = "-o '-k /var/spool/postgres -c listen_addresses=*' -l /var/spool/postgres/log"
        host.run(f"{find_binaries()}/pg_ctl {action} -w -D /var/spool/postgres/data {options}", "nobody")

    def power_off(self):
        for host in self.hosts.values():
            host.power_off()
