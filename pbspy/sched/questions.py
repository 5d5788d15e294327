"""Answers to the server's questions. Each kind is a function in `ANSWERERS`."""

from collections.abc import Callable, Generator, Mapping

from pbspy.model.decisions import Answer, Decision, Question, QuestionKind, StartJob
from pbspy.model.job import Job, JobName
from pbspy.model.wait_reason import WaitReason
from pbspy.sched.capacity.timeline import Claim
from pbspy.sched.cycle.backfill_plans import BackfillPlans
from pbspy.sched.cycle.candidate import Candidate
from pbspy.sched.cycle.cycle import preempt, refusal_after, start, wait_reason
from pbspy.sched.cycle.preempt import clear_the_way
from pbspy.sched.effort import Overtime, Stint
from pbspy.sched.mirror.backlog import Shape, SharedRequest
from pbspy.sched.mirror.known_jobs import holds_nodes, subjob_of
from pbspy.sched.policies.loader import PolicyFailed
from pbspy.sched.policies.view import ClusterView
from pbspy.sched.reservations.confirm import try_reservation


def candidate_of(job: Job, view: ClusterView) -> Candidate:
    """For any job whose queue exists, waiting or not."""
    return Candidate(Shape(job.id, SharedRequest(job.id), view.queues, job, jobs=[job]), view)


def _find(question: Question, view: ClusterView) -> Job | None:
    job = question.job or view.mirror.known_jobs.by_id.get(question.job_id)
    if job is None and (name := JobName.parse(question.job_id)) and name.index is not None:
        array = view.mirror.known_jobs.array_of(question.job_id)
        if array and array.array and name.index in array.array.pending:
            job = subjob_of(array, name.index)
    return job if job and job.queue in view.queues and job.chunks else None


def _not_started(question: Question, reason: WaitReason) -> Answer:
    return Answer(question.number, reason.comment, reason=reason)


def run(question: Question, view: ClusterView, plans: BackfillPlans) -> Answer:
    job = _find(question, view)
    if job is None or job.array or holds_nodes(job):
        return _not_started(question, WaitReason("Job is not queued"))
    plans.withdraw_all()
    candidate = candidate_of(job, view)
    refusal = candidate.hopeless()
    if refusal or not (slot := candidate.now()):
        return _not_started(question, wait_reason(refusal or candidate.misfit()))
    view.mirror.known_jobs.take_out_of_turn(job)
    decision = start(view.mirror, candidate, slot)
    assert isinstance(decision, StartJob)
    return Answer(question.number, start=decision)


def make_room(
    question: Question, view: ClusterView, plans: BackfillPlans, immune: set[str]
) -> Generator[Decision, None, Claim | None]:
    """Preempt for `qrun`. While victims have yet to go, returns what must be kept clear for the job."""
    job = _find(question, view)
    mirror = view.mirror
    if job is None or job.array or job.state == "S" or holds_nodes(job):
        return None
    plans.withdraw_all()
    candidate = candidate_of(job, view)
    if candidate.calendar is not mirror.calendar or candidate.hopeless() or candidate.now():
        return None
    candidate.shape.forced = True
    victims = view.policies.first("victims", candidate.shape, view)
    if victims is None:
        return None
    offered = [victim for victim in victims if victim.job.id not in immune]
    if not (clearance := clear_the_way(candidate, offered, view)):
        return None
    for victim in clearance.to_preempt_now:
        yield preempt(mirror, victim)
    mirror.settle()
    if not clearance.slow_victims:
        return None
    return Claim(job.id, 0, mirror.now + candidate.length.expected, clearance.fit.takes())


def never(question: Question, view: ClusterView, plans: BackfillPlans) -> Answer:
    job = _find(question, view)
    if job is None or view.effort.paused_until(job.owner, view.now) is not None:
        return Answer(question.number)
    with Stint(view.effort, job.owner, view.now):
        refusal = candidate_of(job, view).never()
    return Answer(question.number, wait_reason(refusal).text if refusal else "")


ANSWERERS: Mapping[str, Callable[[Question, ClusterView, BackfillPlans], Answer]] = {
    QuestionKind.RUN: run,
    QuestionKind.NEVER: never,
    QuestionKind.RESERVE: try_reservation,
}


def answer(question: Question, view: ClusterView, plans: BackfillPlans) -> Answer:
    """Never raises."""
    answerer = ANSWERERS.get(question.kind)
    if answerer is None:
        return Answer(question.number, f"the scheduler cannot answer {question.kind!r}")
    try:
        return answerer(question, view, plans)
    except (PolicyFailed, Overtime) as error:
        failure = _not_started(question, wait_reason(refusal_after(error)))
    except Exception as error:
        failure = Answer(question.number, "the scheduler failed on this question; see its log")
        if question.job_id in view.mirror.known_jobs.by_id:
            view.faults.blame("job", question.job_id, error)
        else:
            view.policies.failed("a question could not be answered", error)
    if question.kind == QuestionKind.NEVER:
        return Answer(question.number)  # Any text would be a yes.
    return failure
