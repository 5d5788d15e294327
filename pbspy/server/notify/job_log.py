"""The lines that every job gets in the server's log, where `tracejob` finds them."""

from pbspy.link.daemon import DailyLog
from pbspy.model.job import Job
from pbspy.model.resources import by_name
from pbspy.server.core.jobs.accounting import resource_fields
from pbspy.server.core.txn import JobNews, Txn


def write_events(log: DailyLog, txn: Txn) -> None:
    log.events = txn.state.server.log_events
    if lines := [(event.job.id, text) for event in txn.events if (text := _line(event))]:
        log.write_about_each(lines, txn.clock)


def _line(event: JobNews) -> str:
    what, job = event
    if what == "queued":
        owner = f"{job.owner}@{job.owner_host}"
        return (
            f"Job Queued at request of {owner}, owner = {owner}, job name = {job.name}, queue = {job.queue}"
        )
    if what == "ended":
        return _ending(job)
    return job.comment or "Job requeued" if what in ("started", "requeued") else ""


def _ending(job: Job) -> str:
    """Sites' scripts look for the line that starts with the exit status."""
    cause = f"Job ended: {job.comment or f'deleted by {job.deleted_by}'}"
    if job.exit_status is None:
        return cause
    used = resource_fields("resources_used", by_name(job.run.resources_used())) if job.run else []
    return " ".join([f"Exit_status={job.exit_status}", *used]) + f"\n{cause}"
