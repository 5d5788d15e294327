"""Give a run's nodes the `aoe` that it asks for. The run holds them meanwhile, and starts afterwards."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable

from pbspy.hooks.daemon.runner import HookRunner
from pbspy.hooks.messages.calls import Call, HookVerdict
from pbspy.model.job import Job
from pbspy.server.core import quarantine
from pbspy.server.core.hooks import effects
from pbspy.server.core.runs import provisioning
from pbspy.server.site import Site

RESTART_SECONDS = 1800
_POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


class Provisioning:
    def __init__(self, site: Site, runner: HookRunner, run: Callable[[Call], Awaitable[HookVerdict]]) -> None:
        self._site = site
        self._runner = runner
        self._run = run
        self._under_way: dict[str, tuple[str, str]] = {}  # by node: the job's id and the aoe
        self._line = asyncio.Lock()
        self.returns: Counter[str] = Counter()  # how often each node has come up

    def resume(self) -> None:
        """When the server starts: what was under way begins again."""
        for job in self._site.state.jobs.values():
            self.consider(job)
        for node in self._site.state.nodes.values():
            if (aoe := provisioning.unfinished_aoe(node)) is not None:
                self._site.spawn(self._finish(node.name, aoe))

    async def _finish(self, name: str, aoe: str) -> None:
        if fault := await self._install(None, name, aoe):
            log.error("%s", fault)

    def abandon(self, job: Job) -> None:
        """Its run is over, but no other job may start on a node that is half installed."""
        for name, (job_id, _) in self._under_way.items():
            if job_id == job.id:
                self._site.spawn(self._keep_clear(name))

    async def _keep_clear(self, name: str) -> None:
        if name in self._under_way:
            _, aoe = self._under_way[name]
            self._site.apply(provisioning.keep_clear, name, aoe)

    def consider(self, job: Job) -> None:
        if job.run and job.run.provisioning:
            self._site.spawn(self._prepare(job))

    async def _prepare(self, job: Job) -> None:
        try:
            await self._provide(job)
        except Exception as error:
            # Or else it would hold its nodes for ever.
            self._site.apply(quarantine.blame, "job", job.id, error)
            self._give_up(job, "an internal error stopped its provisioning", hold=True)

    async def _provide(self, job: Job) -> None:
        await self._site.durable()
        await self._runner.ready()
        if torn := provisioning.torn_node(job):
            self._give_up(job, f"{torn} cannot have two images at once; ask for place=scatter", hold=True)
            return
        nodes = self._site.state.nodes
        asked = provisioning.wanted_on_nodes(job)
        wanted = {name: aoe for name, aoe in asked.items() if nodes[name].current_aoe != aoe}
        fixed = [name for name in wanted if not nodes[name].provision_enable]
        if fixed or not self._runner.wants("provision"):
            cause = (
                f"{fixed[0]} does not have provision_enable set" if fixed else "there is no provision hook"
            )
            self._give_up(job, f"its aoe cannot be provided: {cause}", hold=True)
            return
        faults = await asyncio.gather(*(self._install(job, name, aoe) for name, aoe in wanted.items()))
        if fault := next(filter(None, faults), None):
            self._give_up(job, fault, hold=False)
        else:
            self._site.apply(provisioning.go_on, job.run_id)

    def _give_up(self, job: Job, cause: str, *, hold: bool) -> None:
        if provisioning.waiting_job(self._site.state, job.run_id):
            log.error("%s", cause, extra={"job": job.id})
            self._site.apply(provisioning.give_up, job.run_id, cause, hold=hold)

    async def _install(self, job: Job | None, name: str, aoe: str) -> str | None:
        """Returns what went wrong, after taking the node offline."""
        site = self._site
        state = self._site.state
        await self._runner.ready()
        await self._until_room_for(name)
        if name not in state.nodes or not self._runner.wants("provision"):
            return f"{name} or the provision hook has been deleted"
        if job and (not provisioning.waiting_job(state, job.run_id) or state.nodes[name].current_aoe == aoe):
            return None
        self._under_way[name] = job.id if job else "", aoe
        try:
            # Until the hook has succeeded, nobody knows what the node has.
            site.apply(provisioning.set_aoe, name, None)
            await site.durable()
            fault = await self._run_hook(name, aoe)
            if name in state.nodes and fault:
                site.apply(effects.take_offline, name, fault)
            elif name in state.nodes:
                site.apply(provisioning.set_aoe, name, aoe)
            return fault
        finally:
            del self._under_way[name]

    async def _until_room_for(self, name: str) -> None:
        state = self._site.state
        while True:
            while name in self._under_way:
                await asyncio.sleep(_POLL_SECONDS)
            # Thousands of nodes may be waiting, so only the first in line keeps looking.
            async with self._line:
                while len(self._under_way) >= max(1, state.server.max_concurrent_provision):
                    await asyncio.sleep(_POLL_SECONDS)
            if name not in self._under_way:
                return

    async def _run_hook(self, name: str, aoe: str) -> str | None:
        state = self._site.state
        returns = self.returns[name]
        # To PBS, the hook's alarm is also the time that the node has to come back.
        patience = max([RESTART_SECONDS, *(hook.alarm for hook in self._runner.hooks_for("provision"))])
        verdict = await self._run(
            Call("provision", "PBS_Server", state.server.name, node=state.nodes[name], aoe=aoe)
        )
        if verdict.rejection is not None:
            return f"provisioning {name} with {aoe} failed: {' '.join(verdict.rejection.split())}"
        for _ in range(int(patience / _POLL_SECONDS)):
            node = state.nodes.get(name)
            if not node or (not node.down and (self.returns[name] > returns or not verdict.restarts)):
                return None
            await asyncio.sleep(_POLL_SECONDS)
        return f"{name} did not come back within {patience} s of being provisioned with {aoe}"
