"""Telling those who wait that a job, or one run of it, is over."""

import asyncio
import logging
from contextlib import suppress
from typing import NamedTuple

from pbspy.ifl import protocol
from pbspy.model.job import Job
from pbspy.server.core.txn import Txn
from pbspy.server.site import Site

REMEMBERED = 2000
CALLBACK_ATTEMPTS = 12

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """As a blocking qsub wants it: with a message, the status does not count."""

    exit_status: int
    message: str

    @staticmethod
    def of(job: Job) -> "Outcome":
        if job.deleted_by:
            return Outcome(job.exit_status or 0, f"Job to be deleted at request of {job.deleted_by}")
        if job.exit_status is None:
            return Outcome(0, job.comment or "Job did not run")
        return Outcome(job.exit_status, "")


class Endings:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._waiting: dict[str, set[asyncio.Future[Job]]] = {}
        # With the history off, a short job can be gone before its qsub asks.
        self.recent: dict[str, Outcome] = {}
        site.on_durable.append(self._announce)

    async def next_stop(self, *job_ids: str) -> Job:
        """The first of those jobs to finish, be requeued or, for an array, lose pending subjobs."""
        future = asyncio.Future[Job]()
        for job_id in job_ids:
            self._waiting.setdefault(job_id, set()).add(future)
        try:
            return await future
        finally:
            for job_id in set(job_ids):
                self._waiting[job_id].discard(future)
                if not self._waiting[job_id]:
                    del self._waiting[job_id]

    def _announce(self, txn: Txn) -> None:
        # Backwards, so that a waiter gets the job as the transaction left it.
        for what, job in reversed(txn.events):
            if what not in ("ended", "requeued", "skipped"):
                continue
            for future in self._waiting.get(job.id, ()):
                if not future.done():
                    future.set_result(job)
            if what == "ended" and job.block is not None:
                self.recent[job.id] = Outcome.of(job)
                if len(self.recent) > REMEMBERED:
                    del self.recent[next(iter(self.recent))]
                if job.block:
                    self._site.spawn(self._call_back(job))

    async def _call_back(self, job: Job) -> None:
        """The stock `qsub -W block=true` listens on a port."""
        host = "127.0.0.1" if job.owner_host == job.server else job.owner_host
        exit_status, message = Outcome.of(job)
        for _ in range(CALLBACK_ATTEMPTS):
            with suppress(OSError):
                _, writer = await asyncio.wait_for(asyncio.open_connection(host, job.block), 5)
                writer.write(protocol.block_notice(job.id, message, exit_status))
                writer.close()
                await writer.wait_closed()
                return
            await asyncio.sleep(5)
        log.info("could not reach its qsub on %s", host, extra={"job": job.id})
