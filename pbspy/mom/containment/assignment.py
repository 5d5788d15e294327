"""Giving each run its own cores and GPUs. The runs' records say who has which, so a restart changes nothing.

`runs` is always a live view of the MOM's runs.
"""

import logging
from collections.abc import Collection, Iterable, Sequence

from pbspy.model.run import Exit
from pbspy.model.values import amount
from pbspy.mom import planning
from pbspy.mom.containment import choosing, gpu_listings
from pbspy.mom.containment.gpu_listings import Gpu
from pbspy.mom.containment.grants import GpuAccess, Pinning
from pbspy.mom.containment.topology import Slot, format_list
from pbspy.mom.run import NodeRun
from pbspy.mom.supervisor.account import CannotStart

log = logging.getLogger(__name__)


def wants_gpus(run: NodeRun) -> int:
    return int(amount(planning.share(run.job, run.context.name).get("ngpus")))


async def assign(run: NodeRun, runs: Collection[NodeRun]) -> None:
    """If this node cannot give it what it needs, the run is stopped, to be queued again."""
    containment = run.context.containment
    try:
        if containment.enforcement.unfit:
            raise CannotStart(containment.enforcement.unfit)
        if containment.gpus.fault and wants_gpus(run):
            raise CannotStart(containment.enforcement.gpu_fault)
        if containment.has_gpus and run.stored.gpus is None:
            await _assign_gpus(run, runs)
        if containment.slots and run.stored.allotment.may_use("cpuset") and run.stored.pinning is None:
            _pin(run, _choose_slots(run, runs))
    except CannotStart as refusal:
        run.stop(Exit.RETRY, str(refusal), "job")


def refit(run: NodeRun, runs: Collection[NodeRun]) -> None:
    """After a change in the job. It may have released vnodes, or resume when another run has its cores."""
    pinning = run.stored.pinning
    slots = run.context.containment.slots
    if pinning is None or pinning.shared or not slots or not _is_active(run):
        return
    own = [slot for slot in slots if slot.cpus[0] in pinning.cpus]
    kept = _not_held(own, [other for other in runs if other is not run and _is_active(other)])
    wanted = run.ncpus
    if kept == own and len(own) <= wanted:
        return
    try:
        fits = len(kept) >= wanted
        _pin(run, choosing.choose_slots(kept, wanted, _near(run)) if fits else _choose_slots(run, runs))
    except CannotStart as shortage:
        run.warn(f"it shares its cores with another job, for {shortage}")


def _is_active(run: NodeRun) -> bool:
    """The server hands out the cpus of a run that is suspended, and may those of one that is being killed."""
    return not (run.exited or run.stopped or run.forgotten or planning.run_of(run.job).suspended_by)


def _not_held(slots: Sequence[Slot], holders: Iterable[NodeRun]) -> list[Slot]:
    pinnings = [holder.stored.pinning for holder in holders]
    held = {cpu for pinning in pinnings if pinning and not pinning.shared for cpu in pinning.cpus}
    return [slot for slot in slots if held.isdisjoint(slot.cpus)]


def _free_slots(run: NodeRun, runs: Collection[NodeRun]) -> list[Slot]:
    """With those of suspended runs only if it must be, so that these usually resume where they were."""
    slots = run.context.containment.slots
    others = [other for other in runs if other is not run and not other.exited]
    untouched = _not_held(slots, others)
    return untouched if len(untouched) >= run.ncpus else _not_held(slots, filter(_is_active, others))


def _choose_slots(run: NodeRun, runs: Collection[NodeRun]) -> list[Slot]:
    free = _free_slots(run, runs)
    asked = int(amount(planning.share(run.job, run.context.name).get("ncpus")))
    if len(free) < asked:
        known = len(run.context.containment.slots)
        raise CannotStart(f"the job needs {asked} cpus and only {len(free)} of {known} are free")
    return choosing.choose_slots(free, min(run.ncpus, len(free)), _near(run))


def _near(run: NodeRun) -> set[int | None]:
    names = run.stored.gpus or ()
    return {gpu.numa for gpu in run.context.containment.gpu_watch.known if gpu.name in names}


def _pin(run: NodeRun, slots: Sequence[Slot]) -> None:
    containment = run.context.containment
    memory = containment.numa_memory
    local = {slot.numa for slot in slots} & memory.keys()
    needed = amount(planning.share(run.job, run.context.name).get("mem"))
    is_fenced = containment.settings.mem_fences and sum(memory[numa] for numa in local) > needed
    cpus = sorted(cpu for slot in slots or containment.slots for cpu in slot.cpus)
    run.store(pinning=Pinning(tuple(cpus), tuple(sorted(local if is_fenced else memory)), shared=not slots))
    log.info("pinned to the cpus %s", format_list(cpus), extra={"job": run.id.job_id})


async def _assign_gpus(run: NodeRun, runs: Collection[NodeRun]) -> None:
    containment = run.context.containment
    wanted = wants_gpus(run)
    while True:
        offered = containment.gpus.offered
        holders = [other for other in runs if other.stored.gpus and not other.exited] if wanted else []
        held = [name for other in holders for name in other.stored.gpus or ()]
        free = [gpu for gpu in offered if not any(gpu.goes_by(name) for name in held)]
        if len(free) >= wanted:
            break
        # After `qdel -W force`, the server hands a GPU out while its last user is still being killed.
        dying = next((other for other in holders if other.forgotten), None)
        if dying is None:
            raise CannotStart(f"the job needs {wanted} GPUs and only {len(free)} of {len(offered)} are free")
        await dying.until_exited()
    roomy = choosing.numa_nodes_with_room(_free_slots(run, runs), run.ncpus) if wanted else []
    given = choosing.choose_gpus(free, wanted, roomy)
    run.store(gpus=tuple(gpu.name for gpu in given), gpu_access=_access(run, given))


def _access(run: NodeRun, given: Sequence[Gpu]) -> GpuAccess:
    containment = run.context.containment
    devices = (containment.gpu_devices if run.stored.allotment.may_use("devices") else None) or {}
    own = {devices.get(path) for gpu in given for path in gpu.files}
    # What `$gpus` names on trust is told as NVIDIA's, whatever the node has.
    present = [*containment.gpu_watch.present, *containment.gpus.offered]
    return GpuAccess(
        gpu_listings.variables(given, present, fenced=bool(devices)),
        tuple(sorted(set(devices.values()).difference(own))),
    )
