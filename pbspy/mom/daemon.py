"""The MOM: carries out the server's orders, and leads each run through its life."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from pbspy.link.channel import Channel
from pbspy.link.network import Network
from pbspy.model import orders
from pbspy.model.hook import Found
from pbspy.model.job import Job
from pbspy.model.record import Message, replace
from pbspy.model.run import Exit, Phase, RunId, Usage
from pbspy.model.software import RELEASE, Capability
from pbspy.model.values import Resources
from pbspy.mom import guards, machine, planning, recovery
from pbspy.mom.checks import StartChecks
from pbspy.mom.containment import assignment
from pbspy.mom.containment.upkeep import ContainmentUpkeep
from pbspy.mom.excerpts import send_excerpt
from pbspy.mom.home import Identity
from pbspy.mom.hooks.events import RunHooks
from pbspy.mom.hooks.service import NodeHooks
from pbspy.mom.intruders import Intruders
from pbspy.mom.planning import MomContext
from pbspy.mom.reboot import Rebooter
from pbspy.mom.run import NodeRun, StageOnNode
from pbspy.mom.stored_run import StoredRun
from pbspy.mom.supervisor import processes
from pbspy.mom.supervisor.account import CannotStart
from pbspy.mom.supervisor.asking import ForMom
from pbspy.mom.supervisor_link import RECORD_LOST, SupervisedSoFar
from pbspy.mom.supervisor_pool import SupervisorPool
from pbspy.mom.tm import questions
from pbspy.mom.tm.sisters import OutputRelay, Sisters
from pbspy.mom.unkillable import Unkillable

log = logging.getLogger(__name__)

REPORT_INTERVAL = 4
_REPORTS_AT_ONCE = 100
_END_HOOKS_PATIENCE = 60


class MomDaemon:
    def __init__(self, context: MomContext, identity: Identity, network: Network) -> None:
        self.runs: dict[RunId, NodeRun] = {}
        self.sisters = Sisters(self._answer, self.runs, network)
        self.hooks = NodeHooks(
            context.name,
            context.home.private / "hooks",
            context.conf,
            send=self._send,
            jobs=lambda: [run.as_it_stands() for run in self.runs.values() if not run.exited],
            add_usage=self._add_usage,
        )
        self._events = RunHooks(self.hooks, self._server_can)
        self._context = context
        self._identity = identity
        self._network = network
        self._upkeep = ContainmentUpkeep(context, self._tell_of_setup)
        self._pool = SupervisorPool(context.home)
        self._checks = StartChecks(context, self._pool, self._send)
        self._rebooter = Rebooter(context, self.runs.values(), self._examine, self._send)
        self._intruders = Intruders(context, self.runs.values())
        self._unkillable = Unkillable(context.home)
        self._server: Channel | None = None
        self._supervisors_told: dict[str, int] = {}
        self._offered: orders.Configure | None = None
        self._refused_hooks: list[str] = []
        self._busy = False
        self._unwanted: set[RunId] = set()
        self._script_parts: list[bytes] = []  # of the next Start
        self._attempts: dict[str, list[NodeRun]] = {}  # by job
        self._resuming = asyncio.Lock()
        self._relays: dict[RunId, OutputRelay] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def recover(self, *, kill: bool = False) -> None:
        """Pick up the runs that an earlier MOM recorded."""
        self.hooks.start()
        self._upkeep.take_hooks(self.hooks.installed)
        for so_far, stored in recovery.recorded_runs(self._context):
            self._begin(stored, [], so_far)
        if kill:
            self._unwanted = {run.id for run in self.runs.values() if not run.exited}
        self._pool.remove_sockets_except({run.supervisor_link.name for run in self.runs.values()})

    async def serve(self, own_address: str) -> None:
        self._in_background(self._keep_time())
        self._in_background(self._upkeep.keep_up())
        if credentials := self._network.credentials:
            from pbspy.trust.enrolment import keep_renewed  # A cluster on one host needs no cryptography.

            self._in_background(keep_renewed(credentials, self._network.servers))
        async for channel in self._network.server_connections():
            self._server = channel
            self._script_parts = []
            self._supervisors_told = {}
            channel.send(self._hello(own_address))
            async for order in channel.messages(orders.Order):
                if isinstance(order, orders.Quit):
                    log.info("stopping, as the server asks")
                    return
                if isinstance(order, orders.Welcome) and not self._accept(order):
                    break
                try:
                    self._obey(order)
                except Exception as error:
                    self._disobeyed(order, error)
                await asyncio.sleep(0)  # thousands of orders may have come at once
            self._server = None

    def _hello(self, address: str) -> orders.Hello:
        context = self._context
        reports = tuple(run.report() for run in self.runs.values() if not run.forgotten)
        resources = self._resources()
        limits = "cgroup" if "mem" in context.containment.enforcement.enforces else "polling"
        self._busy = guards.is_busy(context.config, os.getloadavg()[0], self._busy)
        hello = orders.Hello(context.name, address, self._identity.spool_id, resources, reports, limits)
        return replace(hello, setup=self._setup(), busy=self._busy)

    def reconfigure(self) -> None:
        """After the files have been read again."""
        if self._offered:
            self._take_hooks(self._offered)
        self.hooks.start_over()
        self._upkeep.review()
        self._in_background(self._upkeep.look_at_gpus(unless_within=0))
        self._tell_of_setup()
        self._watch_load()

    def _setup(self) -> orders.MomSetup:
        setup = self._context.config.setup
        containment = self._context.containment
        problems = (*self._refused_hooks, *containment.problems, *setup.problems)
        enforcement = containment.enforcement
        if reason := self._unkillable.reason:
            problems = (f"{reason}; it is offline until they do, or is rebooted", *problems)
            enforcement = replace(enforcement, unfit=enforcement.unfit or reason)
        return replace(
            setup,
            problems=problems,
            enforcement=enforcement,
            boot=processes.boot_id(),
            can_reboot=bool(self._context.config.reboot_command),
        )

    async def _examine(self) -> str:
        await self.hooks.examine()
        return await self._checks.node_problem()

    def _note_unkillable(self, run: NodeRun) -> None:
        if (left := run.progress.get("unkillable")) and self._unkillable.add(run.id.job_id, left):
            self._tell_of_setup()

    def _resources(self) -> Resources:
        return machine.resources(len(self._context.containment.gpus.offered))

    def _tell_of_setup(self) -> None:
        if self._server and self._server.software.can(Capability.MOM_SETUPS):
            self._server.send(orders.Reconfigured(self._resources(), self._setup()))

    def _take_hooks(self, offered: orders.Configure) -> None:
        self._offered = offered
        hooks = guards.hooks_to_use(self._context.config, offered.hooks, self.hooks.installed)
        self.hooks.configure(hooks, offered.resources)
        self._upkeep.take_hooks(hooks)
        if (refused := guards.refused_hooks(offered.hooks, hooks)) != self._refused_hooks:
            self._refused_hooks = refused
            for problem in refused:
                log.warning("%s", problem)
            self._tell_of_setup()

    def _watch_load(self) -> None:
        load = os.getloadavg()[0]
        if guards.is_busy(self._context.config, load, self._busy) != self._busy:
            self._busy = not self._busy
            log.info("the load is %.2f, so the node is %s", load, "busy" if self._busy else "no longer busy")
            if self._server and self._server.software.can(Capability.MOM_SETUPS):
                self._server.send(orders.Loaded(self._busy))

    def _accept(self, welcome: orders.Welcome) -> bool:
        seen = self._identity.epoch
        if welcome.epoch < seen:
            log.error("refusing %s: its epoch %d is older than %d", welcome.server, welcome.epoch, seen)
            return False
        log.info("connected to the server %s", welcome.server)
        if welcome.epoch > seen:
            self._identity = replace(self._identity, epoch=welcome.epoch)
            self._in_background(asyncio.to_thread(self._context.home.save, self._identity))
        return True

    def _tell_of_supervisors(self) -> None:
        """The admin must know which installations are still in use."""
        if self._server and self._server.software.can(Capability.SUPERVISOR_COUNTS):
            earlier = Counter(run.supervisor_link.software.release for run in self.runs.values())
            del earlier[RELEASE]
            if earlier != self._supervisors_told:
                self._supervisors_told = dict(earlier)
                self._server.send(orders.Supervising(self._supervisors_told))

    def _server_can(self, capability: Capability) -> bool:
        return self._server is not None and self._server.software.can(capability)

    def _send(self, message: Message) -> bool:
        if self._server:
            self._server.send(message)
        return self._server is not None

    def _obey(self, order: orders.Order) -> None:
        match order:
            case orders.Quit():
                pass
            case orders.Welcome():
                self._tell_of_supervisors()
            case orders.Configure():
                self._take_hooks(order)
            case orders.ReadOutput():
                self._in_background(send_excerpt(self.runs.get(order.run), order, self._send))
            case Found():
                self.hooks.answer(order)
            case orders.Check():
                self._in_background(self._checks.answer(order))
            case orders.Reboot():
                self._in_background(self._rebooter.obey(order))
            case orders.ScriptPart():
                self._script_parts.append(order.data)
            case orders.Start():
                self._start(order)
            case orders.Amend():
                self._amend(order.job)
            case _ if run := self.runs.get(order.run):
                self._obey_about(run, order)
            # The run never began here.
            case orders.Stop() | orders.Epilogue():
                self._send(orders.Report(order.run, Phase.EXITED, exit_status=Exit.RETRY))
            case orders.Deliver():
                self._send(orders.Report(order.run, Phase.DELIVERED, copied=False, note=RECORD_LOST))

    def _disobeyed(self, order: orders.Order, error: Exception) -> None:
        """An order about a run has failed, so that run ends."""
        run_id = (
            order.job.run_id
            if isinstance(order, orders.Start | orders.Amend)
            else getattr(order, "run", None)
        )
        if run_id in self.runs:
            self._give_up(self.runs[run_id], error)
            return
        log.error("internal error", exc_info=error)
        if run_id and isinstance(order, orders.Start):
            note = f"internal error: {type(error).__name__}"
            self._send(orders.Report(run_id, Phase.DELIVERED, exit_status=Exit.RETRY, note=note, fault="job"))

    def _give_up(self, run: NodeRun, error: Exception) -> None:
        if not run.abandoned:
            run.abandoned = True
            self._in_background(run.abandon(run.as_failure(error)))

    def _start(self, order: orders.Start) -> None:
        script_parts = self._script_parts
        self._script_parts = []
        if order.job.run_id in self.runs:
            self._amend(order.job)
            return
        stored = StoredRun(order, planning.allot(order.job, self._context), long_script=bool(script_parts))
        self._begin(stored, script_parts, None)

    def _obey_about(self, run: NodeRun, order: orders.Order) -> None:
        match order:
            case orders.Stop() if not run.stopped:
                run.stopped = True
                if order.aborted:
                    run.store(aborted=True)
                self._in_background(self._for_run(run, self._events.stop(run)))
            case orders.Signal():
                run.log_signal(order.name)
                run.send_signal(order.name)
            case orders.Write():
                run.write(order.streams, order.text)
            case orders.Epilogue():
                run.note_sisters_stopped()
            case orders.Deliver():
                run.deliver(order.final)
            case orders.Forget():
                run.forget()

    def _amend(self, job: Job) -> None:
        run = self.runs.get(job.run_id)
        # A released sister hears of its release by Stop.
        if run and job != run.job and self._context.name in planning.run_of(job).moms:
            was = run.job
            run.store(job=job)
            assignment.refit(run, self.runs.values())
            run.changed()
            self._in_background(self._for_run(run, self._events.amended(run, was)))

    def _add_usage(self, run_id: RunId, usage: Usage) -> None:
        if run := self.runs.get(run_id):
            run.store(hook_usage=run.stored.hook_usage.merged_with(usage))

    def _begin(self, stored: StoredRun, script_parts: list[bytes], so_far: SupervisedSoFar | None) -> None:
        """`so_far` is None for a run that has no record yet."""
        run = NodeRun(so_far or SupervisedSoFar(), stored, self._context, self._pool, self._send)
        self.runs[run.id] = run
        self._attempts.setdefault(run.id.job_id, []).append(run)
        self._in_background(self._lead(run, script_parts, recorded=so_far is not None))

    async def _lead(self, run: NodeRun, script_parts: list[bytes], *, recorded: bool) -> None:
        """Whatever goes wrong, the run is reported as ended, and stays until the server has heard that."""
        try:
            if recorded:
                async with self._resuming:  # one for each turn of the loop, for there may be thousands
                    await asyncio.sleep(0)
            else:
                await run.create_record(script_parts)
            await self._outlast_earlier_attempts(run)
            await self._conduct(run)
        except Exception as error:
            await run.abandon(run.as_failure(error))
        await run.until_exited()
        self._note_unkillable(run)  # before the server hands its resources out again
        await self._for_run(run, self._events.ended(run))
        ends_early = run.first and self._events.wants("execjob_end")
        run.settle(awaits_end_hooks=ends_early)
        if ends_early:
            await run.until(lambda: run.was_delivered or run.forgotten)
            await self._for_run(run, self._events.end(run))
            run.settle(awaits_end_hooks=False)
        await run.until(lambda: run.forgotten)
        await self._for_run(run, self._events.end(run))
        run.cleaned_up.set()
        run.dismiss_supervisor()
        await run.until(lambda: run.supervisor_link.released)
        self._note_unkillable(run)
        self._drop(run)

    async def _outlast_earlier_attempts(self, run: NodeRun) -> None:
        """They have files of the same names, and must never run beside this one."""
        for other in list(self._attempts[run.id.job_id]):
            if other.id.attempt < run.id.attempt:
                other.forget()
                await other.gone.wait()

    async def _outlast_end_hooks(self) -> None:
        """A sister's end hooks run only as its resources are freed, and the next job may be given those."""
        if self._events.wants("execjob_end"):
            with suppress(TimeoutError):
                async with asyncio.timeout(_END_HOOKS_PATIENCE):
                    for other in [each for each in self.runs.values() if each.forgotten and each.exited]:
                        await other.cleaned_up.wait()

    async def _conduct(self, run: NodeRun) -> None:
        events = self._events
        supervisor_link = run.supervisor_link
        if run.stored.damaged:
            raise CannotStart("the node's record of the job is damaged")
        if run.id in self._unwanted:
            self._unwanted.remove(run.id)
            raise CannotStart("pbs_mom was started with -r", Exit.RETRY)
        if run.stage is StageOnNode.RECORDED:
            await guards.check_owner(self._context.config, run.job)
            await self._outlast_end_hooks()
            if assignment.wants_gpus(run):
                await self._upkeep.look_at_gpus()
            await assignment.assign(run, self.runs.values())
            await events.begin(run)
            if run.awaits_sisters and not run.stopped:
                run.begun = True
                run.tell()
                await run.until(lambda: not run.awaits_sisters or run.stopped or run.forgotten or run.exited)
        self._in_background(run.supervise(await run.make_plan(events.gate_launch, events.replaced_scripts)))
        await run.until(lambda: run.stage >= StageOnNode.AWAITING_HOOKS)
        if supervisor_link.proposal is not None:
            await events.approve(run, supervisor_link.proposal)
        if not run.first:
            self._relays[run.id] = OutputRelay(run, self.sisters)
            await self._relays[run.id].follow()

    def _drop(self, run: NodeRun) -> None:
        if run.abandoned:
            run.clear_away()
        del self.runs[run.id]
        self._attempts[run.id.job_id].remove(run)
        if not self._attempts[run.id.job_id]:
            del self._attempts[run.id.job_id]
        self._relays.pop(run.id, None)
        run.gone.set()

    async def _answer(self, run_id: RunId, question: ForMom) -> object:
        run = self.runs.get(run_id)
        return await questions.answer(run, question, self._events, self._relays.get(run_id)) if run else None

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(REPORT_INTERVAL)
            self._pool.dismiss_unused()
            self._watch_load()
            if self._unkillable.review():
                self._tell_of_setup()
            if self._context.config.restrict_user:
                self._in_background(self._intruders.sweep())
            self._tell_of_supervisors()
            for number, run in enumerate(list(self.runs.values()), 1):
                try:
                    run.check_supervisor()
                    if run.phase < Phase.EXITED:
                        run.tell()
                except Exception as error:
                    self._give_up(run, error)
                if number % _REPORTS_AT_ONCE == 0:
                    await asyncio.sleep(0)

    async def _for_run(self, run: NodeRun, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except Exception as error:
            self._give_up(run, error)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("internal error", exc_info=error)
