"""The jobs and reservations behind a cycle's verdict, and a job's place in the line."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from pbspy.model.inquiry import Obstacle
from pbspy.model.job import Job
from pbspy.sched.api import Refusal
from pbspy.sched.capacity.free_amounts import SLOTS, Take, at_least
from pbspy.sched.capacity.timeline import Claim
from pbspy.sched.core import Core
from pbspy.sched.cycle.candidate import Candidate
from pbspy.sched.cycle.cycle import OUT_OF_ORDER
from pbspy.sched.fit import shortage
from pbspy.sched.mirror.backlog import Shape
from pbspy.sched.questions import candidate_of
from pbspy.sched.why.forecast import HORIZON

MAX_OBSTACLES = 20


def _sort_key(core: Core) -> Callable[[Shape, int], Any]:
    """The key that a shape has when that many of its jobs have had their turn."""
    keys = sorted(core.view.policies.joined("sort_keys", core.view), key=lambda each: each.stage)

    def key(shape: Shape, passed: int) -> Any:
        shape.seek(passed)
        return [each.key(shape) for each in keys], shape.group, passed

    return key


def place_in_line(core: Core, job: Job) -> tuple[int | None, int]:
    """And how many jobs could start. An array counts as one."""
    backlog = core.mirror.known_jobs.backlog
    key = _sort_key(core)
    own = backlog.jobs[job.id][1]
    try:
        mine = key(own, [each.id for each in own.jobs].index(job.id))
        ahead = [bisect_left(range(len(s.jobs)), mine, key=partial(key, s)) for s in backlog.shapes.values()]
    except Exception:  # A policy's sort key is faulty, which cycles report.
        return None, len(backlog.jobs)
    return sum(ahead) + 1, len(backlog.jobs)


def in_the_way(core: Core, job: Job, verdict: Refusal, last_to_end: Sequence[str]) -> tuple[Obstacle, ...]:
    mirror = core.mirror
    candidate = candidate_of(job, core.view)
    if candidate.hopeless() or verdict.never or candidate.closure(mirror.now, candidate.length_for_closures):
        return ()
    if verdict == OUT_OF_ORDER:
        return _first_in_line(core, job.queue)
    misfit = core.mirror.known_jobs.backlog.jobs[job.id][1].request.misfit
    claims = _competing(candidate, mirror.now, verdict) if misfit and misfit[1] == verdict else []
    # What a limit counts is up to its policy, but the forecast shows whose end lifts it.
    claims = claims or [mirror.holdings[each].claim for each in last_to_end if each in mirror.holdings]
    first = {claim.owner: claim for claim in sorted(claims, key=lambda claim: claim.start, reverse=True)}
    chosen = sorted(first.values(), key=lambda claim: (claim.start, claim.end, claim.owner))
    return tuple(_describe(core, claim) for claim in chosen[:MAX_OBSTACLES])


def _first_in_line(core: Core, queue: str) -> tuple[Obstacle, ...]:
    shapes = core.mirror.known_jobs.backlog.shapes.values()
    stuck = [shape for shape in shapes if shape.request.misfit and shape.verdict is shape.request.misfit[1]]
    stuck = [shape for shape in stuck if shape.job.queue == queue] or stuck
    first = min(stuck, key=partial(_first_key, _sort_key(core)), default=None)
    return (Obstacle("earlier job", first.jobs[0].id),) if first else ()


def _first_key(key: Callable[[Shape, int], Any], shape: Shape) -> Any:
    return key(shape, 0)


def _competing(candidate: Candidate, now: int, verdict: Refusal) -> list[Claim]:
    timeline = candidate.calendar.planned
    claims = timeline.claims_during(now, now + candidate.length.limit)
    if verdict.reason == shortage.CONFLICT:
        fit = candidate.place(timeline.present)
        return _sharing(
            candidate, [claim for claim in claims if claim.start > now], fit.takes() if fit else ()
        )
    present = [claim for claim in claims if claim.start <= now]
    if short := [pool for pool in candidate.demand.pools if not at_least(timeline.present[pool[0]], pool[1])]:
        return _sharing(candidate, present, short)
    slot = candidate.earliest()
    fit = slot.fit if slot else candidate.place(timeline.capacity, candidate.nodes_after_preemption)
    gone = [claim for claim in present if not slot or claim.end <= slot.start]
    return _sharing(candidate, gone, [take for take in fit.takes() if take[0] == SLOTS] if fit else ())


def _sharing(candidate: Candidate, claims: Iterable[Claim], takes: Iterable[Take]) -> list[Claim]:
    """Those that have some of the same nodes, or of what the server or a queue counts."""
    pools = {name for name, _, _ in candidate.demand.pools}
    wanted = [(name, nodes) for name, _, nodes in takes if name == SLOTS or name in pools]
    return [
        claim
        for claim in claims
        if any(name == held and nodes & mask for held, _, mask in claim.takes for name, nodes in wanted)
    ]


def _describe(core: Core, claim: Claim) -> Obstacle:
    mirror = core.mirror
    start, end = (time if time < mirror.now + HORIZON else None for time in (claim.start, claim.end))
    if (holder := mirror.known_jobs.holding.get(claim.owner)) and holder.run:
        return Obstacle("running job", claim.owner, holder.run.started, end)
    return Obstacle(
        "top job" if claim.owner in mirror.known_jobs.by_id else "reservation", claim.owner, start, end
    )
