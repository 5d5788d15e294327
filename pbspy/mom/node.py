"""The MOM: carries out the server's orders, and leads each run through its life."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

import msgspec

from pbspy.hooks.node import NodeHooks
from pbspy.link.channel import Channel
from pbspy.link.network import Network
from pbspy.model import orders
from pbspy.model.hook import Found
from pbspy.model.job import Job
from pbspy.model.record import Message, replace
from pbspy.model.run import Exit, Phase, RunId, Usage
from pbspy.mom import machine, planning, questions
from pbspy.mom.events import Events
from pbspy.mom.excerpts import send_excerpt
from pbspy.mom.gpus import assign_gpus
from pbspy.mom.home import Identity, UnusableHome
from pbspy.mom.planning import Setting
from pbspy.mom.run import NodeRun, Stored
from pbspy.mom.sisters import Relay, Sisters
from pbspy.mom.supervisor import record
from pbspy.mom.supervisors import Supervisors

log = logging.getLogger(__name__)

REPORT_INTERVAL = 4


class Node:
    def __init__(self, setting: Setting, identity: Identity, network: Network) -> None:
        self.runs: dict[RunId, NodeRun] = {}
        self.sisters = Sisters(self._answer, self.runs, network)
        self.hooks = NodeHooks(
            setting.name,
            setting.home.private / "hooks",
            setting.conf,
            send=self._send,
            jobs=lambda: [run.as_it_stands() for run in self.runs.values() if not run.exited],
            add_usage=self._add_usage,
        )
        self._events = Events(self.hooks)
        self._setting, self._identity, self._network = setting, identity, network
        self._supervisors = Supervisors(setting.home)
        self._server: Channel | None = None
        self._relays: dict[RunId, Relay] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def recover(self) -> None:
        """Pick up the runs that an earlier MOM recorded."""
        self.hooks.start()
        for path in sorted(self._setting.home.runs.glob("*.run")):
            try:
                facts = record.read(str(path))
                if facts.get("format", 0) > record.FORMAT:
                    raise UnusableHome(f"{path} was written by a newer pbspy (format {facts['format']})")
                if "order" in facts:
                    self._begin(facts, msgspec.convert(facts, Stored))
                else:
                    path.unlink()  # cut short before anything was started
            except FileNotFoundError:
                pass  # its supervisor has just cleared it away
            except msgspec.ValidationError as error:
                raise UnusableHome(f"{path} is damaged: {error}") from None
        self._supervisors.remove_sockets_except({run.tether.name for run in self.runs.values()})

    async def serve(self, own_address: str) -> None:
        self._in_background(self._keep_time())
        if credentials := self._network.credentials:
            from pbspy.trust.enrolment import keep_renewed  # A cluster on one host needs no cryptography.

            self._in_background(keep_renewed(credentials, self._network.servers))
        async for channel in self._network.server_connections():
            self._server = channel
            channel.send(self._hello(own_address))
            async for order in channel.messages(orders.Order):
                if isinstance(order, orders.Quit):
                    log.info("stopping, as the server asks")
                    return
                if not isinstance(order, orders.Welcome):
                    self._obey(order)
                elif not self._accept(order):
                    break
            self._server = None

    def _hello(self, address: str) -> orders.Hello:
        setting = self._setting
        reports = tuple(run.report() for run in self.runs.values() if not run.forgotten)
        resources = machine.resources(len(setting.gpus))
        limits = "cgroup" if setting.cgroup_limits else "polling"
        return orders.Hello(setting.name, address, self._identity.spool_id, resources, reports, limits)

    def _accept(self, welcome: orders.Welcome) -> bool:
        seen = self._identity.epoch
        if welcome.epoch < seen:
            log.error("refusing %s: its epoch %d is older than %d", welcome.server, welcome.epoch, seen)
            return False
        log.info("connected to the server %s", welcome.server)
        if welcome.epoch > seen:
            self._identity = replace(self._identity, epoch=welcome.epoch)
            self._in_background(asyncio.to_thread(self._setting.home.save, self._identity))
        return True

    def _send(self, message: Message) -> bool:
        if self._server:
            self._server.send(message)
        return self._server is not None

    def _obey(self, order: orders.Order) -> None:
        match order:
            case orders.Welcome() | orders.Quit():
                pass
            case orders.Configure():
                self.hooks.configure(order.hooks, order.resources)
            case orders.ReadOutput():
                self._in_background(send_excerpt(self.runs.get(order.run), order, self._send))
            case Found():
                self.hooks.answer(order)
            case orders.Start() if order.job.run_id not in self.runs:
                self._begin({}, Stored(order, planning.allot(order.job, self._setting)))
            case orders.Start() | orders.Amend():
                self._amend(order.job)
            case _ if run := self.runs.get(order.run):
                self._obey_about(run, order)
            # The run never began here.
            case orders.Stop():
                self._send(orders.Report(order.run, Phase.EXITED, exit_status=Exit.RETRY))
            case orders.Deliver():
                self._send(orders.Report(order.run, Phase.DELIVERED, exit_status=Exit.RETRY))

    def _obey_about(self, run: NodeRun, order: orders.Order) -> None:
        match order:
            case orders.Stop() if not run.stopped:
                run.stopped = True
                self._in_background(self._events.stop(run))
            case orders.Signal():
                run.send_signal(order.name)
            case orders.Write():
                run.write(order.streams, order.text)
            case orders.Deliver():
                run.deliver(order.final)
            case orders.Forget():
                run.forget()

    def _amend(self, job: Job) -> None:
        run = self.runs.get(job.run_id)
        # A released sister hears of its release by Stop.
        if run and job != run.job and self._setting.name in planning.run_of(job).moms:
            was = run.job
            run.store(job=job)
            self._in_background(self._events.amended(run, was))

    def _add_usage(self, run_id: RunId, usage: Usage) -> None:
        if run := self.runs.get(run_id):
            run.store(hook_usage=run.stored.hook_usage.merged_with(usage))

    def _begin(self, facts: dict[str, Any], stored: Stored) -> None:
        run = NodeRun(facts, stored, self._setting, self._supervisors, self._send)
        self.runs[run.id] = run
        self._in_background(self._lead(run, recorded=bool(facts)))

    async def _lead(self, run: NodeRun, recorded: bool) -> None:
        try:
            if not recorded:
                run.create_record()
        except OSError as error:
            await run.refuse(Exit.RETRY, f"cannot record the run: {error}")
        else:
            await self._outlast_earlier_attempts(run)
            await self._conduct(run)
        del self.runs[run.id]
        self._relays.pop(run.id, None)
        run.gone.set()

    async def _outlast_earlier_attempts(self, run: NodeRun) -> None:
        """They have files of the same names, and must never run beside this one."""
        for other in list(self.runs.values()) if run.id.attempt > 1 else ():
            if other.id.job_id == run.id.job_id and other.id.attempt < run.id.attempt:
                other.forget()
                await other.gone.wait()

    async def _conduct(self, run: NodeRun) -> None:
        events, tether = self._events, run.tether
        if "boot" not in run.progress:
            await assign_gpus(run, self.runs.values())
            await events.begin(run)
        try:
            plan = run.make_plan(events.gate_launch)
        except ValueError as error:
            await run.refuse(Exit.FAILED_TO_START, f"the job's attributes cannot be used: {error}")
            return
        holding = asyncio.create_task(tether.hold(plan))
        await run.until(lambda: tether.proposal or "launched" in run.progress or run.exited)
        if tether.proposal:
            await events.approve(run, tether.proposal)
        if not run.first:
            self._relays[run.id] = Relay(run, self.sisters)
            await self._relays[run.id].follow()
        await run.until_exited()
        await events.ended(run)
        run.settle()
        await run.until(lambda: run.forgotten or tether.released)
        await events.end(run)
        tether.order("forget")
        await holding

    async def _answer(self, run_id: RunId, question: list[Any]) -> Any:
        run = self.runs.get(run_id)
        return await questions.answer(run, question, self._events, self._relays.get(run_id)) if run else None

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(REPORT_INTERVAL)
            self._supervisors.dismiss_unused()
            for run in self.runs.values():
                run.check_supervisor()
                if run.phase < Phase.EXITED:
                    run.tell()

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("internal error", exc_info=error)
