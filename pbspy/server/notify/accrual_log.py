"""A line in the server's log whenever a job's `accrue_type` changes, for a site that asks for them."""

from pbspy.link.daemon import DailyLog
from pbspy.model.job import Job
from pbspy.model.values import format_duration
from pbspy.server.core.jobs.accrual import accrue_type
from pbspy.server.core.txn import Txn

_ACCRUAL = 0x400  # the bit of `log_events`


class AccrualLog:
    def __init__(self, log: DailyLog) -> None:
        self._log = log
        self._since: dict[str, int] = {}  # each job's last change

    def follow(self, txn: Txn) -> None:
        state = txn.state
        if not (state.server.eligible_time_enable and state.server.log_events & _ACCRUAL):
            self._since.clear()
            return
        lines = []
        for (kind, job_id), old in txn.before.items():
            if kind != "job":
                continue
            new = state.jobs.get(job_id)
            if new is None:
                self._since.pop(job_id, None)
            elif old is None:
                self._since[job_id] = txn.now
            elif accrue_type(old) != accrue_type(new):
                lines.append((job_id, self._line(old, new, txn.now)))
                self._since[job_id] = txn.now
        if lines:
            self._log.write(_ACCRUAL, "Job", lines, txn.clock)

    def _line(self, old: Job, new: Job, now: int) -> str:
        # Of a change before the log was switched on, the record has only an approximate time.
        since = self._since.get(old.id) or old.accruing_since or old.modified
        return (
            f"Accrue type has changed to {accrue_type(new).name.lower()}, "
            f"previous accrue type was {accrue_type(old).name.lower()} for {max(0, now - since)} secs, "
            f"total eligible_time={format_duration(new.eligible_time(now))}"
        )
