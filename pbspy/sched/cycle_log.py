"""What a cycle leaves in `sched_logs`, in the words that `tracejob` users and site scripts know from PBS."""

import time
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from pbspy.link.daemon import DailyLog
from pbspy.model.decisions import Decision, Estimate, Preempt, StartJob
from pbspy.model.reservation import Confirm
from pbspy.model.values import amount, format_duration

# The bits of `log_events` that ask for these lines.
_SCHEDULING, _DETAIL, _RESERVATIONS = 0x40, 0x80, 0x200
_METHODS = {"suspend": "suspension", "requeue": "requeuing", "delete": "deletion"}


class _LogLine(NamedTuple):
    event: int
    kind: str
    subject: str
    text: str


def note_start(log: DailyLog) -> None:
    log.write(_DETAIL, "Req", [("", "Starting Scheduling Cycle")], time.time())


def note_end(log: DailyLog) -> None:
    log.write(_DETAIL, "Req", [("", "Leaving Scheduling Cycle")], time.time())


def note_reconfiguring(log: DailyLog) -> None:
    log.write(_SCHEDULING, "Sched", [("reconfigure", "Scheduler is reconfiguring")], time.time())


def note_decisions(log: DailyLog, decisions: Iterable[Decision]) -> None:
    """Lines of one kind go out in one write."""
    if not log.events & (_SCHEDULING | _DETAIL | _RESERVATIONS):
        return
    lines = [line for decision in decisions for line in _lines_for(decision)]
    for (event, kind), alike in groupby(lines, attrgetter("event", "kind")):
        log.write(event, kind, [(line.subject, line.text) for line in alike], time.time())


def _lines_for(decision: Decision) -> list[_LogLine]:
    if isinstance(decision, StartJob):
        texts = ["Job run"]
        if decision.walltime is not None:
            texts.insert(0, f"Job will run for duration={format_duration(decision.walltime)}")
        return [_LogLine(_SCHEDULING, "Job", decision.job_id, text) for text in texts]
    if isinstance(decision, Preempt):
        return [_LogLine(_SCHEDULING, "Job", decision.job_id, f"Job preempted by {_METHODS[decision.how]}")]
    if isinstance(decision, Estimate) and "start_time" in decision.values:
        start = time.ctime(amount(decision.values["start_time"]))
        return [_LogLine(_DETAIL, "Job", decision.job_id, f"Job is a top job and will run at {start}")]
    if isinstance(decision, Confirm):
        text = (
            "Reservation Confirmed" if decision.schedule else f"PBS Failed to confirm resv: {decision.reason}"
        )
        return [_LogLine(_RESERVATIONS, "Resv", decision.reservation_id, text)]
    return []
