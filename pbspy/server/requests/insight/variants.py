"""The changes that a job's owner could make, each made by the rule that qalter or qmove would run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from shlex import join
from typing import NamedTuple

import msgspec

from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import SET, Role
from pbspy.model.chunks import Chunk, format_select
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.resources import BUILT_IN, format_resource
from pbspy.model.site import Queue
from pbspy.model.values import Resources, Size, Value, amount, format_duration
from pbspy.server.core.access import Caller
from pbspy.server.core.jobs import admit, alter
from pbspy.server.core.jobs.demand import own_resources
from pbspy.server.core.state import State
from pbspy.server.pace import Pace

RUNGS = 24
MAX_CHUNK_KINDS = 4
MAX_QUEUES = 20
# Each variant is a whole job, to be worked out and sent to the scheduler. These are bytes of such messages.
LARGEST_JOB = 16 << 10
ALL_VARIANTS = 1 << 20
# A walltime is tried with this much more, so that it still fits when the user has typed the command.
GRACE = 60
_MINUTES = (1, 2, 3, 5, 10, 15, 20, 25, 30, 40, 45, 50, 55, 60, 75, 90, 105, 120, 150)
_HOURS = (3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 36, 48, 72, 96, 120, 168, 336, 720)
_WALLTIMES = sorted([60 * minutes for minutes in _MINUTES] + [3600 * hours for hours in _HOURS], reverse=True)
_HOW_IT_RUNS = ("mpiprocs", "ompthreads")


class Proposal(NamedTuple):
    loss: float  # how much of the request is given up, roughly from 0 to 1
    settings: dict[str, str]  # by `name` or `name.resource`


class Variant(NamedTuple):
    loss: float
    command: str
    job: Job


async def ladders(state: State, job: Job) -> tuple[list[list[Variant]], bool]:
    """Along each ladder, a variant asks for less than the one before. Also whether all were made."""
    if job.run:
        return [], True
    size = len(msgspec.msgpack.encode(job))
    if size > LARGEST_JOB:
        return [], False
    catalog = state.catalog
    pace = Pace()
    made: defaultdict[int, list[Variant]] = defaultdict(list)
    attempts = _attempts(state, job)
    for _ in range(ALL_VARIANTS // size):
        if state.catalog is not catalog or job.queue not in state.queues:
            break  # A manager has taken away what the job was made of.
        attempt = next(attempts, None)
        if attempt is None:
            return list(made.values()), True
        number, variant = attempt
        if variant:
            made[number].append(variant)
        await pace.keep()
    return list(made.values()), False


def _attempts(state: State, job: Job) -> Iterator[tuple[int, Variant | None]]:
    """Each with the number of its ladder. None stands for a change that would be refused."""
    numbers = count()
    if not job.in_routing_queue:
        for number, proposals in zip(numbers, _proposals(state, job), strict=False):
            for proposal in proposals:
                yield number, _altered(state, job, proposal)
    if job.index is None and not (job.array and job.array.started is not None):
        others = [q for q in state.queues.values() if q.started and not q.routes and q.name != job.queue]
        for queue in others[:MAX_QUEUES]:
            yield next(numbers), _moved(state, job, queue)


def _moved(state: State, job: Job, queue: Queue) -> Variant | None:
    if queue.name not in state.queues:
        return None
    try:
        moved = replace(admit.admit(state, job, queue), rank=state.last_rank + 1, version=job.version + 1)
    except PbsError:
        return None
    return Variant(0.4, join(["qmove", queue.name, job.id]), moved)


def _altered(state: State, job: Job, proposal: Proposal) -> Variant | None:
    loss, settings = proposal
    changes = [(*key.partition(".")[::2], value, SET) for key, value in settings.items()]
    try:
        changed = alter.changed(state, Caller(job.owner, job.owner_host, Role.USER), job, changes, ())
    except PbsError:
        return None
    times = [name for name in ("walltime", "min_walltime") if f"Resource_List.{name}" in settings]
    resources = changed.resources | {name: amount(changed.resources[name]) + GRACE for name in times}
    words = [word for key, value in settings.items() for word in _option(key, value)]
    tried = replace(changed, resources=resources, version=job.version + 1)
    return Variant(loss, join(["qalter", *words, job.id]), tried)


def _option(key: str, value: str) -> tuple[str, str]:
    name, _, resource = key.partition(".")
    if resource:
        return "-l", f"{resource}={value}"
    return ("-p", value) if name == "Priority" else ("-W", f"{name}={value}")


def _proposals(state: State, job: Job) -> Iterator[Iterable[Proposal]]:
    yield _shorter(job)
    if job.priority < 1023:
        yield [Proposal(0.05, {"Priority": "1023"})]
    if job.max_run_subjobs is not None:
        yield [Proposal(0.05, {"max_run_subjobs": str(job.max_run_subjobs + 1)})]
    if job.place.sharing.startswith("excl") or job.place.group or job.place.arrangement != "free":
        kept = job.place.arrangement
        yield [
            Proposal(loss, {"Resource_List.place": place}) for loss, place in ((0.3, kept), (0.35, "free"))
        ]
    yield from _job_wide(state, job)
    chunks = _as_written(state, job) if len(job.chunks) <= MAX_CHUNK_KINDS else ()
    for at, chunk in enumerate(chunks):
        for ladder in _lesser_chunks(chunk):
            yield [_select(job, loss, [*chunks[:at], other, *chunks[at + 1 :]]) for loss, other in ladder]
    if chunks:
        yield _everything_less(job, chunks, [])
        yield _everything_less(job, chunks, _shorter(job))


def _as_written(state: State, job: Job) -> Sequence[Chunk]:
    """Without the defaults that the server adds."""
    from pbspy.model.grammar import parse_select

    written = parse_select(str(job.resources["select"]), state.catalog)
    return [Chunk(full.count, own.resources) for full, own in zip(job.chunks, written, strict=True)]


def _select(job: Job, loss: float, chunks: Sequence[Chunk]) -> Proposal:
    settings = {"Resource_List.select": format_select(chunks)}
    if "place" in job.derived and job.place.arrangement == "scatter":  # as `-l nodes=` implies
        settings["Resource_List.place"] = str(job.resources["place"])
    return Proposal(loss, settings)


def _shorter(job: Job) -> list[Proposal]:
    name = "min_walltime" if "min_walltime" in job.resources else "walltime"
    key = f"Resource_List.{name}"
    if name not in job.resources:
        return [Proposal(0.25, {key: format_duration(seconds)}) for seconds in _WALLTIMES]
    asked = amount(job.resources[name])
    return [Proposal(1 - less / asked, {key: format_duration(less)}) for less in _WALLTIMES if less < asked]


def _smaller(value: Value) -> list[Value]:
    """Descending: even steps, and halvings for a request that is far too large."""
    if isinstance(value, Size):
        megabytes = (int(amount(each)) for each in _smaller(value.bytes >> 20))
        round_sizes = dict.fromkeys(mb >> 10 << 10 or mb for mb in megabytes)
        return [Size(mb << 20, "gb" if mb >= 1024 else "mb") for mb in round_sizes]
    whole = 0 if isinstance(value, bool) else int(amount(value))
    steps = {whole * step // RUNGS for step in range(RUNGS)} | {
        1 << power for power in range(min(20, whole.bit_length()))
    }
    return [*sorted((step for step in steps if 0 < step < amount(value)), reverse=True)]


def _lesser_chunks(chunk: Chunk) -> Iterator[list[tuple[float, Chunk]]]:
    yield [(1 - amount(n) / chunk.count, replace(chunk, count=int(amount(n)))) for n in _smaller(chunk.count)]
    for name, value in chunk.resources.items():
        if name not in _HOW_IT_RUNS:
            ladder = [
                (1 - amount(less) / amount(value), _with(chunk, {name: less})) for less in _smaller(value)
            ]
            rest = {other: kept for other, kept in chunk.resources.items() if other != name}
            dropped = (1.0 if amount(value) else 0.6), replace(chunk, resources=rest)
            yield ladder if name in ("ncpus", "mem") else [*ladder, dropped]


def _with(chunk: Chunk, less: Resources) -> Chunk:
    """Ranks and threads follow the cpus down."""
    resources = chunk.resources | less
    if "ncpus" in less:
        for name in _HOW_IT_RUNS:
            if amount(resources.get(name)) > amount(less["ncpus"]):
                resources[name] = less["ncpus"]
    return replace(chunk, resources=resources)


def _job_wide(state: State, job: Job) -> Iterator[list[Proposal]]:
    offered = state.server.resources_available | state.queues[job.queue].resources_available
    for name, value in own_resources(job).items():
        if name in BUILT_IN or state.catalog[name].in_chunk:
            continue
        key = f"Resource_List.{name}"
        if state.catalog[name].numeric:
            smaller = _smaller(value)
            yield [
                Proposal(1 - amount(less) / amount(value), {key: format_resource(name, less)})
                for less in smaller
            ]
        elif (available := offered.get(name)) is not None:
            choice = available[0] if isinstance(available, tuple) else available
            yield [Proposal(0.6, {key: format_resource(name, choice)})]


def _everything_less(job: Job, chunks: Sequence[Chunk], times: list[Proposal]) -> Iterator[Proposal]:
    """For a job that no single change helps."""
    for halvings in range(1, 11):
        less = [
            _with(
                replace(chunk, count=max(1, chunk.count >> halvings)),
                {
                    name: _halved(chunk.resources[name], halvings)
                    for name in chunk.resources.keys() & {"ncpus", "mem"}
                },
            )
            for chunk in chunks
        ]
        settings = _select(job, 0, less).settings
        loss = 1 + halvings
        if times:
            shorter = times[-1 - (len(times) >> halvings)]
            settings |= shorter.settings
            loss += 1
        yield Proposal(loss, settings)


def _halved(value: Value, times: int) -> Value:
    if isinstance(value, Size):
        return Size(max(1, value.bytes >> 20 >> times) << 20, "mb")
    return max(min(1, int(amount(value))), int(amount(value)) >> times)
