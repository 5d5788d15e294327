"""The MOM: carries out the server's orders, and leads each run through its life."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

import msgspec

from pbspy.link.channel import Channel, connections
from pbspy.model import orders
from pbspy.model.record import replace
from pbspy.model.run import Exit, Phase, RunId
from pbspy.mom import machine, planning
from pbspy.mom.gpus import assign_gpus
from pbspy.mom.home import Identity, UnusableHome
from pbspy.mom.planning import Setting
from pbspy.mom.run import NodeRun, Stored
from pbspy.mom.sisters import Relay, Sisters
from pbspy.mom.supervisor import record
from pbspy.mom.supervisor.plan import Command
from pbspy.mom.supervisors import Supervisors

log = logging.getLogger(__name__)

REPORT_INTERVAL = 4
# A launcher passes on its own environment, in which these describe the wrong node.
_OF_THE_NODE = ("PBS_JOBCOOKIE", "PBS_MOMPORT", "PBS_NODEFILE", "PBS_CONF_FILE", "PBS_JOBID", "TMPDIR")


class Node:
    def __init__(self, setting: Setting, identity: Identity) -> None:
        self.runs: dict[RunId, NodeRun] = {}
        self.sisters = Sisters(self._answer)
        self._setting, self._identity = setting, identity
        self._supervisors = Supervisors(setting.home)
        self._server: Channel | None = None
        self._relays: dict[RunId, Relay] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def recover(self) -> None:
        """Pick up the runs that an earlier MOM recorded."""
        for path in sorted(self._setting.home.runs.glob("*.run")):
            facts = record.read(str(path))
            if facts.get("format", 0) > record.FORMAT:
                raise UnusableHome(f"{path} was written by a newer pbspy (format {facts['format']})")
            if "order" not in facts:
                path.unlink()  # cut short before anything was started
                continue
            try:
                stored = msgspec.convert(facts, Stored)
            except msgspec.ValidationError as error:
                raise UnusableHome(f"{path} is damaged: {error}") from None
            self._begin(NodeRun(facts, stored, self._setting, self._supervisors, self._report), recorded=True)
        self._supervisors.remove_sockets_except({run.tether.name for run in self.runs.values()})

    async def serve(self, server_address: str, own_address: str) -> None:
        self._in_background(self._keep_time())
        async for channel in connections(server_address, "mom"):
            self._server = channel
            channel.send(self._hello(own_address))
            async for order in channel.messages(orders.Order):
                if not isinstance(order, orders.Welcome):
                    self._obey(order)
                elif not await self._accept(order):
                    break
            self._server = None

    def _hello(self, address: str) -> orders.Hello:
        setting = self._setting
        reports = tuple(run.report() for run in self.runs.values() if not run.forgotten)
        resources, limits = (
            machine.resources(len(setting.gpus)),
            "cgroup" if setting.cgroup_limits else "polling",
        )
        return orders.Hello(setting.name, address, self._identity.spool_id, resources, reports, limits)

    async def _accept(self, welcome: orders.Welcome) -> bool:
        if welcome.epoch < self._identity.epoch:
            log.error(
                "refusing %s: its epoch %d is older than %d",
                welcome.server,
                welcome.epoch,
                self._identity.epoch,
            )
            return False
        log.info("connected to the server %s", welcome.server)
        if welcome.epoch > self._identity.epoch:
            self._identity = replace(self._identity, epoch=welcome.epoch)
            self._in_background(asyncio.to_thread(self._setting.home.save, self._identity))
        return True

    def _report(self, report: orders.Report) -> None:
        if self._server:
            self._server.send(report)

    def _obey(self, order: orders.Order) -> None:
        match order:
            case orders.Welcome() | orders.Configure():
                pass
            case orders.Start() if order.job.run_id not in self.runs:
                self._start(order)
            case orders.Start() | orders.Amend():
                if run := self.runs.get(order.job.run_id):
                    run.amend(order.job)
            case _ if run := self.runs.get(order.run):
                self._obey_about(run, order)
            case orders.Stop():
                self._report(orders.Report(order.run, Phase.EXITED, exit_status=Exit.RETRY))
            case orders.Deliver():
                self._report(orders.Report(order.run, Phase.DELIVERED, exit_status=Exit.RETRY))

    def _obey_about(self, run: NodeRun, order: orders.Order) -> None:
        match order:
            case orders.Stop() if not run.stopped:
                run.stop()
            case orders.Signal():
                run.send_signal(order.name)
            case orders.Write():
                run.write(order.streams, order.text)
            case orders.Deliver():
                run.deliver(order.final)
            case orders.Forget():
                run.forget()

    def _start(self, order: orders.Start) -> None:
        stored = Stored(order, planning.allot(order.job, self._setting))
        run = NodeRun({}, stored, self._setting, self._supervisors, self._report)
        self._begin(run, recorded=run.create_record())

    def _begin(self, run: NodeRun, recorded: bool) -> None:
        self.runs[run.id] = run
        self._in_background(self._lead(run, recorded))

    async def _lead(self, run: NodeRun, recorded: bool) -> None:
        if recorded:
            await self._outlast_earlier_attempts(run)
            await self._conduct(run)
        else:
            run.settle()
            await run.until(lambda: run.forgotten)
        del self.runs[run.id]
        self._relays.pop(run.id, None)

    async def _outlast_earlier_attempts(self, run: NodeRun) -> None:
        """They have files of the same names, and must never run beside this one."""
        if run.id.attempt > 1:
            for earlier in [
                r
                for r in self.runs.values()
                if r.id.job_id == run.id.job_id and r.id.attempt < run.id.attempt
            ]:
                earlier.forget()
                await earlier.until_released()

    async def _conduct(self, run: NodeRun) -> None:
        if "boot" not in run.progress:
            await assign_gpus(run, self.runs.values())
        holding = asyncio.create_task(run.tether.hold(run.make_plan(gated=False)))
        if not run.first:
            self._relays[run.id] = Relay(run, self.sisters)
            await self._relays[run.id].follow()
        await run.until(lambda: run.exited or run.forgotten)
        run.settle()
        await holding

    async def _answer(self, run_id: RunId, question: list[Any]) -> Any:
        """A question about a run's tasks on this node, from TM here or on a sister."""
        if not (run := self.runs.get(run_id)):
            return None
        await run.until(lambda: run.tether.in_touch or run.exited)
        match question:
            case ["spawn", arguments, variables, of_the_seat]:
                return await self._spawn(run, arguments, variables, of_the_seat)
            case ["obit", task]:
                if not await run.tether.ask(["knows", task]):
                    return None
                await run.until(lambda: run.tether.statuses.get(task) is not None or run.exited)
                # Whoever waits for a task may end the job next, so the task's output goes first.
                if relay := self._relays.get(run_id):
                    await relay.flush()
                return run.tether.statuses.get(task)
        return await run.tether.ask(question)

    async def _spawn(
        self, run: NodeRun, arguments: list[str], given: dict[str, str], of_the_seat: dict[str, str]
    ) -> Any:
        if (own := await run.tether.ask(["environment"])) is None:
            return None
        fixed = (*_OF_THE_NODE, *["CUDA_VISIBLE_DEVICES"] * (run.stored.gpus is not None))
        environment = own | of_the_seat | given | {name: own[name] for name in fixed}
        environment["PBS_NODENUM"] = of_the_seat["PBS_NODENUM"]
        command = Command(program=arguments[0], arguments=arguments, environment=environment)
        task = await run.tether.ask(["spawn", command])
        if task is not None:
            run.tether.statuses.setdefault(task, None)
            run.changed()
        return task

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
