"""What the MOM keeps in a run's record, beside what the supervisor adds to it."""

from typing import TypedDict

from pbspy.model.job import Job
from pbspy.model.orders import Start
from pbspy.model.record import Record
from pbspy.model.run import Usage
from pbspy.mom.containment.grants import GpuAccess, Pinning
from pbspy.mom.planning import Allotment


class StoredRun(Record, frozen=True):
    """The MOM's own keys in a run's record."""

    order: Start
    allotment: Allotment
    job: Job | None = None  # as last amended
    gpus: tuple[str, ...] | None = None
    hook_usage: Usage = Usage()
    hooked: tuple[str, ...] = ()  # the events that happen once, and have
    long_script: bool = False  # it is in a file of its own, and not in `order`
    trial: bool = False  # see `checks`
    damaged: bool = False  # this stands in for a record that cannot be read
    aborted: bool = False  # on a sister: the job's script never started
    hook_status: int | None = None  # as in `Run`
    gpu_access: GpuAccess | None = None
    pinning: Pinning | None = None


class StoredChanges(TypedDict, total=False):
    job: Job
    gpus: tuple[str, ...]
    hook_usage: Usage
    hooked: tuple[str, ...]
    aborted: bool
    hook_status: int
    gpu_access: GpuAccess
    pinning: Pinning
