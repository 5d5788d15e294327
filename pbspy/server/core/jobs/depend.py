"""Dependencies: giving them to a job, and following what becomes of the jobs that they name.

A job has only the conditions that it still waits for. When a target starts or ends, a fanout takes the
news to its dependants. Each is judged by how things stand then, so hearing twice does no harm.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

from pbspy.model.indices import IndexSet
from pbspy.model.job import Dependency, Job
from pbspy.model.record import replace
from pbspy.server.core.access import Caller
from pbspy.server.core.indexes.dependencies import EndedJob, job_of
from pbspy.server.core.indexes.fanouts import Arbitration, Inheriting, Recheck, Review
from pbspy.server.core.jobs import arrays, delete
from pbspy.server.core.jobs.dependencies import conditions, holds, links, pairs, rings, runone, upgrade
from pbspy.server.core.jobs.dependencies.fates import MET_BY, OVER, Fate, fate_of, outline, present_fate
from pbspy.server.core.jobs.dependencies.targets import SHORT_LIST, Targets
from pbspy.server.core.jobs.fanouts.adding import add_fanout
from pbspy.server.core.quarantine import set_aside
from pbspy.server.core.state import State
from pbspy.server.core.txn import JobNews, Txn

# A longer search for a ring is made ahead of the rule, in parts: see `requests.dependencies`.
RING_STEPS = 2000
_JUDGED_PER_RECORD = 10
_FORGOTTEN_AT_ONCE = 1000


def attach(txn: Txn, caller: Caller, job: Job, targets: Targets) -> tuple[Job, str]:
    """Add the dependencies that a user gave to those that the job has.

    Returns the job, for the caller to store with `holds.save`, and if one can never be met, the reason.
    """
    state = txn.state
    if len(targets.given) <= SHORT_LIST:
        targets = targets.afresh()
    may_be_outdated = targets.looked_up > 0
    targets.look_up(state, caller, job)
    for _ in islice(rings.search(state, job, targets), RING_STEPS):
        pass
    job = links.expecting(job, max(links.expected(job), targets.expected))
    job = conditions.extended(txn, job, list(targets.after))
    for number in targets.finished.keys() & targets.after.values():
        if targets.finished[number].id not in state.waits.ended:
            txn.put(EndedJob(targets.finished[number]))
    if targets.has_partner:
        job = pairs.all_blocked(state, job)
        add_fanout(txn, job.id, Inheriting())
    if targets.has_partner or may_be_outdated:
        add_fanout(txn, job.id, Recheck())
    for kind, other_ids in targets.before.items():
        links.make_wait(txn, job, kind, other_ids)
    if targets.runone:
        job = runone.grouped(txn, job, targets.runone)
    return job, targets.unmeetable


def preview(state: State, caller: Caller, job: Job, targets: Targets) -> tuple[Job, str]:
    """As `attach`, for a job that is not going to be submitted. Nothing changes."""
    targets.look_up(state, caller, job)
    job = links.expecting(
        replace(job, depend=tuple(islice(targets.after, conditions.PAGE))), targets.expected
    )
    job = replace(job, dependent=holds.is_held_back(state, job))
    if targets.has_partner:
        job = pairs.previewed(state, job)
    return job, targets.unmeetable


def follow(txn: Txn, event: JobNews) -> None:
    waits = txn.state.waits
    job = event.job
    if event.what in ("queued", "changed") or not (waits.counts or waits.members or txn.state.fanouts):
        return
    if event.what == "started":
        _tell_of_start(txn, job)
    elif event.what == "ended":
        conditions.remove_pages(txn, job.id)
        _tell_of_end(txn, job)
    elif event.what == "requeued":
        _look_again(txn, job)
        if job.runone is not None:
            add_fanout(txn, job.runone, Arbitration())


def on_start(txn: Txn) -> None:
    state = txn.state
    upgrade.upgrade_all(txn)
    for aside in list(state.quarantined.values()):
        if aside.kind == "conditions" and job_of(aside.key) in state.jobs:
            set_aside(txn, "job", job_of(aside.key), "some of its dependencies cannot be read")


def _look_again(txn: Txn, job: Job) -> None:
    """It has missed any news while it ran."""
    waits = txn.state.waits
    if job.dependent or job.runone is not None or job.id in waits.counts or job.script_id in waits.counts:
        add_fanout(txn, job.id, Recheck())


def waiting_for(state: State, target: str, step: Review) -> Iterable[str]:
    """The keys of the pages that have a condition on it."""
    edges = state.waits.edges
    if step.indices is None:
        named = [Dependency(kind, target) for kind in edges]
    else:
        named = [*_on_subjobs(state, target, step.indices), Dependency("aftercorr", target)]
    keys: set[str] = set()
    for each in named:
        if each.kind == "after" or not step.only_started:
            keys.update(edges[each.kind].get(each.target, {}).values())
    return keys


def review(txn: Txn, target: str, step: Review, key: str) -> None:
    if step.indices is None:
        _judge_page(txn, key, lambda other: other == target, None)
    elif len(step.indices.spans) == 1 and len(step.indices) == 1:
        subjob_id = target.replace("[]", f"[{step.indices}]")
        _judge_page(txn, key, lambda other: other in (target, subjob_id), step.indices)
    else:
        start = target.partition("]")[0]
        _judge_page(txn, key, lambda other: other.startswith(start), step.indices)


def own_pages(state: State, job_id: str, _: Recheck) -> Iterable[str]:
    return [job_id, *(page.id for page in state.waits.pages.get(job_id, {}).values())]


def recheck(txn: Txn, job_id: str, _: Recheck, key: str) -> None:
    _judge_page(txn, key, lambda _: True, None)
    job = txn.state.jobs.get(job_id)
    if key == job_id and job and _heeds_news(txn.state, job):
        _settle(txn, pairs.free_if_unpaired(txn, job))


def inherit(txn: Txn, _: str, __: Inheriting, subjob_id: str) -> None:
    subjob = txn.state.jobs.get(subjob_id)
    if subjob and _heeds_news(txn.state, subjob):
        _settle(txn, subjob)


def forget_ended(txn: Txn) -> None:
    """Remove the records of ended jobs that nothing needs any longer."""
    state = txn.state
    waits = txn.state.waits
    for _ in range(min(len(waits.doubtful), _FORGOTTEN_AT_ONCE)):
        job_id, _ = waits.doubtful.popitem()
        txn.on_roll_back(partial(waits.doubt, job_id))
        job = waits.ended[job_id]
        if not _is_needed(state, job) and job.runone not in waits.members:
            txn.remove(EndedJob(job))
    if waits.doubtful:
        txn.unfinished = True


def _tell_of_start(txn: Txn, job: Job) -> None:
    if job.id in txn.state.waits.edges["after"]:
        add_fanout(txn, job.script_id, Review(_own_index(job), only_started=True))
    if job.runone is not None:
        add_fanout(txn, job.runone, Arbitration())


def _tell_of_end(txn: Txn, job: Job) -> None:
    state = txn.state
    is_open = job.runone in state.waits.members and job.runone not in state.waits.winners
    is_winner = is_open and fate_of(state, job) in (Fate.SUCCEEDED, Fate.FAILED)
    if is_winner or _is_needed(state, job):
        txn.put(EndedJob(replace(outline(job), runone=job.runone if is_winner else None)))
    if state.waits.is_awaited(job):
        add_fanout(txn, job.script_id, Review(_own_index(job)))
    if job.runone is not None and (is_winner or job.run):
        add_fanout(txn, job.runone, Arbitration())


def _is_needed(state: State, ended: Job) -> bool:
    """The fate of a subjob is in its array's record."""
    return ended.index is None and (state.waits.is_awaited(ended) or state.fanout_index.is_linking(ended))


def _own_index(job: Job) -> IndexSet | None:
    return None if job.index is None else IndexSet.of(job.index)


def _on_subjobs(state: State, array_id: str, indices: IndexSet) -> Iterator[Dependency]:
    """The conditions on those subjobs, and perhaps some that nobody has."""
    number, _, server = array_id.partition("[]")
    named = state.waits.on_subjobs.get(number, ())
    if len(indices) < len(named):
        for index in indices:
            yield from (Dependency(kind, f"{number}[{index}]{server}") for kind in state.waits.edges)
    else:
        yield from (each for each in named if int(each.target[len(number) + 1 : -len(server) - 1]) in indices)


def _heeds_news(state: State, job: Job) -> bool:
    """Any other job is looked at again when it is requeued or released, unless it is on its way out."""
    return not (job.run or job.deleted_by or job.aborted_for or state.quarantine_of("job", job.id))


def _judge_page(txn: Txn, key: str, concerned: Callable[[str], bool], indices: IndexSet | None) -> None:
    """Look at the conditions on the `concerned` targets; for `aftercorr`, at the subjobs with `indices`."""
    state = txn.state
    job_id = job_of(key)
    job = state.jobs.get(job_id)
    page = job if key == job_id else state.tables["conditions"].get(key)
    if not job or not page or not _heeds_news(state, job):
        return
    met = set()
    judged = [each for each in page.depend if concerned(each.target) and each.kind != "on"]
    txn.count_work(len(judged) // _JUDGED_PER_RECORD)
    for each in judged:
        if each.kind == "aftercorr":
            pairs.pair(txn, job_id, each.target, indices)
            continue
        fate = present_fate(state, each.target)
        if fate in MET_BY[each.kind]:
            met.add(each)
        elif fate in OVER:
            holds.drop(txn, state.jobs[job_id], each.target)
            return
    if met:
        holds.meet(txn, key, met)


def _settle(txn: Txn, job: Job) -> None:
    parent = txn.state.jobs[job.script_id]
    if parent.array and job.index is not None and job.index in parent.array.unpartnered:
        delete.abort(txn, job, arrays.partner_failure(parent.array, job.index), "dependency")
    else:
        runone.settle(txn, job)
