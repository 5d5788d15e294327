"""What a cycle leaves in `sched_logs`, in the words that `tracejob` users and site scripts know from PBS."""

import time
from collections.abc import Iterable

from pbspy.link.daemon import DailyLog, LogLine
from pbspy.model.decisions import Answer, Decision, Estimate, Preempt, StartJob
from pbspy.model.reservation import Confirm
from pbspy.model.values import amount, format_duration
from pbspy.sched.cycle.cycle import wait_reason
from pbspy.sched.mirror.backlog import Shape

# The bits of `log_events` that ask for these lines.
_SCHEDULING, _DETAIL, _EVERY_CYCLE, _RESERVATIONS = 0x40, 0x80, 0x100, 0x200
_METHODS = {"suspend": "suspension", "requeue": "requeuing", "delete": "deletion"}


class CycleLog:
    """Lines gather until `flush`, so that a batch of decisions costs one write."""

    def __init__(self, log: DailyLog) -> None:
        self._log = log
        self._lines: list[LogLine] = []
        self._considered = ""  # the job whose turn it is, if that has been logged

    def flush(self) -> None:
        if self._lines:
            self._log.write_lines(self._lines, time.time())
            self._lines.clear()

    def note_reconfiguring(self) -> None:
        self._lines.append((_SCHEDULING, "Sched", "reconfigure", "Scheduler is reconfiguring"))
        self.flush()

    def note_start(self) -> None:
        self._considered = ""
        self._lines.append((_DETAIL, "Req", "", "Starting Scheduling Cycle"))
        self.flush()

    def note_turn(self, shape: Shape) -> None:
        """Only a job's first, unless the site asks for all: a job may wait through a million cycles."""
        job = shape.job
        if (job.id in shape.untold and job.state != "S") or self._log.events & _EVERY_CYCLE:
            self._consider(job.id)

    def note_decision(self, decision: Decision) -> None:
        if isinstance(decision, StartJob):
            self._note_run(decision)
        elif isinstance(decision, Answer) and decision.start:
            self._note_run(decision.start)
        elif isinstance(decision, Preempt):
            text = f"Job preempted by {_METHODS[decision.how]}"
            self._lines.append((_SCHEDULING, "Job", decision.job_id, text))
        elif isinstance(decision, Estimate) and "start_time" in decision.values:
            text = f"Job is a top job and will run at {time.ctime(amount(decision.values['start_time']))}"
            self._lines.append((_DETAIL, "Job", decision.job_id, text))
        elif isinstance(decision, Confirm):
            failure = f"PBS Failed to confirm resv: {decision.reason}"
            text = "Reservation Confirmed" if decision.schedule else failure
            self._lines.append((_RESERVATIONS, "Resv", decision.reservation_id, text))

    def note_end(self, waiting: Iterable[Shape]) -> None:
        if self._log.events & _EVERY_CYCLE:
            for shape in waiting:
                if shape.verdict:
                    text = wait_reason(shape.verdict).text
                    self._lines.append((_EVERY_CYCLE, "Job", shape.jobs[0].id, text))
        self._lines.append((_DETAIL, "Req", "", "Leaving Scheduling Cycle"))

    def _consider(self, job_id: str) -> None:
        self._considered = job_id
        self._lines.append((_DETAIL, "Job", job_id, "Considering job to run"))

    def _note_run(self, start: StartJob) -> None:
        if start.job_id != self._considered:
            self._consider(start.job_id)
        if start.walltime is not None:
            text = f"Job will run for duration={format_duration(start.walltime)}"
            self._lines.append((_SCHEDULING, "Job", start.job_id, text))
        self._lines.append((_SCHEDULING, "Job", start.job_id, "Job run"))
