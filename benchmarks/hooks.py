#!/usr/bin/env python3
"""What hooks cost: a trivial one at queuejob and at execjob_begin, and one that sleeps.

It starts a cluster of its own. Rounds with and without the hook alternate, so that a change in the
machine's load falls on both. CPU is that of the daemon and of all its hook processes.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from pbspy.ifl import Client, protocol
from pbspy.tool.host.home import Home

TRIVIAL = "import pbs\npbs.event().accept()\n"
QUIET = {"Output_Path": "localhost:/dev/null", "Join_Path": "oe", "Shell_Path_List": "/bin/sh"}


def cpu_seconds(pid: int) -> float:
    """Of a process, its living descendants, and those that they have reaped."""
    try:
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    except OSError:
        return 0
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(cpu_seconds(int(each)) for each in children)


def timed(action: Callable[[], object], count: int) -> list[float]:
    seconds = []
    for _ in range(count):
        began = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - began)
    return seconds


def qmgr(*directives: str) -> None:
    subprocess.run(["qmgr"], input="\n".join(directives), text=True, check=True, capture_output=True)


def install(folder: Path, event: str, source: str) -> None:
    (folder / "hook.py").write_text(source)
    qmgr(
        f"create hook bench event={event}", f"import hook bench application/x-python default {folder}/hook.py"
    )


def compare(
    event: str, client: Client, lock: Path, action: Callable[[], object], count: int, rounds: int
) -> None:
    pid = int(lock.read_text())
    wall: dict[bool, list[float]] = {False: [], True: []}
    cpu = {False: 0.0, True: 0.0}
    for enabled in [False, True] * rounds:
        client.manage(protocol.VERB_SET, protocol.OBJECT_HOOK, "bench", {"enabled": str(enabled)})
        timed(action, 5)
        before = cpu_seconds(pid)
        wall[enabled] += timed(action, count)
        cpu[enabled] += cpu_seconds(pid) - before
    qmgr("delete hook bench")
    without, with_hook = (1000 * statistics.median(wall[enabled]) for enabled in (False, True))
    extra_cpu = 1000 * (cpu[True] - cpu[False]) / (count * rounds)
    print(
        f"{event}: median {without:.2f} ms a job without the hook, {with_hook:.2f} ms with it; "
        f"it adds {with_hook - without:.2f} ms, and {extra_cpu:.2f} ms of CPU"
    )


def while_sleeping(folder: Path, seconds: int) -> None:
    def qstat_ms() -> float:
        return 1000 * statistics.median(timed(lambda: subprocess.check_output(["qstat", "-B"]), 15))

    install(folder, "queuejob", f"import time\nopen('{folder}/asleep', 'w')\ntime.sleep({seconds})\n")
    before = qstat_ms()
    with subprocess.Popen(["qsub", "-zh", "--", "/bin/true"], cwd=folder) as qsub:
        while not (folder / "asleep").exists() and qsub.poll() is None:
            time.sleep(0.05)
        during = qstat_ms()
        if qsub.poll() is not None:
            raise SystemExit("the hook woke before the measurement was over; raise --sleep")
    print(f"qstat -B: median {before:.1f} ms before, {during:.1f} ms while a hook sleeps for {seconds} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sleep", type=int, default=20, metavar="SECONDS")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, home = Path(name), Path(name, "pbs")
        subprocess.run(["pbspy", "up", "--home", home, "--port", "0"], check=True, stdout=subprocess.DEVNULL)
        os.environ["PBS_CONF_FILE"] = str(home / "pbs.conf")
        try:
            with Home(home).connect(60) as client:
                install(folder, "execjob_begin", TRIVIAL)
                compare(
                    "execjob_begin",
                    client,
                    home / "mom_priv/mom.lock",
                    lambda: client.wait(client.submit(QUIET, b"true")),
                    40,
                    options.rounds,
                )
                install(folder, "queuejob", TRIVIAL)
                compare(
                    "queuejob",
                    client,
                    home / "server_priv/server.lock",
                    lambda: client.submit({"Hold_Types": "u"}, b"true"),
                    400,
                    options.rounds,
                )
            while_sleeping(folder, options.sleep)
        finally:
            subprocess.run(["pbspy", "down", "--home", home], stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    main()
