"""The directives that keep work off a node: `$max_load` and `$reject_root_scripts`."""

import asyncio
import logging
import pwd
from collections.abc import Sequence

from pbspy.model.hook import Hook
from pbspy.model.job import Job
from pbspy.model.run import Exit
from pbspy.model.wait_reason import refused_by_server
from pbspy.mom.config import MomConfig
from pbspy.mom.supervisor.account import CannotStart, NodeFault

log = logging.getLogger(__name__)


def is_busy(config: MomConfig, load: float, was_busy: bool) -> bool:
    """From `$max_load` on, and then until the load is below `$ideal_load`. Each is the other's default."""
    bounds = [bound for bound in (config.max_load, config.ideal_load) if bound is not None]
    if not bounds:
        return False
    return load >= (min(bounds) if was_busy else bounds[0])


async def check_owner(config: MomConfig, job: Job) -> None:
    if not config.reject_root_scripts:
        return
    try:
        account = await asyncio.to_thread(pwd.getpwnam, job.user)
    except KeyError:
        raise NodeFault(f"this node knows no user {job.user}") from None
    if account.pw_uid == 0:
        log.warning("refused, because $reject_root_scripts is set", extra={"job": job.id})
        # Like a hook's refusal, it is the site's own decision, and says nothing against the node.
        raise CannotStart(refused_by_server("Execution server rejected request").text, Exit.RETRY, "hook")


def hooks_to_use(config: MomConfig, offered: Sequence[Hook], installed: Sequence[Hook]) -> tuple[Hook, ...]:
    """Hooks run as root, so under `$reject_root_scripts` the server may only take them away."""
    if not config.reject_root_scripts:
        return tuple(offered)
    by_name = {hook.name: hook for hook in installed}
    return tuple([by_name[hook.name] for hook in offered if hook.name in by_name])


def refused_hooks(offered: Sequence[Hook], installed: Sequence[Hook]) -> list[str]:
    return [
        f"the hook {hook.name} is new or changed, and is not taken because of $reject_root_scripts"
        for hook in offered
        if hook not in installed
    ]
