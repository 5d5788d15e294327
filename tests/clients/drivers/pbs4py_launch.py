# pbs4py==1.1.0
"""Four jobs, then a dependent job that blocks until it has added up the parts."""

import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from pbs4py import PBS
from pbs4py.job import PBSJob

signal.alarm(88)
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    os.chdir(folder)
    Path("profile").touch()

    def launcher():
        return PBS(
            queue_name="workq", ncpus_per_node=1, time=1, mem="100mb", profile_filename=f"{folder}/profile"
        )

    # No array here: pbs4py always writes "-r n", which PBS refuses together with -J.
    parts = [
        launcher().launch(f"part{n}", ["sleep 3", f"echo $(({n} ** 2)) > part.{n}"], blocking=False)
        for n in range(1, 5)
    ]
    assert all(parts), parts
    body = ["awk '{s += $1} END {print s}' part.*"]
    last = launcher().launch("add", body, blocking=True, dependency=":".join(parts))
    # A blocking qsub may return before the output file has been delivered.
    while last in subprocess.check_output(["qselect"], text=True).split():
        time.sleep(0.2)
    assert Path("add_pbs.log").read_text().split()[-1] == "30"
    if "job_history_enable = True" in subprocess.check_output(["qstat", "-Bf"], text=True):
        job = PBSJob(last)
        assert (job.name, job.queue, job.exit_status) == ("add", "workq", 0), vars(job)
        assert (job.requested_number_of_nodes, job.ncpus_per_node, job.walltime_requested) == (1, 1, 3600)
        assert os.path.samefile(job.workdir, folder), job.workdir
    print("ok", parts, last)
