"""Keeping a node's containment in step with its files, the `pbs_cgroups` hook and the machine."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

from pbspy.model.hook import CGROUPS_HOOK, Hook
from pbspy.mom.containment import cgroups_hook
from pbspy.mom.planning import MomContext

_INTERVAL = 10
_FRESH_SECONDS = 5


class ContainmentUpkeep:
    """`changed` is called when the server should hear of something."""

    def __init__(self, context: MomContext, changed: Callable[[], None]) -> None:
        """Make it before any lasting child process, since the MOM may have to move to another cgroup."""
        self._context = context
        self._containment = context.containment
        self._changed = changed
        self._hook_config: bytes | None = None
        self._containment.gpu_watch.look()
        self._containment.review(context.config.containment, mistakes=context.config.containment_mistakes)

    def take_hooks(self, hooks: Iterable[Hook]) -> None:
        # A server of 0.1.0 sends the script too, and then that does the work.
        config = next((hook.config for hook in hooks if hook.name == CGROUPS_HOOK and not hook.events), None)
        if config != self._hook_config:
            self._hook_config = config
            self.review()

    def review(self) -> None:
        context = self._context
        containment = self._containment
        before = containment.enforcement, containment.problems
        hooks = cgroups_hook.Translation([], [])
        if self._hook_config is not None:
            hooks = cgroups_hook.translate(self._hook_config, context.name, self._vntype())
        directives = [*hooks.directives, *context.config.containment]
        containment.review(directives, hooks.problems, context.config.containment_mistakes + hooks.mistakes)
        if (containment.enforcement, containment.problems) != before:
            self._changed()

    async def look_at_gpus(self, unless_within: float = _FRESH_SECONDS) -> None:
        watch = self._containment.gpu_watch
        if unless_within and not watch.expects_gpus:
            return
        before = watch.known, self._containment.gpus
        await watch.look_unless_fresh(unless_within)
        if (watch.known, watch.stock(self._containment.settings.gpus)) != before:
            self.review()

    async def keep_up(self) -> None:
        """A node that has no GPUs and enforces all that it should is left in peace."""
        while True:
            await asyncio.sleep(_INTERVAL)
            if self._containment.gpu_watch.is_due:
                await self.look_at_gpus()
            if self._containment.falls_short:
                self.review()

    def _vntype(self) -> str:
        context = self._context
        with suppress(OSError):
            return (context.home.private / "vntype").read_text("utf-8-sig", "replace").strip()
        return context.config.setup.vnodes.get(context.name, {}).get("resources_available.vntype", "")
