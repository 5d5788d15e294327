"""What the scheduler has yet to be told, and the messages that tell it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from pbspy.link.encoding import UNENCODABLE, encode_nearest
from pbspy.model.decisions import Changes, Question
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.record import Record, replace
from pbspy.model.reservation import Reservation
from pbspy.model.reservation_attributes import without_secrets
from pbspy.server.core.indexes.placements import without_original
from pbspy.server.core.runs.capabilities import lacks_of, needs_of
from pbspy.server.core.runs.setbacks import barred_users
from pbspy.server.core.state import Ids, State
from pbspy.server.core.txn import Txn

PORTION_BYTES = 256 << 10
_KINDS = ("server", "scheduler", "resource", "queue", "mom", "node", "reservation", "job")

_encode = msgspec.msgpack.Encoder().encode


class Untold:
    """For one connection. It holds each record at most once."""

    def __init__(self) -> None:
        self.changed: defaultdict[str, Ids] = defaultdict(dict)  # by kind
        self.every_job = False  # in place of all their ids, which take long to gather and to look up
        self.sampled: Ids = {}
        self.ended: list[Job] = []
        self.unstarted: dict[str, Job] = {}  # subjobs that were shown as started, and have no record
        self.questions: dict[int, Question] = {}
        self.refused: dict[str, str] = {}

    def add_everything(self, state: State) -> None:
        for kind in _KINDS:
            self.changed[kind] = {} if kind == "job" else dict.fromkeys(state.tables[kind])
        self.every_job = True
        # These two are sent even if nothing was ever set.
        self.changed["scheduler"][""] = self.changed["resource"][""] = None

    def add(self, txn: Txn) -> None:
        for place in txn.before:
            kind, key = place
            if kind == "quarantine" and key.startswith("reservation "):
                self.changed["reservation"][key.removeprefix("reservation ")] = None
            elif kind in _KINDS and place in txn.urgent:
                self.changed[kind][key] = None
            elif kind == "job":
                self.sampled[key] = None
        self.ended += map(bare, txn.finished)

    def add_job(self, job_id: str) -> None:
        """A subjob goes with its array."""
        self.changed["job"][job_id] = self.changed["job"][_whole_id(job_id)] = None

    def has_job(self, job_id: str) -> bool:
        jobs = self.changed.get("job", ())
        return self.every_job or job_id in jobs or _whole_id(job_id) in jobs


class Bulletin:
    """One answer to the scheduler. It takes the records as they are now, and encodes them later.

    `proposed` has the jobs and arrays that are to be shown otherwise than they are.
    """

    def __init__(self, state: State, untold: Untold, proposed: Mapping[str, Job]) -> None:
        keys = untold.changed
        self._untold = untold
        self._proposed = proposed
        told = state.jobs if untold.every_job else keys["job"]
        self._jobs = list(state.jobs.values() if untold.every_job else map(state.jobs.get, told))
        self._sampled = [state.jobs.get(key) for key in untold.sampled if key not in told]
        self._nodes = list(map(state.nodes.get, keys["node"]))
        # The scheduler forgets a finished job, and finds the subjob's index in its array again.
        self._unstarted = [
            job for key, job in untold.unstarted.items() if key not in proposed and key not in state.jobs
        ]
        reservations = {key: _to_show(state, key) for key in keys["reservation"]}
        self._reservations = list(filter(None, reservations.values()))
        self._rest = Changes(
            server=state.server if keys["server"] else None,
            scheduler=state.scheduler if keys["scheduler"] else None,
            resources=tuple(state.resources.values()) if keys["resource"] else None,
            queues=tuple(state.queues[key] for key in keys["queue"] if key in state.queues),
            gone_queues=tuple(key for key in keys["queue"] if key not in state.queues),
            gone_nodes=tuple(key for key in keys["node"] if key not in state.nodes),
            gone_reservations=tuple(key for key, shown in reservations.items() if shown is None),
            questions=tuple(untold.questions.values()),
            refused=untold.refused,
            barred={mom: barred_users(state.moms.get(mom)) for mom in keys["mom"]},
            lacking={mom: lacks_of(state.moms.get(mom)) for mom in keys["mom"]},
        )

    def messages(self, *, in_portions: bool) -> Iterator[Changes]:
        lists: defaultdict[str, Any] = defaultdict(list)
        size = 0
        for field, record in self._records():
            try:
                encoded = _encode(record)
            except UNENCODABLE:
                encoded = encode_nearest(record)
            lists[field].append(msgspec.Raw(encoded))
            size += len(encoded)
            if in_portions and size > PORTION_BYTES:
                yield Changes(**lists, more=True)
                lists = defaultdict(list)
                size = 0
        yield replace(self._rest, **lists)

    def _records(self) -> Iterator[tuple[str, Record]]:
        """Each with the field of `Changes` that it goes in."""
        for node in filter(None, self._nodes):
            yield "nodes", node
        for reservation in self._reservations:
            yield "reservations", without_secrets(reservation)
        for job in filter(None, self._jobs):
            if job.id not in self._proposed:
                yield "jobs", bare(job)
        for job in self._proposed.values():
            yield "jobs", bare(job)
        for job in self._unstarted:
            yield "jobs", replace(bare(job), state="X", run=None)
        for job in self._untold.ended:
            yield "ended_jobs", job
        for job in filter(None, self._sampled):
            if job.run:
                yield "usage_changed", bare(job)


def bare(job: Job) -> Job:
    job = without_original(job)
    return replace(JOB_ATTRIBUTES.without_secrets(job), output_path="", error_path="", needs=needs_of(job))


def _whole_id(job_id: str) -> str:
    number, _, rest = job_id.partition("[")
    return f"{number}[]{rest.partition(']')[2]}" if rest else job_id


def _to_show(state: State, reservation_id: str) -> Reservation | None:
    """One that is set aside keeps its nodes, but leaves the scheduler nothing to decide."""
    reservation = state.reservations.get(reservation_id)
    if reservation is None or not state.quarantine_of("reservation", reservation_id):
        return reservation
    return replace(reservation, alteration=None, retry_at=None) if reservation.booked else None
