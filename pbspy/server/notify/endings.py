"""Telling those who wait that a job, or one run of it, is over."""

import asyncio
from typing import NamedTuple

from pbspy.ifl import protocol
from pbspy.model.job import Job
from pbspy.server.core.txn import Txn
from pbspy.server.names.users import Accounts
from pbspy.server.notify.callbacks import Callbacks
from pbspy.server.site import Site

REMEMBERED = 2000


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


class Recent:
    """With the history off, a short job can be gone before its qsub asks."""

    def __init__(self) -> None:
        self._by_owner: dict[str, dict[str, Outcome]] = {}
        self._added = 0

    def find(self, owner: str, job_id: str) -> Outcome | None:
        return self._by_owner.get(owner, {}).get(job_id)

    def add(self, job: Job) -> None:
        self._by_owner.setdefault(job.owner, {})[job.id] = Outcome.of(job)
        self._added += 1
        if self._added % REMEMBERED == 0:
            self._forget_some()

    def _forget_some(self) -> None:
        """Those who have the most lose their oldest, so nobody's jobs push out another's."""
        room = REMEMBERED
        owners = sorted(self._by_owner, key=lambda owner: len(self._by_owner[owner]))
        for done, owner in enumerate(owners):
            share = max(room // (len(owners) - done), 1)
            self._by_owner[owner] = dict(list(self._by_owner[owner].items())[-share:])
            room -= len(self._by_owner[owner])


class Endings:
    def __init__(self, site: Site, accounts: Accounts) -> None:
        self._waiting: dict[str, set[asyncio.Future[Job]]] = {}
        self._callbacks = Callbacks(site.spawn, accounts)
        self.recent = Recent()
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
                self.recent.add(job)
                if job.block:
                    exit_status, message = Outcome.of(job)
                    self._callbacks.add(job, protocol.block_notice(job.id, message, exit_status))
