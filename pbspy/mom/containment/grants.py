"""The cores and GPUs that a run has on this node, as its record keeps them."""

from pbspy.model.record import Record
from pbspy.mom.supervisor.plan import Device


class Pinning(Record, frozen=True):
    cpus: tuple[int, ...]
    mems: tuple[int, ...]  # NUMA nodes
    shared: bool = False  # it asks for no cpus, and runs beside the others on all of them


class GpuAccess(Record, frozen=True):
    variables: dict[str, str]
    denied: tuple[Device, ...] = ()
