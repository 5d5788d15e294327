"""Giving each run its own GPUs. Who has which is in the runs' records, so a restart changes nothing."""

from collections.abc import Collection

from pbspy.model.run import Exit
from pbspy.model.values import amount
from pbspy.mom import planning
from pbspy.mom.run import NodeRun


async def assign_gpus(run: NodeRun, runs: Collection[NodeRun]) -> None:
    """`runs` is a live view. A node that has no GPUs leaves CUDA_VISIBLE_DEVICES alone."""
    known = run.context.gpus
    if not known or run.stored.gpus is not None:
        return
    wanted = int(amount(planning.share(run.job, run.context.name).get("ngpus")))
    while True:
        holders = [other for other in runs if other.stored.gpus and not other.exited] if wanted else []
        held = {gpu for other in holders for gpu in other.stored.gpus or ()}
        free = [gpu for gpu in known if gpu not in held]
        if len(free) >= wanted:
            run.store(gpus=tuple(free[:wanted]))
            return
        # After `qdel -W force`, the server hands a GPU out while its last user is still being killed.
        dying = next((other for other in holders if other.forgotten), None)
        if dying is None:
            run.stop(
                Exit.RETRY,
                f"the job needs {wanted} GPUs and only {len(free)} of {len(known)} are free",
                "job",
            )
            return
        await dying.until_exited()
