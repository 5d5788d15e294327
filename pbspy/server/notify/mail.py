"""Mail about jobs, through the server's `mailer` program. It is best effort."""

import logging
import os

from pbspy.model.job import Job
from pbspy.model.resources import format_resource
from pbspy.server.core.txn import JobNews, Txn
from pbspy.server.notify.mailer import Letter, Mailer, OutgoingMail
from pbspy.server.site import Site

__all__ = ["Letter", "Mail"]

log = logging.getLogger(__name__)


class Mail:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._mailer = Mailer()
        self._missing = ""
        site.on_durable.append(self._on_events)

    def send(self, letter: Letter) -> None:
        server = self._site.state.server
        if server.mail_from.lower() == "never":
            return
        if not os.access(server.mailer, os.X_OK):
            if self._missing != server.mailer:
                log.warning("no mail is sent: the mailer %s cannot be run", server.mailer)
            self._missing = server.mailer
            return
        self._mailer.post(OutgoingMail(server.mailer, server.mail_from, letter))

    def _on_events(self, txn: Txn) -> None:
        for event in txn.events:
            try:
                self._write_about(event)
            except Exception as error:
                self._site.faults.about_task("writing mail", error)

    def _write_about(self, event: JobNews) -> None:
        job = event.job
        if (job.index is None or "j" in job.mail_points) and (news := _news(event)):
            lines = (f"PBS Job Id: {job.id}", f"Job Name:   {job.name}", *news)
            self.send(Letter(job.owner, job.mail_users or (_address(job),), f"PBS JOB {job.id}", lines))


def _address(job: Job) -> str:
    return job.owner if job.owner_host == job.server else f"{job.owner}@{job.owner_host}"


def _news(event: JobNews) -> list[str]:
    """What the job's mail points want said of this event, if anything."""
    job = event.job
    points = event.job.mail_points
    if event.what == "started":
        return ["Begun execution"] if "b" in points else []
    if event.what != "ended":
        return []
    by_another = job.deleted_by and job.deleted_by.partition("@")[0] != job.owner
    by_pbs = not job.deleted_by and (job.exit_status is None or job.exit_status < 0)
    lines = []
    if "a" in points and (by_another or by_pbs or job.stageout_status == 0):
        heading = f"Job deleted at request of {job.deleted_by}" if by_another else "Aborted by PBS Server"
        lines += [heading if by_another or by_pbs else "Post job file processing error", job.comment or ""]
    if "e" in points and job.exit_status is not None:
        used = job.run.resources_used() if job.run else {}
        lines += ["Execution terminated", f"Exit_status={job.exit_status}"]
        lines += [f"resources_used.{name}={format_resource(name, value)}" for name, value in used.items()]
    return lines
