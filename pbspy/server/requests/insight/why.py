"""Why a job waits: the server's own reasons, and then what the scheduler finds once those are gone."""

import time
from shlex import join

from pbspy.ifl import errors
from pbspy.ifl.calls.why import WhyAnswer, WhyCause, WhyNodeGroup, WhyObstacle, WhyRemedy, WhyVerdict
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.decisions import Question, QuestionKind
from pbspy.model.inquiry import Findings, Inquiry, Obstacle
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.server.core.jobs import depend
from pbspy.server.core.lookup import by_number, recorded_subjobs
from pbspy.server.peers.scheduler_news import bare
from pbspy.server.requests.dependencies import looked_up
from pbspy.server.requests.insight import barriers, variants
from pbspy.server.requests.insight.barriers import Cleared, RemedyStep, WaitCause
from pbspy.server.requests.insight.finding import Payload, visible_job
from pbspy.server.requests.insight.variants import Variant
from pbspy.server.session import Session
from pbspy.server.status import listing

MAX_REMEDIES = 3
MAX_NODES_NAMED = 100
PATIENCE = 40


class WhyPayload(Payload, frozen=True):
    job: str


class NoPayload(Payload, frozen=True):
    pass


async def why(session: Session, asked: WhyPayload) -> WhyAnswer:
    job = await visible_job(session, asked.job)
    state = session.state
    if job.index is not None and job.id not in state.jobs and not job.finished and not job.dependent:
        job = by_number(state, job.number) or job  # a pending subjob waits for its array's reasons
    if job.array and not job.array.pending and not job.finished:
        job = next((each for each in recorded_subjobs(state, job) if not each.run), job)
    if job.finished:
        return _report(job, "finished", [WaitCause("finished", job.comment or "It has finished")])
    if (job.run and job.state != "S") or (job.array and not job.array.pending):
        return _report(job, "running", [WaitCause("running", job.comment or "It is running")])
    return await _explain(session, job)


async def dry_run(session: Session, _: NoPayload) -> WhyAnswer:
    """In place of Commit, after QueueJob and JobScript. The draft is dropped."""
    draft = session.draft
    session.draft = None
    state = session.state
    now = int(time.time())
    if not draft or not draft.filtered:
        raise PbsError(
            errors.INVALID_REQUEST, "No job with a whole script is being submitted on this connection"
        )
    # The other kinds change the jobs that they name, and do not keep this one waiting.
    kept = tuple(each for each in draft.filtered.depend if each.kind == "on" or each.kind.startswith("after"))
    job = replace(draft.filtered, depend=kept, created=now, queued=now, rank=state.last_rank + 1)
    async with looked_up(session, job, kept) as targets:
        job, unmeetable = depend.preview(state, session.caller, job, targets)
    if unmeetable:
        report = _report(job, "never", [WaitCause("dependency", unmeetable)])
    else:
        report = await _explain(session, job)
    return report | {"advice": session.advise() if session.advise else []}


def _report(job: Job, verdict: WhyVerdict, causes: list[WaitCause]) -> WhyAnswer:
    return {
        "job": job.id,
        "state": job.state,
        "queue": job.queue,
        "verdict": verdict,
        "causes": [WhyCause(kind=cause.kind, text=cause.text, culprit=cause.culprit) for cause in causes],
        "obstacles": [],
        "nodes": [],
        "position": None,
        "waiting": None,
        "start": None,
        "start_after": None,
        "placement": [],
        "remedies": [],
        "complete": True,
    }


async def _explain(session: Session, job: Job) -> WhyAnswer:
    cleared = barriers.clear(session.state, job, int(time.time()))
    if silence := session.services.scheduler.silence:
        causes = [*cleared.causes, WaitCause("scheduling", silence[0].upper() + silence[1:])]
        return _report(job, "waiting", causes) | {"complete": False}
    ladders, findings = await _ask(session, cleared)
    causes = list(cleared.causes)
    queue = session.state.queues.get(cleared.job.queue)
    if any(cause.kind == "reservation" for cause in causes):
        findings = _before_its_reservation(cleared, findings)
        if findings.never:
            causes.append(WaitCause("reservation", "It does not fit in its reservation", findings.reason))
    elif findings.reason:
        causes.append(WaitCause("scheduler", findings.reason, findings.culprit))
    # The scheduler does not try such a job again until something changes.
    refusal = session.state.explanations.refusals.get(job.id)
    if not causes and (not findings.nodes_now or refusal is not None):
        culprit = refusal or job.comment or ""
        return _report(job, "waiting", [WaitCause("refused", "The server refused to start it", culprit)])
    verdict: WhyVerdict = "waiting" if causes else "starts"
    if findings.never:
        verdict = "never"
    return _report(job, verdict, causes) | {
        "queue": queue.name if queue and not cleared.causes else job.queue,
        "obstacles": [_obstacle(session, each) for each in findings.obstacles],
        "nodes": [
            WhyNodeGroup(reason=group.reason, count=group.count, names=list(group.names))
            for group in findings.tally
        ],
        "position": findings.position,
        "waiting": findings.waiting,
        "start": findings.start,
        "start_after": findings.start_after,
        "placement": list(findings.nodes_now[:MAX_NODES_NAMED]),
        "remedies": _remedies(cleared, ladders, findings) if cleared.curable else [],
        "complete": findings.cures.complete,
    }


def _before_its_reservation(cleared: Cleared, findings: Findings) -> Findings:
    """Of the present, the scheduler can only repeat that the reservation has no nodes."""
    cures = replace(findings.cures, qrun=False)
    if cleared.opens_at and findings.never:
        return replace(findings, cures=cures)
    start = findings.start
    return Findings(start=start, start_after=None if start else cleared.eligible_at, cures=cures)


async def _ask(session: Session, cleared: Cleared) -> tuple[list[list[Variant]], Findings]:
    scheduler = session.services.scheduler
    job = cleared.job
    async with scheduler.inquiries.turn_of(session.caller.user):
        # Only here: a question that was given up later would free its turn, but not the scheduler's copy.
        if session.connection.ended:
            raise ConnectionResetError
        ladders, has_all = await variants.ladders(session.state, bare(job))
        jobs = tuple(tuple(variant.job for variant in ladder) for ladder in ladders)
        inquiry = Inquiry(
            cleared.server, cleared.queues, cleared.nodes, jobs, cleared.eligible_at, cleared.opens_at
        )
        answer = await scheduler.ask(Question(0, QuestionKind.WHY, job.id, job, inquiry), PATIENCE)
    if answer.findings is None:
        raise PbsError(errors.NO_SCHEDULER, answer.text)
    findings = answer.findings
    return ladders, findings if has_all else replace(findings, cures=replace(findings.cures, complete=False))


def _obstacle(session: Session, obstacle: Obstacle) -> WhyObstacle:
    state = session.state
    job = state.jobs.get(obstacle.id)
    reservation = state.reservations.get(obstacle.id)
    if reservation:
        return _shown(obstacle, obstacle.id, reservation.owner)
    if job and obstacle.kind == "running job":
        # It ends with its reservation, whatever its walltime.
        around = state.reservations.get(state.queues[job.queue].reservation or "")
        if around and (obstacle.end is None or around.schedule.first.end < obstacle.end):
            obstacle = replace(obstacle, end=around.schedule.first.end)
    if job and listing.may_see(session.site, session.caller, job):
        return _shown(obstacle, obstacle.id, job.owner)
    return _shown(obstacle, None, None)


def _shown(obstacle: Obstacle, its_id: str | None, user: str | None) -> WhyObstacle:
    return WhyObstacle(kind=obstacle.kind, id=its_id, start=obstacle.start, end=obstacle.end, user=user)


def _remedies(cleared: Cleared, ladders: list[list[Variant]], findings: Findings) -> list[WhyRemedy]:
    """The smallest first. Each is all that it takes."""
    cures = findings.cures
    options = list[list[RemedyStep]]()
    if findings.nodes_now and cleared.steps:
        options.append([])
    found = [ladder[rung] for ladder, rung in zip(ladders, cures.rungs, strict=False) if rung is not None]
    found.sort(key=lambda variant: variant.loss)
    single = [variant for variant in found if variant.loss <= 1] or found[:1]
    options += [[RemedyStep(command)] for command in dict.fromkeys(variant.command for variant in single)][
        :MAX_REMEDIES
    ]
    if cures.nodes_to_resume:
        options.append([RemedyStep(join(["pbsnodes", "-r", *cures.nodes_to_resume]), Role.OPERATOR)])
    if cures.jobs_to_end:
        options.append([RemedyStep(join(["qdel", *cures.jobs_to_end]))])
    if cures.qrun:
        options.append([RemedyStep(join(["qrun", cleared.job.id]), Role.OPERATOR)])
    return [
        {"commands": [step.command for step in steps], "role": max(step.role for step in steps).name.lower()}
        for steps in ([*cleared.steps, *option] for option in options)
    ]
