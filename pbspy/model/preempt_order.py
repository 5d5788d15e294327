"""The scheduler's `preempt_order`: how a running job gives way. Policies and the server both go by it."""

from typing import Literal

from pbspy.model.job import Job
from pbspy.model.values import amount

PreemptMethod = Literal["suspend", "requeue", "delete"]

# There is no checkpointing, so C is passed over, as it is in PBS for a job that cannot checkpoint.
_METHODS: dict[str, PreemptMethod] = {"S": "suspend", "R": "requeue", "D": "delete"}


def preempt_methods(order: str, job: Job, now: int, waiting: Job | None = None) -> list[PreemptMethod]:
    """Those that apply to `job`, first choice first. `waiting` is the job that it gives way to, if known."""
    methods = [_METHODS[letter] for letter in _letters(order, job, now) if letter in _METHODS]
    if not job.rerunnable:
        methods = [method for method in methods if method != "requeue"]
    # A suspended job keeps its GPUs.
    if waiting is not None and _has_gpus(waiting) and _has_gpus(job):
        methods = [method for method in methods if method != "suspend"]
    return methods


def _letters(order: str, job: Job, now: int) -> str:
    """The order is letters, then pairs: a percentage of walltime left, and the letters below it."""
    letters, *rest = order.strip('"').upper().split()
    walltime = job.resources.get("soft_walltime", job.walltime)
    if not rest or job.run is None or walltime is None:
        return letters
    percent_left = 0.0
    if amount(walltime) > 0:
        percent_left = 100 - 100 * job.run.time_run(now) / amount(walltime)
    for percent, later in zip(rest[::2], rest[1::2], strict=False):
        if percent_left <= int(percent):
            letters = later
    return letters


def _has_gpus(job: Job) -> bool:
    return any(chunk.resources.get("ngpus") for chunk in job.chunks)
