"""One run on this MOM: what the server orders, what its supervisor does, and what is reported."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from pbspy.model.job import Job
from pbspy.model.orders import Report, Start
from pbspy.model.record import Record, replace
from pbspy.model.run import Exit, Phase, Usage
from pbspy.mom import planning
from pbspy.mom.planning import Allotment, Setting
from pbspy.mom.supervisor import record
from pbspy.mom.supervisor.plan import Plan, Progress
from pbspy.mom.supervisors import Supervisors
from pbspy.mom.tether import Tether

log = logging.getLogger(__name__)

# A supervisor speaks every few seconds unless a file system holds it.
_STUCK_SECONDS = 120


class Stored(Record, frozen=True):
    """The MOM's own keys in a run's record."""

    order: Start
    allotment: Allotment
    job: Job | None = None  # as last amended
    gpus: tuple[str, ...] | None = None
    hook_usage: Usage = Usage()
    hooked: tuple[str, ...] = ()  # the events that happen once, and have


class NodeRun:
    def __init__(
        self,
        facts: dict[str, Any],
        stored: Stored,
        setting: Setting,
        supervisors: Supervisors,
        tell: Callable[[Report], object],
    ) -> None:
        self.stored, self.setting = stored, setting
        self.id = stored.order.job.run_id
        self.first = planning.run_of(stored.order.job).first_mom == setting.name
        self.tether = Tether(supervisors, facts, self.changed)
        self.plan: Plan | None = None
        self.stopped = self.forgotten = False
        # The processes are gone, and what must happen before the server hears of it has.
        self.settled = False
        self.gone = asyncio.Event()
        self._tell = tell
        self._path = setting.home.record_of(self.id)
        self._told, self._logged_note = Phase.ORDERED, ""
        self._change = asyncio.Event()

    @property
    def job(self) -> Job:
        return self.stored.job or self.stored.order.job

    @property
    def progress(self) -> Progress:
        return self.tether.progress

    @property
    def usage(self) -> Usage:
        measured = Usage(**self.progress["used"]) if "used" in self.progress else Usage()
        return measured.merged_with(self.stored.hook_usage)

    @property
    def exited(self) -> bool:
        return "exited" in self.progress or self.tether.released

    @property
    def phase(self) -> Phase:
        if self.settled:
            return Phase.DELIVERED if "delivered" in self.progress else Phase.EXITED
        return Phase.RUNNING if "launched" in self.progress else Phase.PREPARING

    def warn(self, text: str) -> None:
        log.warning("%s", text, extra={"job": self.id.job_id})

    def create_record(self) -> None:
        record.create(self._path, msgspec.json.encode(self.stored))

    async def refuse(self, status: Exit, note: str) -> None:
        """End a run that cannot even be given a supervisor, and return once it is forgotten."""
        self.tether.progress = Progress(status=int(status), exited=True, note=note)
        self.tether.released = True
        self.settle()
        await self.until(lambda: self.forgotten)
        with suppress(OSError):
            os.unlink(self._path)

    def store(self, **changes: Any) -> None:
        self.stored = replace(self.stored, **changes)
        with suppress(OSError):
            record.append_line(self._path, msgspec.json.encode(changes))

    def report(self) -> Report:
        progress, phase = self.progress, self.phase
        return Report(
            self.id,
            phase,
            self.usage,
            session_id=progress.get("session"),
            directory=progress.get("directory"),
            exit_status=progress.get("status") if phase >= Phase.EXITED else None,
            stagein_failed=progress.get("stagein_failed", False),
            copied=progress.get("copied", True),
            output_written=progress.get("written", False),
            note=progress.get("note", "").encode(errors="replace").decode(),
        )

    def changed(self) -> None:
        self._change.set()
        if self.phase > max(self._told, Phase.PREPARING):
            self.tell()

    def tell(self) -> None:
        if self.forgotten:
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
            await self.tether.obituary(task)
        return self.tether.statuses.get(task)

    def make_plan(self, gated: bool) -> Plan:
        order = replace(self.stored.order, job=self.job)
        self.plan = planning.make_plan(order, self.stored.allotment, self.setting, gated)
        if self.stored.gpus is not None:
            self.plan["environment"]["CUDA_VISIBLE_DEVICES"] = ",".join(self.stored.gpus)
        return self.plan

    def send_terms(self) -> None:
        if self.plan:
            self.plan["terms"] = planning.make_terms(self.job, self.setting)
            self.tether.send("amend", terms=self.plan["terms"])

    def as_it_stands(self) -> Job:
        """The job for a hook to see, with what only this node knows yet."""
        job, progress = self.job, self.progress
        run = planning.run_of(job)
        usage = run.usage | {self.setting.name: self.usage}
        session, directory = progress.get("session"), progress.get("directory")
        return replace(job, run=replace(run, usage=usage, session_id=session, directory=directory))

    def output_files(self) -> list[str]:
        """Where standard output and error are being written."""
        streams = planning.make_terms(self.job, self.setting)["files"]["streams"]
        return [s["target"]["path"] if s["in_place"] else s["spool"] for s in streams] or [""]

    def stop(self, status: Exit | None = None, note: str = "") -> None:
        """With a status, the run ends with that one and not its own."""
        self.stopped = True
        self.tether.order("stop", verdict=Progress(status=int(status), note=note) if status else Progress())
        self.changed()

    def settle(self) -> None:
        self.settled = True
        self.changed()

    def deliver(self, final: bool) -> None:
        if self.tether.released:
            self.progress["delivered"] = True
        self.tether.order("deliver", final=final)
        self.changed()

    def forget(self) -> None:
        self.forgotten = True
        if not self.exited:
            self.tether.order("forget")
        self.changed()

    def send_signal(self, name: str) -> None:
        word = name.upper().removeprefix("SIG")
        number = int(word) if word.isdecimal() else getattr(signal, f"SIG{word}", 0)
        if 0 < number < signal.NSIG:
            self.tether.send("signal", number=int(number))

    def write(self, streams: int, text: bytes) -> None:
        line = text.removesuffix(b"\n").decode("latin-1") + "\n"
        joined = self.job.join != "n" or self.job.interactive is not None
        for stream in [n for n in (0, 1) if streams >> n & 1][: 1 if joined else 2]:
            self.tether.send("write", stream=stream, data=line)

    def check_supervisor(self) -> None:
        """A job's own time is not limited here, but starting and ending must not hang for ever."""
        waiting = (
            "launched" not in self.progress or "exited" in self.progress or self.stopped or self.forgotten
        )
        if waiting and time.monotonic() - self.tether.last_heard > _STUCK_SECONDS:
            self.warn("the supervisor is stuck, probably on a file system; replacing it")
            self.tether.kill_supervisor()

    def _log_phase(self, report: Report) -> None:
        journal, status = self.setting.journal, report.exit_status
        if report.phase == Phase.RUNNING:
            text = f"Started, pid = {report.session_id}" if self.first else "Joined"
            journal.write_about(self.id.job_id, text, time.time())
        elif report.phase == Phase.EXITED:
            text = "Ended" if status is None else f"Ended, exit status {status}"
            journal.write_about(self.id.job_id, text, time.time())
        if report.note and report.note != self._logged_note:
            self._logged_note = report.note
            self.warn(report.note)
