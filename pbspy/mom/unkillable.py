"""Processes that outlive SIGKILL, as when a driver or a file system holds them. They keep the node offline.

Their job ends, for they will run none of its code again. The list is kept in a file, since they may outlast
this MOM too.
"""

import logging
from contextlib import suppress

import msgspec

from pbspy.model.record import Record
from pbspy.mom.home import MomHome
from pbspy.mom.supervisor import processes
from pbspy.mom.supervisor.plan import Survivor

log = logging.getLogger(__name__)

_NAMED_AT_MOST = 3


class _Saved(Record, frozen=True):
    boot: str
    by_job: dict[str, list[Survivor]]


class Unkillable:
    def __init__(self, home: MomHome) -> None:
        self._file = home.private / "unkillable.json"
        self._by_job: dict[str, list[Survivor]] = {}
        with suppress(OSError, msgspec.DecodeError):
            saved = msgspec.json.decode(self._file.read_bytes(), type=_Saved)
            if saved.boot == processes.boot_id():
                self._by_job = saved.by_job
        self.review()

    @property
    def reason(self) -> str:
        """Empty if there are none."""
        if not self._by_job:
            return ""
        job_id, left = next(iter(self._by_job.items()))
        named = ", ".join(f"{pid} ({name})" for pid, _, name in left[:_NAMED_AT_MOST])
        more = sum(map(len, self._by_job.values())) - len(left[:_NAMED_AT_MOST])
        return f"processes of job {job_id} will not die: {named}" + (f" and {more} more" if more else "")

    def add(self, job_id: str, left: list[Survivor]) -> bool:
        """Returns whether anything has changed, as `review` does."""
        both = dict.fromkeys(
            (pid, started, name) for pid, started, name in [*self._by_job.get(job_id, []), *left]
        )
        return self._keep_living(self._by_job | {job_id: list(both)})

    def review(self) -> bool:
        return self._keep_living(self._by_job)

    def _keep_living(self, by_job: dict[str, list[Survivor]]) -> bool:
        living = {
            job_id: still
            for job_id, left in by_job.items()
            if (still := [each for each in left if processes.is_alive(each[0], each[1])])
        }
        if living == self._by_job:
            return False
        self._by_job = living
        log.warning("%s", self.reason or "the processes that would not die are gone")
        with suppress(OSError):
            draft = self._file.with_suffix(".new")
            draft.write_bytes(msgspec.json.encode(_Saved(processes.boot_id(), living)))
            draft.replace(self._file)
        return True
