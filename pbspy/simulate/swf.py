"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a job, -1 for unknown."""

import re
from pathlib import Path

from pbspy.model.chunks import Chunk
from pbspy.model.job import Job
from pbspy.simulate.workload import LAST_TIME, BadInput, LoggedJob, Workload, numbered_lines

FIELDS = 18
_HEADER = re.compile(r";\s*(MaxProcs|MaxNodes|UnixStartTime)\s*:\s*([0-9]{1,10})\b", re.IGNORECASE)


def read_swf(path: Path, workload: Workload) -> None:
    header: dict[str, int] = {}
    for number, line in numbered_lines(path):
        if not line.startswith((";", "#")):
            try:
                _take(_numbers(line), header.get("unixstarttime", 0), workload)
            except ValueError as error:
                raise BadInput(f"{path}, line {number}: {error}") from None
        elif match := _HEADER.match(line):
            header[match[1].lower()] = int(match[2])
    workload.procs = header.get("maxprocs") or header.get("maxnodes") or workload.procs


def _numbers(line: str) -> list[int]:
    words = line.partition(";")[0].split()
    if len(words) != FIELDS:
        raise ValueError(f"expected the {FIELDS} numbers of an SWF record, or a PBS accounting record")
    try:
        return [round(float(word)) for word in words]
    except (ValueError, OverflowError):
        raise ValueError("each field of an SWF record must be a number") from None


def _take(fields: list[int], epoch: int, workload: Workload) -> None:
    _, submit, _, runtime, allocated, cpu_each, _, requested, walltime, _, _, user, group, _, queue, *_ = (
        fields
    )
    procs = requested if requested > 0 else allocated
    if max(epoch + submit, runtime, walltime) > LAST_TIME:
        raise ValueError(f"a time may be at most {LAST_TIME} seconds")
    is_known = {
        "run time": runtime > 0,
        "requested time": walltime > 0,
        "processors": procs > 0,
        "submit time": submit >= 0,
    }
    for name, known in is_known.items():
        if not known:
            workload.dropped[f"with no {name}"] += 1
            return
    number = len(workload.submissions) + 1
    runtime = min(runtime, walltime)
    job = Job(
        id=f"{number}.sim",
        number=number,
        queue=f"q{queue}" if queue >= 0 else "workq",
        user=f"u{user}" if user >= 0 else "nobody",
        group=f"g{group}" if group >= 0 else "nobody",
        resources={"ncpus": procs, "nodect": procs, "walltime": walltime},
        chunks=(Chunk(procs, {"ncpus": 1}),),
        queued=epoch + submit,
    )
    workload.submissions.append(LoggedJob(job, runtime, procs * (cpu_each if cpu_each >= 0 else runtime)))
