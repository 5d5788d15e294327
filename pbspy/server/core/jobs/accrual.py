"""The kinds of time that a job can be spending, of which eligible time is one."""

from enum import IntEnum

from pbspy.model.job import Job


class AccrueType(IntEnum):
    """PBS's numbers, and its words."""

    INELIGIBLE_TIME = 1
    ELIGIBLE_TIME = 2
    RUN_TIME = 3
    EXITING = 4


def accrue_type(job: Job) -> AccrueType:
    if job.state == "E" or job.finished:
        return AccrueType.EXITING
    if job.run:
        return AccrueType.RUN_TIME
    return AccrueType.INELIGIBLE_TIME if job.accruing_since is None else AccrueType.ELIGIBLE_TIME
