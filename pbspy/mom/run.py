"""One run on this MOM: what the server orders, what its supervisor does, and what is reported."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import IntEnum, auto
from typing import Literal, Unpack, cast

import msgspec

from pbspy.model.job import Job
from pbspy.model.orders import Report
from pbspy.model.record import replace
from pbspy.model.run import Exit, Fault, Phase, Usage
from pbspy.model.software import Capability
from pbspy.mom import bulk, planning
from pbspy.mom.containment import leftovers
from pbspy.mom.containment.gpu_listings import CUDA_VARIABLE
from pbspy.mom.containment.topology import format_list
from pbspy.mom.planning import MomContext
from pbspy.mom.stored_run import StoredChanges, StoredRun
from pbspy.mom.supervisor import messages, output, processes, record
from pbspy.mom.supervisor.account import CannotStart, NodeFault
from pbspy.mom.supervisor.plan import PlanTerms, Progress
from pbspy.mom.supervisor_link import SupervisedSoFar, SupervisorLink
from pbspy.mom.supervisor_pool import SupervisorPool

log = logging.getLogger(__name__)

# A supervisor speaks every few seconds unless a file system holds it.
_SILENT_SECONDS = 30
_STUCK_SECONDS = 120

MomScript = Literal["prologue", "epilogue"]


class StageOnNode(IntEnum):
    """How far a run has come on this MOM, in order. One that cannot start goes straight to EXITED."""

    RECORDED = auto()  # no supervisor has begun on it
    PREPARING = auto()  # its folders, stage-in and the prologue script
    AWAITING_HOOKS = auto()  # the supervisor has proposed a command, and waits for the word to launch it
    RUNNING = auto()  # until its last process and the epilogue script have ended
    EXITED = auto()  # its last hooks run, and the server does not know yet
    SETTLED = auto()  # the server may hear of its end
    DELIVERED = auto()


class NodeRun:
    def __init__(
        self,
        so_far: SupervisedSoFar,
        stored: StoredRun,
        context: MomContext,
        pool: SupervisorPool,
        tell: Callable[[Report], object],
    ) -> None:
        self.stored = stored
        self.context = context
        self.id = stored.order.job.run_id
        self.first = planning.run_of(stored.order.job).first_mom == context.name
        self.supervisor_link = SupervisorLink(self.id.job_id, pool, so_far, self.changed)
        self.abandoned = False
        self.stopped = self.forgotten = False
        self.cleaned_up = asyncio.Event()  # its execjob_end hooks are done
        self.gone = asyncio.Event()
        self.begun = False  # its execjob_begin hooks have let it through
        self.sisters_have_stopped = False
        self._settled = self._awaits_end_hooks = self._epilogue_due = False
        self._tell = tell
        self._path = context.home.record_of(self.id)
        self._told = Phase.ORDERED
        self._logged_note = ""
        self._change = asyncio.Event()
        self._amending = asyncio.Lock()

    @property
    def job(self) -> Job:
        return self.stored.job or self.stored.order.job

    @property
    def progress(self) -> Progress:
        return self.supervisor_link.progress

    @property
    def usage(self) -> Usage:
        measured = Usage(**self.progress["used"]) if "used" in self.progress else Usage()
        return measured.merged_with(self.stored.hook_usage)

    @property
    def ncpus(self) -> int:
        """On this MOM, with all those of the nodes that it has to itself."""
        return planning.cpus_of(self.stored.order, self.job, self.context.name)

    @property
    def gpu_variables(self) -> dict[str, str]:
        stored = self.stored
        if stored.gpu_access:
            return stored.gpu_access.variables
        return {} if stored.gpus is None else {CUDA_VARIABLE: ",".join(stored.gpus)}

    @property
    def stage(self) -> StageOnNode:
        progress = self.progress
        if self._settled:
            is_done = self.was_delivered and not self._awaits_end_hooks
            return StageOnNode.DELIVERED if is_done else StageOnNode.SETTLED
        if progress.get("exited") or self.supervisor_link.released:
            return StageOnNode.EXITED
        if progress.get("launched"):
            return StageOnNode.RUNNING
        if self.supervisor_link.proposal is not None:
            return StageOnNode.AWAITING_HOOKS
        return StageOnNode.PREPARING if "boot" in progress else StageOnNode.RECORDED

    @property
    def exited(self) -> bool:
        return self.stage >= StageOnNode.EXITED

    @property
    def was_prepared(self) -> bool:
        return self.progress.get("prepared", False)

    @property
    def was_launched(self) -> bool:
        return self.progress.get("launched", False)

    @property
    def was_delivered(self) -> bool:
        return self.progress.get("delivered", False)

    @property
    def awaits_sisters(self) -> bool:
        """It came by an early Start, and the server has yet to say that the sisters are ready."""
        is_early = self.first and bool(planning.run_of(self.stored.order.job).lead)
        run = planning.run_of(self.job)
        # The server also marks a run that it has given up as launched.
        return is_early and (not run.launched or bool(run.stopping) or run.phase >= Phase.EXITED)

    @property
    def exit_status(self) -> int | None:
        """For hooks: None until its exit has been recorded. A sister's run, which has no script, gives 0."""
        if not self.progress.get("exited"):
            return None
        status = self.stored.hook_status or self.progress.get("status")
        return 0 if status is None else status

    @property
    def phase(self) -> Phase:
        """Its stage, as the server is told it."""
        match self.stage:
            case StageOnNode.DELIVERED:
                return Phase.DELIVERED
            case StageOnNode.SETTLED:
                return Phase.EXITED
        if self.was_launched:
            return Phase.RUNNING
        is_waiting = self.stage is StageOnNode.RECORDED and self.awaits_sisters
        return Phase.ORDERED if is_waiting else Phase.PREPARING

    def warn(self, text: str) -> None:
        log.warning("%s", text, extra={"job": self.id.job_id})

    def log_signal(self, name: str) -> None:
        log.info("signal job with %s", name[:100], extra={"job": self.id.job_id})

    async def create_record(self, script_parts: list[bytes]) -> None:
        try:
            if script_parts:
                await asyncio.to_thread(_save_script, self.context.home.script_of(self.id), script_parts)
                script_parts.clear()
            record.create(self._path, msgspec.json.encode(self.stored))
        except OSError as error:
            raise NodeFault(f"cannot record the run: {error}") from None

    async def supervise(self, plan: bytes) -> None:
        """Return when the run has been cleared away, or has had to be abandoned."""
        try:
            if problem := await self.supervisor_link.hold(self._path, plan):
                await self.abandon(NodeFault(problem))
        except Exception as error:
            await self.abandon(self.as_failure(error))
        if not self.abandoned:
            self.supervisor_link.release()

    def as_failure(self, error: Exception) -> CannotStart:
        if isinstance(error, CannotStart):
            return error
        log.error("ending the run after an internal error", exc_info=error, extra={"job": self.id.job_id})
        return CannotStart(f"internal error: {type(error).__name__}: {error}"[:300], Exit.RETRY, "job")

    async def abandon(self, failure: CannotStart) -> None:
        """End the run without a supervisor: kill what is left of it, and keep its output."""
        self.abandoned = True
        await self.supervisor_link.evict()
        progress = self.progress.copy()
        if not self.stored.damaged:
            with suppress(OSError):  # it may say more than its supervisor had time to
                progress |= record.progress_in(await asyncio.to_thread(record.read, self._path))
        left = []
        if progress:
            mark = f"PBS_NODEFILE={planning.node_file(self.job, self.context.home)}"
            patience = self.context.config.kill_timeout
            left = await asyncio.to_thread(processes.kill_survivors, mark, progress, patience)
            await asyncio.to_thread(leftovers.remove, self.stored.allotment)
        outcome = self._outcome(progress, failure)
        if left:
            outcome["unkillable"] = left
        with suppress(OSError):
            record.append(self._path, outcome)
        self.supervisor_link.progress = progress | outcome
        self.supervisor_link.release()

    def _outcome(self, progress: Progress, failure: CannotStart) -> Progress:
        outcome = Progress(boot=processes.boot_id(), exited=True)
        if progress.get("delivered") or self.forgotten:
            return outcome
        notes = [progress.get("note"), str(failure), progress.get("crash")]
        if "status" not in progress:
            status = Exit.NODE_LOST if progress.get("launched") else failure.status
            outcome |= Progress(status=int(status), fault=failure.fault)
        if self.first and progress.get("launched") and not self.stored.trial:
            spools = list(planning.spool_files(self.job, self.context.home).values())
            outcome |= output.keep_all(output.due(progress, spools), str(self.context.home.undelivered))
            if self.job.stageout:
                outcome["copied"] = False
            notes.append(outcome["note"])
        return outcome | Progress(delivered=self.first, note="; ".join(filter(None, notes)))

    def clear_away(self) -> None:
        """For a run that was abandoned. What is in its owner's folders stays."""
        home = self.context.home
        allotment = self.stored.allotment
        files = [
            planning.node_file(self.job, home),
            planning.script_file(self.job, home),
            home.script_of(self.id),
        ]
        for path in *files, *planning.spool_files(self.job, home).values(), self._path:
            with suppress(OSError):
                os.unlink(path)
        with suppress(OSError):
            os.rmdir(allotment.tmpdir)

    def store(self, **changes: Unpack[StoredChanges]) -> None:
        self.stored = replace(self.stored, **changes)
        with suppress(OSError):
            record.append_line(self._path, msgspec.json.encode(changes))

    def report(self) -> Report:
        progress = self.progress
        phase = self.phase
        return Report(
            self.id,
            phase,
            self.usage,
            session_id=progress.get("session"),
            directory=_sendable(progress["directory"]) if "directory" in progress else None,
            exit_status=progress.get("status") if phase >= Phase.EXITED else None,
            stagein_failed=progress.get("stagein_failed", False),
            copied=progress.get("copied", True),
            output_written=progress.get("written", False),
            note=_sendable(progress.get("note", "")),
            fault=cast(Fault, progress.get("fault", "")),
            caller_waits=self.job.interactive is not None and not progress.get("called"),
            begun=self.begun,
            hook_status=self.stored.hook_status,
            epilogue_due=self._epilogue_due,
        )

    def changed(self) -> None:
        self._change.set()
        # What a suspended job shows must not go on rising for a while.
        is_suspended = self.job.run is not None and self.job.run.suspended_by
        if self.phase > max(self._told, Phase.PREPARING) or (is_suspended and self.phase == Phase.RUNNING):
            self.tell()

    def tell(self) -> None:
        if self.forgotten or self.stored.trial:
            return
        report = self.report()
        if report.phase > self._told:
            self._log_phase(report)
        self._told = report.phase
        self._tell(report)

    async def until(self, done: Callable[[], object]) -> None:
        while not done():
            self._change.clear()
            await self._change.wait()

    async def until_exited(self) -> None:
        await self.until(lambda: self.exited)

    async def task_ended(self, task: int) -> int | None:
        """Its status, or None if that has been lost."""
        if not self.exited:
            await self.supervisor_link.obituary(task)
        return self.supervisor_link.statuses.get(task)

    async def make_plan(self, gated: bool, without: Sequence[MomScript] = ()) -> bytes:
        order = replace(self.stored.order, job=self.job)

        def encoded() -> bytes:
            plan = planning.make_plan(order, self.stored.allotment, self.context, gated)
            plan["terms"] = self._as_understood(self._with_cpus(plan["terms"]))
            plan["environment"] |= self.gpu_variables
            if not self.stored.pinning:  # an empty cpuset takes no process
                plan["cgroup_v1"] = {
                    name: path for name, path in plan["cgroup_v1"].items() if name != "cpuset"
                }
            if self.stored.gpu_access:
                plan["denied_devices"] = list(self.stored.gpu_access.denied)
            if self.stored.trial:
                plan["prologue"] = plan["epilogue"] = []
            for script in without:
                plan[script] = []
            plan["environment"] |= planning.own_torque_variables(self.stored.order.job, order.job)
            if self.stored.long_script:
                plan["script_file"] = self.context.home.script_of(self.id)
            return bulk.as_json(order.job, plan)

        try:
            return await bulk.work_out(order.job, encoded)
        except ValueError as error:
            raise CannotStart(f"the job's attributes cannot be used: {error}") from None

    async def send_terms(self) -> None:
        def made() -> tuple[messages.AmendOrder, bytes]:
            terms = self._as_understood(self._with_cpus(planning.make_terms(job, self.context)))
            order = messages.AmendOrder(do="amend", terms=terms)
            return order, bulk.as_json(job, order)

        async with self._amending:
            job = self.job
            order, encoded = await bulk.work_out(job, made)
            self.supervisor_link.order(order, encoded)

    def _with_cpus(self, terms: PlanTerms) -> PlanTerms:
        pinning = self.stored.pinning
        if pinning:
            terms["cpus"] = format_list(pinning.cpus)
            terms["mems"] = format_list(pinning.mems)
        if pinning and not pinning.shared:
            terms["limits"].pop("ncpus", None)  # a quota would keep it from its cores' other threads
        elif self.stored.order.whole_cpus and self.ncpus:
            terms["limits"]["ncpus"] = self.ncpus
        return terms

    def _as_understood(self, terms: PlanTerms) -> PlanTerms:
        if self.supervisor_link.software.can(Capability.NODE_FILE_REPEATS):
            return terms
        return planning.without_repeats(terms)

    def as_it_stands(self) -> Job:
        """The job for a hook to see, with what only this node knows yet."""
        job = self.job
        progress = self.progress
        run = planning.run_of(job)
        usage = run.usage | {self.context.name: self.usage}
        session = progress.get("session")
        directory = progress.get("directory")
        return replace(job, run=replace(run, usage=usage, session_id=session, directory=directory))

    def output_files(self) -> list[str]:
        """Where standard output and error are being written."""
        streams = planning.output_streams(self.job, self.context)
        return [s["target"]["path"] if s["in_place"] else s["spool"] for s in streams] or [""]

    def stop(self, status: Exit | None = None, note: str = "", fault: Fault = "") -> None:
        """With a status, the run ends with that one and not its own."""
        self.stopped = True
        verdict = Progress() if status is None else Progress(status=int(status), note=note, fault=fault)
        self.supervisor_link.order(messages.StopOrder(do="stop", verdict=verdict))
        self.changed()

    def settle(self, *, awaits_end_hooks: bool) -> None:
        """While it awaits them, the server is not told of the delivery, and so the job stays in state E."""
        was_due, self._epilogue_due = self._epilogue_due, False
        self._settled, self._awaits_end_hooks = True, awaits_end_hooks
        self.changed()
        if was_due:
            self.tell()

    async def outlast_sisters(self) -> None:
        """Report the exit ahead of the epilogue hooks, so that the server stops the sisters first."""
        self._settled = self._awaits_end_hooks = self._epilogue_due = True
        self.changed()
        await self.until(lambda: self.sisters_have_stopped or self.forgotten)

    def note_sisters_stopped(self) -> None:
        self.sisters_have_stopped = True
        self.changed()

    def deliver(self, final: bool) -> None:
        self.note_sisters_stopped()  # a server of the previous release sends no `Epilogue`
        self.supervisor_link.order(messages.DeliverOrder(do="deliver", final=final))

    def forget(self) -> None:
        self.forgotten = True
        if not self.exited:
            self.dismiss_supervisor()
        self.changed()

    def dismiss_supervisor(self) -> None:
        """It kills what is left of the run, removes its files and record, and is free for another."""
        self.supervisor_link.order(messages.ForgetOrder(do="forget"))

    def send_signal(self, name: str) -> None:
        word = name.upper().removeprefix("SIG")
        number = int(word) if word.isdecimal() else getattr(signal, f"SIG{word}", 0)
        if 0 < number < signal.NSIG:
            self.supervisor_link.send(messages.SignalOrder(do="signal", number=int(number)))

    def write(self, streams: int, text: bytes) -> None:
        line = text.removesuffix(b"\n").decode("latin-1") + "\n"
        joined = self.job.join != "n" or self.job.interactive is not None
        # `streams` has the bit 1 for standard output, and 2 for standard error.
        wanted = [stream for stream in (0, 1) if streams & (1 << stream)]
        if joined:
            del wanted[1:]
        for stream in wanted:
            self.supervisor_link.send(messages.WriteOrder(do="write", stream=stream, data=line))

    def check_supervisor(self) -> None:
        """Starting and ending must not hang for ever, and nothing that hangs may lift the walltime."""
        silence = time.monotonic() - self.supervisor_link.last_heard
        if silence < _SILENT_SECONDS or not self.supervisor_link.is_held:
            return
        is_running = self.stage is StageOnNode.RUNNING and not (self.stopped or self.forgotten)
        if is_running and self._is_over_walltime_after(silence):
            self.stop(Exit.OVER_WALLTIME, "its supervisor was stuck")
        elif is_running or silence < _STUCK_SECONDS:
            return
        self.warn("the supervisor is stuck, probably on a file system; replacing it")
        self.supervisor_link.kill_supervisor()

    def _is_over_walltime_after(self, seconds: float) -> bool:
        limit = self.job.walltime
        if limit is None or not self.first or planning.run_of(self.job).suspended_by:
            return False
        return self.usage.walltime + seconds > limit

    def _log_phase(self, report: Report) -> None:
        journal = self.context.journal
        status = report.exit_status
        if report.phase == Phase.RUNNING:
            text = f"Started, pid = {report.session_id}" if self.first else "Joined"
            journal.write_about(self.id.job_id, text, time.time())
        elif report.phase == Phase.EXITED:
            text = "Ended" if status is None else f"Ended, exit status {status}"
            journal.write_about(self.id.job_id, text, time.time())
        if report.note and report.note != self._logged_note:
            self._logged_note = report.note
            self.warn(report.note)


def _sendable(text: str) -> str:
    """A path need not be UTF-8, and a message must be."""
    return text.encode(errors="replace").decode()


def _save_script(path: str, parts: list[bytes]) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())  # or after a power cut, half of it might be run
