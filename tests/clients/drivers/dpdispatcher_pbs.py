# dpdispatcher==1.1.0
"""DPDispatcher uploads, runs and collects three tasks in two jobs. Needs job_history_enable."""

import os
import signal
import tempfile
from pathlib import Path

signal.alarm(88)
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    os.chdir(folder)
    os.environ["HOME"] = folder  # its log and submission records go to the working and home directories
    from dpdispatcher import Machine, Resources, Submission, Task

    tasks = []
    for n in (10, 20, 30):
        work = Path("local/case", f"n{n}")
        work.mkdir(parents=True)
        (work / "n").write_text(str(n))
        tasks.append(
            Task(
                command="sleep 2; seq $(cat n) | awk '{s += $1} END {print s}' > sum",
                task_work_path=work.name,
                forward_files=["n"],
                backward_files=["sum"],
            )
        )
    Path("remote").mkdir()
    machine = Machine.load_from_dict(
        {
            "batch_type": "PBS",
            "context_type": "LocalContext",
            "local_root": f"{folder}/local",
            "remote_root": f"{folder}/remote",
        }
    )
    resources = Resources(
        number_node=1,
        cpu_per_node=2,
        gpu_per_node=0,
        queue_name="workq",
        group_size=2,
        custom_flags=["#PBS -l walltime=00:02:00"],
    )
    submission = Submission(work_base="case", machine=machine, resources=resources, task_list=tasks)
    submission.run_submission(check_interval=1)
    sums = [int(Path("local/case", f"n{n}", "sum").read_text()) for n in (10, 20, 30)]
    assert sums == [55, 210, 465], sums
    assert [job.fail_count for job in submission.belonging_jobs] == [0, 0]
    print("ok", sums)
