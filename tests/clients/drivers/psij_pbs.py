# psij-python==0.9.11
"""PSI/J sees one job succeed, one fail and one get cancelled. Needs job_history_enable.

With --together the jobs share one poll. Some OpenPBS builds list only the first job then.
"""

import os
import signal
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

from psij import Job, JobAttributes, JobExecutor, JobSpec, JobState, ResourceSpecV1
from psij.executors.batch.pbs_base import PBSExecutorConfig

signal.alarm(88)
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    tmp = Path(folder)
    os.chdir(tmp)
    config = PBSExecutorConfig(work_directory=tmp, queue_polling_interval=1, initial_queue_polling_delay=1)
    executor = JobExecutor.get_instance("pbs", config=config)

    def submit(name, shell, nodes=1):
        job = Job(
            JobSpec(
                name=name,
                executable="/bin/sh",
                arguments=["-c", shell],
                directory=tmp,
                stdout_path=tmp / f"{name}.txt",
                resources=ResourceSpecV1(node_count=nodes, processes_per_node=1),
                attributes=JobAttributes(queue_name="workq", account="demo", duration=timedelta(minutes=2)),
            )
        )
        executor.submit(job)
        return job

    def settle(job):
        if "--together" not in sys.argv:
            job.wait()
        return job

    good = settle(submit("good", "expr 6 '*' 7; sort -u $PSIJ_NODEFILE | wc -l", nodes=2))
    bad = settle(submit("bad", "exit 3"))
    slow = submit("slow", "sleep 80")
    status = good.wait()
    assert status.state == JobState.COMPLETED, status
    assert (tmp / "good.txt").read_text().split() == ["42", "2"]
    status = bad.wait()
    assert (status.state, status.exit_code) == (JobState.FAILED, 3), status
    slow.wait(target_states=[JobState.ACTIVE])
    slow.cancel()
    status = slow.wait()
    # PSI/J reserves CANCELED for Exit_status 265 (SIGKILL). SIGTERM gives 271, reported as FAILED.
    assert status.state in (JobState.CANCELED, JobState.FAILED), status
    print("ok", good.native_id, bad.native_id, slow.native_id, status.state)
