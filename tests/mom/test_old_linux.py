"""Linux 4.18 and conda's Python are enough. `make test-old-linux` runs the other job tests that way."""

import re
import subprocess
import sys
from pathlib import Path

import pbspy
from pbspy.mom.supervisor import processes

ROOT = Path(pbspy.__file__).parent.parent
SIGNALS = """
import errno, os, signal, subprocess
from pbspy import linux
from pbspy.mom.supervisor import processes
from pbspy.tool.host import processes as host
try:
    linux.call("syscall", 434, os.getpid(), 0)
except OSError as error:
    print(errno.errorcode[error.errno])
first, second = (subprocess.Popen(["sleep", "100"]) for _ in range(2))
found = processes.look_up(first.pid)
processes.send(found._replace(started=found.started - 1), signal.SIGKILL)  # an earlier one with that pid
processes.send(found, signal.SIGTERM)
host.send(host.look_up(second.pid), signal.SIGHUP, patience=60)
print(first.wait(), second.poll(), os.write(linux.memory_file("test"), b"abc"))
"""


def test_processes_are_signalled_and_awaited_without_pidfds():
    command = [sys.executable, "-m", "tests.support.old_linux", sys.executable, "-c", SIGNALS]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["ENOSYS", "-15", "-1", "3"], done.stderr


def test_nothing_uses_what_condas_python_lacks():
    lacking = (
        r"\b(os|signal|fcntl|select)\.(\w*pidfd\w*|memfd_create|copy_file_range|MFD_|RWF_|F_\w*SEAL|EPOLLEXC)"
    )
    sources = [
        path for folder in ("pbspy", "plugins", "pbs", "pbs_ifl") for path in (ROOT / folder).rglob("*.py")
    ]
    users = [path.name for path in sources if re.search(lacking, path.read_text(), re.IGNORECASE)]
    assert users == ["linux.py"]  # which only says so


def test_a_kernel_that_cannot_total_anonymous_pages_has_them_added_up(monkeypatch):
    def mapping(name, pss, anonymous):
        figures = f"Rss: 900 kB\nPss: {pss} kB\nAnonymous: {anonymous} kB\nSwapPss: 7 kB\n"
        return f"7f00-7f01 rw-p 0 00:00 0 {name}\n{figures}"

    files = {
        "smaps_rollup": mapping("[rollup]", 1050, 440),
        "smaps": mapping("[heap]", 100, 400) + mapping("/data", 900, 0) + mapping("/lib/libc.so", 50, 40),
    }
    monkeypatch.setattr(processes, "_read", lambda pid, name: files.get(name, "").encode())
    assert processes.proportional_memory(1) == (140 << 10, 0)
