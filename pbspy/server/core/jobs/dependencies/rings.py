"""Finding out whether new dependencies would close a ring, whose jobs would wait for ever.

One search follows what the job would wait for, and another what would wait for it. They take turns and the
first to end decides, so joining two webs of jobs costs as much as the smaller one.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.job import Job
from pbspy.server.core.jobs.dependencies import conditions
from pbspy.server.core.jobs.dependencies.targets import Targets
from pbspy.server.core.state import State

# A job or a subjob is one point of the web. An array is two: its id stands for its end, and its id
# behind this for what all of its subjobs wait for.
_START = "start of "


def search(state: State, job: Job, targets: Targets) -> Iterator[None]:
    """Raises if it finds a ring. It yields after each step, and the state may change then."""
    origins = []
    if targets.after and (state.waits.is_awaited(job) or job.index is not None):
        origins.append(_start_of(job.id))
    if targets.before:
        origins += [_start_of(job.id), job.id]
    for origin in dict.fromkeys(origins):
        web = _Web(state, job, targets)
        for _ in zip(_walk(origin, web.waiting_for), _walk(origin, web.awaited_by), strict=False):
            yield


def _walk(origin: str, neighbours: Callable[[str], Iterator[str]]) -> Iterator[None]:
    seen = set()
    ahead = [origin]
    while ahead:
        point = ahead.pop()
        for other in neighbours(point):
            if other == origin:
                hint = f"that would close a ring of dependencies, through {point.removeprefix(_START)}"
                raise PbsError(errors.BAD_DEPENDENCY, hint=hint)
            if other not in seen:
                seen.add(other)
                ahead.append(other)
            yield


class _Web:
    """The dependencies that there are, and the new ones. Each of the two ways is the other's mirror."""

    def __init__(self, state: State, job: Job, targets: Targets) -> None:
        self._state = state
        self._job_id = job.id
        self._start = _start_of(job.id)
        self._earlier = dict.fromkeys([each.target for each in targets.after])
        self._later = dict.fromkeys(map(_start_of, chain.from_iterable(targets.before.values())))

    def awaited_by(self, point: str) -> Iterator[str]:
        state = self._state
        job_id = point.removeprefix(_START)
        job = state.jobs.get(job_id)
        array_id = _array_of(job_id)
        if point == self._start:
            yield from self._earlier
        if point in self._later:
            yield self._job_id
        if point == array_id:
            yield _START + array_id
            yield from tuple(state.subjobs.get(job.number, ()) if job else ())
            yield from self._new_subjobs.get(array_id, ())
            yield from self._partners(array_id, "[]")
            return
        if job:
            for each in conditions.own(state, job):
                if each.kind != "on":
                    yield _START + each.target if each.kind == "aftercorr" else each.target
        if array_id and job_id != array_id:
            yield _START + array_id
            yield from self._partners(array_id, _brackets(job_id))

    def waiting_for(self, point: str) -> Iterator[str]:
        waits = self._state.waits
        job_id = point.removeprefix(_START)
        array_id = _array_of(job_id)
        if point in self._earlier:
            yield self._start
        if point == self._job_id:
            yield from self._later
        for kind, others in list(waits.waiting_for(point)):
            if kind != "aftercorr":
                yield from map(_start_of, tuple(others))
        if not array_id:
            return
        if point != array_id:
            yield array_id
        paired = tuple(waits.edges["aftercorr"].get(array_id, ()))
        if point == job_id:
            yield from (other.replace("[]", _brackets(job_id)) for other in paired)
        else:
            yield from map(_start_of, paired)
            yield from (each.target for each in tuple(waits.on_subjobs.get(job_id.partition("[")[0], ())))
            yield from self._new_subjobs.get(array_id, ())

    def _partners(self, array_id: str, brackets: str) -> Iterator[str]:
        array = self._state.jobs.get(array_id)
        if array and array_id in self._state.waits.partners:
            for each in conditions.own(self._state, array):
                # Any other condition is a step too, or a long list would be one that takes long.
                yield each.target.replace("[]", brackets) if each.kind == "aftercorr" else _START + array_id

    @cached_property
    def _new_subjobs(self) -> dict[str, list[str]]:
        """By array, those that the new dependencies name: no record or index may have them yet."""
        found: dict[str, list[str]] = {}
        for point in chain([self._job_id], self._earlier, self._later):
            if "[" in point and "[]" not in point:
                found.setdefault(_array_of(point), []).append(point)
        return found


def _start_of(job_id: str) -> str:
    return _START + job_id if "[]" in job_id else job_id


def _array_of(job_id: str) -> str:
    """Of an array or a subjob; nothing for any other job."""
    number, bracket, rest = job_id.partition("[")
    return f"{number}[]{rest.partition(']')[2]}" if bracket else ""


def _brackets(job_id: str) -> str:
    return job_id[job_id.index("[") : job_id.index("]") + 1]
