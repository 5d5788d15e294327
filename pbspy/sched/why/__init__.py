"""Why a job waits, found by letting a copy of the scheduler decide about it. See `rehearsal`."""

from collections.abc import Callable, Mapping
from functools import partial

import msgspec

from pbspy.model.decisions import Answer, Changes, Question, QuestionKind
from pbspy.model.inquiry import Findings, Inquiry, Standing
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.sched.api import Refusal
from pbspy.sched.core import Core
from pbspy.sched.cycle.cycle import LONGEST_COMMENT, UNTRIED, wait_reason
from pbspy.sched.faults import one_line
from pbspy.sched.policies.loader import PolicyFailed
from pbspy.sched.questions import candidate_of
from pbspy.sched.why import obstacles
from pbspy.sched.why.cures import find_cures
from pbspy.sched.why.forecast import Forecast, forecast
from pbspy.sched.why.node_groups import node_groups
from pbspy.sched.why.rehearsal import CopyFailed, ForkedCopy, nodes_given, rehearse

# Whichever policy offers these `job_terms` is the site's fairshare: see docs/policies.md.
_STANDING_TERMS = "fairshare_perc", "fairshare_tree_usage", "fairshare_factor"
_OFFERED_WHILE_SHARING = "fairshare_over"


def _why(core: Core, question: Question) -> Answer:
    job = question.job
    inquiry = question.inquiry or Inquiry()
    assert job
    assumed = Changes(server=inquiry.server, queues=inquiry.queues, nodes=inquiry.nodes, jobs=(job,))
    if nodes := nodes_given(core, job, assumed):
        start = None if inquiry.eligible_at is None else max(inquiry.eligible_at, core.mirror.now)
        return Answer(question.number, findings=Findings(nodes_now=nodes, start=start))
    findings = Findings()
    if job.id in core.mirror.known_jobs.backlog.jobs:
        findings = rehearse(core, partial(_examine, core, job, inquiry), Findings)
    if any(findings.reason == each.reason for each in UNTRIED):
        return Answer(question.number, findings=findings)
    cures = find_cures(core, job, inquiry.ladders, findings)
    return Answer(question.number, findings=replace(findings, cures=cures))


def _examine(core: Core, job: Job, inquiry: Inquiry) -> Findings:
    verdict = core.mirror.known_jobs.backlog.jobs[job.id][1].verdict
    position, waiting = obstacles.place_in_line(core, job)
    if verdict is None:
        return Findings(
            reason="The cycle ran out of time before its turn", position=position, waiting=waiting
        )
    reason = wait_reason(verdict)
    findings = Findings(
        reason=reason.text,
        culprit=one_line(str(verdict.culprit), LONGEST_COMMENT),
        never=reason.never,
        position=position,
        waiting=waiting,
    )
    if verdict in UNTRIED:
        return findings
    try:
        return _with_details(core, job, inquiry, verdict, findings)
    except PolicyFailed:
        return findings


def _with_details(core: Core, job: Job, inquiry: Inquiry, verdict: Refusal, findings: Findings) -> Findings:
    future = Forecast()
    # In a standing reservation, a later occurrence may have the nodes that this one lacks.
    if not verdict.never or core.mirror.queues[job.queue].reservation:
        future = rehearse(core, partial(forecast, core, job, inquiry.eligible_at or 0), Forecast)
    if inquiry.opens_at:
        misfit = Findings() if future.start else _misfit_at(core, job, inquiry.opens_at)
        return replace(misfit, start=future.start if inquiry.eligible_at else None)
    if job.id in core.plans.plans:
        core.plans.withdraw(job.id)
    return replace(
        findings,
        obstacles=obstacles.in_the_way(core, job, verdict, future.last_to_end),
        tally=node_groups(core, job),
        start=future.start if inquiry.eligible_at else None,
        start_after=future.start_after if inquiry.eligible_at else None,
    )


def _misfit_at(core: Core, job: Job, opens_at: int) -> Findings:
    """Why the job's reservation, once begun, could not hold it even if empty. Leaves `core` in the future."""
    core.apply(Changes(), max(opens_at, core.mirror.now))
    core.mirror.settle()
    refusal = candidate_of(job, core.view).never() if job.queue in core.mirror.bookings.calendars else None
    return (
        Findings(reason=refusal.reason, never=True, tally=node_groups(core, job)) if refusal else Findings()
    )


def _standing(core: Core, question: Question) -> Answer:
    assert question.job
    if core.view.term(_OFFERED_WHILE_SHARING) is None:
        return Answer(question.number)
    values = []
    for name in _STANDING_TERMS:
        term = core.view.term(name)
        if term is None:
            return Answer(question.number)
        values.append(float(term(question.job)))
    return Answer(question.number, standing=Standing(*values))


_ANSWERERS: Mapping[str, Callable[[Core, Question], Answer]] = {
    QuestionKind.WHY: _why,
    QuestionKind.SHARE: _standing,
}


def answer_inquiries(core: Core) -> None:
    """Call after each cycle. The answers come as background work does."""
    for question in core.take_inquiries():
        inquire(core, question, core.answer_later)


def inquire(core: Core, question: Question, deliver: Callable[[Answer], None]) -> None:
    """Call between cycles. The scheduler goes on deciding while its copy works out the answer."""

    def collect() -> Answer:
        try:
            return copy.result(Answer)
        except (CopyFailed, msgspec.DecodeError) as failure:
            return Answer(question.number, f"the scheduler could not work that out: {failure}")

    try:
        copy = ForkedCopy(core, partial(_ANSWERERS[question.kind], core, question))
    except OSError as error:
        refusal = Answer(question.number, f"the scheduler could not make a copy of itself: {error}")
        core.view.in_background(lambda: refusal, deliver)
    else:
        core.view.in_background(collect, deliver)
