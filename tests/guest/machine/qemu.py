"""A virtual machine without KVM or a network, and the line to the agent in it."""

import json
import os
import signal
import socket
import subprocess
import time
import uuid

from tests.support.waiting import alive, until

KERNEL_OPTIONS = [
    "root=/dev/nvme0n1 rw rootwait console=ttyS0 quiet panic=-1",
    # QEMU translates code again for each address at which it is mapped.
    "norandmaps nokaslr",
    "mitigations=off init_on_alloc=0 audit=0 apparmor=0 selinux=0 cryptomgr.notests",
    # A busy host can stall the guest for seconds.
    "nowatchdog tsc=reliable no_timer_check rcupdate.rcu_cpu_stall_suppress=1 nvme_core.io_timeout=600",
    "systemd.default_timeout_start_sec=600 systemd.show_status=0",
]
HIERARCHIES = {
    "v2": "",
    "v1": "systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1",
}


class AgentError(Exception):
    """A request raised in the guest."""


class Machine:
    """All that it knows is in its folder, so another process can take it over."""

    def __init__(self, folder, cgroups):
        self.folder, self.cgroups = folder, cgroups
        self._line = None
        self._received = b""

    @property
    def pid(self):
        """QEMU's, or None."""
        try:
            pid = int((self.folder / "pid").read_text())
            return pid if os.readlink(f"/proc/{pid}/cwd") == str(self.folder.resolve()) else None
        except (OSError, ValueError):
            return None

    def cpu_seconds(self):
        with open(f"/proc/{self.pid}/stat") as stat:
            return sum(map(int, stat.read().rpartition(")")[2].split()[11:13])) / os.sysconf("SC_CLK_TCK")

    def power_on(self):
        # With a thread for each cpu, a boot takes nearly twice the processor time.
        options = """
            -accel tcg,thread=single -cpu Nehalem -m 2G
            -smp 8,sockets=2,cores=2,threads=2
            -object memory-backend-ram,id=m0,size=1G -numa node,cpus=0-3,memdev=m0
            -object memory-backend-ram,id=m1,size=1G -numa node,cpus=4-7,memdev=m1
            -nodefaults -display none -pidfile pid -kernel vmlinuz -qmp unix:monitor,server=on,wait=off
            -chardev file,id=console,path=console,append=on -serial chardev:console
            -device nvme,serial=disks,max_ioqpairs=1
            -drive id=root,if=none,cache=unsafe,file=root.qcow2 -device nvme-ns,drive=root,nsid=1
            -drive id=opt,if=none,cache=unsafe,format=raw,file=opt.img -device nvme-ns,drive=opt,nsid=2
            -device virtio-serial-pci,max_ports=2 -device virtserialport,chardev=agent
            -chardev socket,id=agent,path=agent,server=on,wait=off
        """
        kernel = " ".join([*KERNEL_OPTIONS, HIERARCHIES[self.cgroups]])
        (self.folder / "agent").unlink(missing_ok=True)
        with open(self.folder / "console", "ab") as console:
            qemu = subprocess.Popen(
                ["qemu-system-x86_64", *options.split(), "-append", kernel],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )
        until(lambda: (self.folder / "agent").exists() or qemu.poll() is not None, "QEMU")
        assert qemu.poll() is None, self.console()
        self.wait_for_boot()

    def pull_the_plug(self):
        if self._line:
            self._line.close()
        self._line = None
        if pid := self.pid:
            os.kill(pid, signal.SIGKILL)
            until(lambda: not alive(pid), "QEMU to end")

    def set_running(self, running):
        """A guest that is paused costs nothing, and its clock stands still."""
        with self._connect("monitor") as monitor, monitor.makefile() as answers:
            for command in "qmp_capabilities", "cont" if running else "stop":
                monitor.sendall(json.dumps({"execute": command}).encode())
                next(line for line in answers if "return" in json.loads(line))

    def _connect(self, name):
        link = socket.socket(socket.AF_UNIX)
        folder = os.open(self.folder, os.O_PATH)  # the path of a socket must be short
        link.connect(f"/proc/self/fd/{folder}/{name}")
        os.close(folder)
        return link

    def console(self):
        return (self.folder / "console").read_text(errors="replace")[-4000:]

    def wait_for_boot(self, after=None):
        """Wait until the agent answers, in another boot than the one with the id `after`."""

        def answers():
            try:
                return self.ask("boot_id", patience=5) != after
            except TimeoutError:
                return False

        until(answers, f"the guest to boot; see {self.folder}/console", patience=600)

    def ask(self, request, *arguments, patience=600):
        """Call a function of inside/agent.py."""
        if self._line is None:
            self._line = self._connect("agent")
        ticket, deadline = uuid.uuid4().hex, time.monotonic() + patience
        self._line.settimeout(patience)
        self._line.sendall(f"\n{json.dumps([ticket, request, arguments])}\n".encode())
        while not (line := self._next_line(deadline)).startswith(f'["{ticket}"'.encode()):
            pass  # an answer that came too late
        _, result, error = json.loads(line)
        if error:
            raise AgentError(error)
        return result

    def _next_line(self, deadline):
        while b"\n" not in self._received:
            self._line.settimeout(max(deadline - time.monotonic(), 0.01))
            data = self._line.recv(1 << 20)
            assert data, f"QEMU has ended: {self.console()}"
            self._received += data
        line, _, self._received = self._received.partition(b"\n")
        return line
