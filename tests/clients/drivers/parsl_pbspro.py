# parsl==2026.10.26
"""A Parsl worker pool runs in one PBS job. Polling needs job_history_enable; the sum does not."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.jobs.states import JobState
from parsl.providers import PBSProProvider


@parsl.python_app
def cube(n):
    import os

    return n**3, os.environ["PBS_JOBID"]


def main(tmp):
    os.chdir(tmp)
    bindir = os.path.dirname(sys.executable)
    os.environ["PATH"] += os.pathsep + bindir
    provider = PBSProProvider(
        queue="workq",
        account="demo",
        cpus_per_node=2,
        select_options="mem=500mb",
        walltime="00:02:00",
        init_blocks=1,
        max_blocks=1,
        worker_init=f"export PATH={shlex.quote(bindir)}:$PATH",
    )
    # An explicit address stops Parsl from asking outside services for this host's address.
    pool = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=2, provider=provider)
    with parsl.load(parsl.Config(executors=[pool], usage_tracking=0, strategy_period=1)):
        results = [future.result(65) for future in [cube(n) for n in range(10)]]
        (job,) = {job for _, job in results}
        assert sum(value for value, _ in results) == 2025, results
        assert list(provider.resources) == [job], provider.resources
        if "job_history_enable = True" in subprocess.check_output(["qstat", "-Bf"], text=True):
            assert provider.status([job])[0].state == JobState.RUNNING
    while job in subprocess.check_output(["qselect"], text=True).split():  # let the output arrive
        time.sleep(0.2)
    print("ok", job)


if __name__ == "__main__":
    signal.alarm(88)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        main(folder)
