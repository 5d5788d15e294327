"""The lines that every job gets in the server's log, where `tracejob` finds them."""

from pbspy.link.daemon import DailyLog
from pbspy.server.core.txn import JobNews, Txn


def write_events(log: DailyLog, txn: Txn) -> None:
    log.events = txn.state.server.log_events
    if lines := [(event.job.id, text) for event in txn.events if (text := _line(event))]:
        log.write_about_each(lines, txn.clock)


def _line(event: JobNews) -> str:
    what, job = event
    if what == "queued":
        return f"Job Queued at request of {job.owner}@{job.owner_host}, queue = {job.queue}"
    if what == "ended":
        return f"Job ended: Exit_status={job.exit_status}; {job.comment or f'deleted by {job.deleted_by}'}"
    return job.comment or "Job requeued" if what in ("started", "requeued") else ""
