"""What must hold, worked out the slow and obvious way."""

import re
from collections import Counter, defaultdict
from itertools import product
from typing import NamedTuple

from pbspy.model.job import JobName
from pbspy.model.reservation import ENDLESS, nodes_of
from pbspy.model.values import Size, amount
from pbspy.server.core.jobs.dependencies import conditions
from pbspy.server.core.reservations.clashes import START_SLACK
from pbspy.server.core.reservations.records import lacks_nodes
from pbspy.server.status import site_view
from pbspy.server.status.job_view import job_view
from pbspy.server.status.reservation_view import reservation_view
from tests.server.sim import BOB, ROOT
from tests.server.walk.promises import Promises

# The attributes of `State` and of its indexes that a restart may change. All others must come out equal.
VOLATILE = {
    *("settings_version", "settled", "alarms", "tally", "explanations", "absent_since", "heard_until"),
    "not_heard_from",
    *("next_routing", "next_number", "last_rank", "unreviewed", "arrears"),
    *("routing_rounds", "closing", "doubtful", "last_position", "untried"),
}
_RESERVATION_RECORDS = re.compile(r"U(Y[YBF]*)?[Kk]?")
_LEVELS = {"": 0, "excl": 1, "exclhost": 2}


class Use(NamedTuple):
    """What a job or an occurrence takes."""

    name: str
    start: int
    end: int
    placement: tuple
    sharing: str
    resources: dict


class Auditor:
    """Follows one world. `after_commit` sees each transaction, and `after_step` the state between steps."""

    def __init__(self):
        self.kinds = defaultdict(str)  # of the accounting records, by subject
        self.seen = Counter()
        self.promises = Promises()
        self.finished = set()
        self.rerunnable = set()  # the numbers of jobs that were at some time, or that were rerun by force
        self._executed = set()
        self._jobs_executed = set()
        self._overbooked = set()
        self._changed = {}

    def after_commit(self, world, txn):
        state = world.state
        for fault in txn.faults:
            raise fault.error
        self._changed |= txn.before
        for entry in txn.entries:
            assert entry.text.isprintable() and (";" not in entry.text or entry.kind == "U"), entry
            self.kinds[entry.subject] += entry.kind
            self.seen[f"{entry.kind} record"] += 1
        self.seen.update(f"reservation {notice.what}" for notice in txn.notices)
        if txn.unfinished:
            self.seen["portion left"] += 1
        for job in txn.finished:
            assert job.id not in self.finished, f"{job.id} finished twice"
            self.finished.add(job.id)
            job_view(state, ROOT, ()).show(job)
        for (kind, key), old in txn.before.items():
            if kind == "job":
                self._check_job_records(state, key)
                job = state.jobs.get(key)
                if job and job.rerunnable:
                    self.rerunnable.add(job.number)
                if job and _is_active(job) and not (old and _is_active(old)):
                    _check_start(state, job)
                if job and job.run and not (old and old.run and old.attempts == job.attempts):
                    self.seen.update(f"{kind} met" for kind in self.promises.check_start(world, job))
            elif kind == "reservation":
                kinds, live = self.kinds[key], state.reservations.get(key)
                if kinds or live:
                    assert _RESERVATION_RECORDS.fullmatch(kinds) and "BB" not in kinds, kinds
                    assert kinds[-1] in "FKk" or (live and live.phase != "over"), (key, kinds)

    def after_step(self, world, may_overbook):
        state = world.state
        self._check_executions(world)
        if not world.touched:
            return
        world.touched = False
        _check_restart(state, world.reloaded())
        _check_references(state)
        if not world.work_left:
            _check_waiting(world)
        found = _overbooked(world)
        assert may_overbook or found <= self._overbooked, f"booked twice: {found - self._overbooked}"
        self._overbooked = found
        changed, self._changed = self._changed, {}
        _show(state, changed, world.rng.choice([ROOT, BOB]))

    def _check_job_records(self, state, job_id):
        """Each S is closed by one R or E, and nothing starts after the E."""
        job, kinds = state.jobs.get(job_id), self.kinds[job_id]
        running = bool(job and (job.run or (job.array and job.array.started)))
        pattern = "(SR)*S" if running else "(SR)*" if job else "(SR)*(SE)?"
        assert re.fullmatch(pattern, re.sub("[^SRE]", "", kinds)), (job_id, kinds)

    def _check_executions(self, world):
        for run in world.executed:
            assert run not in self._executed, f"{run} started twice"
            again = run.job_id in self._jobs_executed
            assert not again or JobName.parse(run.job_id).number in self.rerunnable, f"{run} is a rerun"
            self._executed.add(run)
            self._jobs_executed.add(run.job_id)
        world.executed.clear()


def _is_active(job):
    return bool(job.run and job.run.holds_nodes and not job.run.suspended_by)


def _check_start(state, job):
    """As it starts or resumes, nothing that it takes is taken already."""
    uses = [_use_of(state, each, 0, 1) for each in state.jobs.values() if each.run and each.run.holds_nodes]
    mine = _use_of(state, job, 0, 1)
    taken = {(where, name) for where, name, value in _amounts(state, mine) if value}
    taken |= {(node, "sharing") for node in _nodes(state, mine)}
    assert not taken & _excesses(state, uses), f"{job.id} got {taken & _excesses(state, uses)} twice"
    for name, most in state.queues[job.queue].resources_available.items():
        if state.catalog[name].counted_on_server and amount(job.resources.get(name)):
            alike = [use for use in uses if state.jobs[use.name].queue == job.queue]
            assert sum(amount(use.resources.get(name)) for use in alike) <= amount(most), (job.id, name)


def _use_of(state, job, start, end):
    placement, resources, sharing = job.run.held, job.run.totals_held(job.resources), job.place.sharing
    if job.run.suspended_by:
        claim = state.ledger.claims[job.id]
        placement = tuple((type(placement[0][0])(node, kept),) for node, kept in claim.on_nodes.items())
        resources, sharing = claim.on_server, None
    return Use(job.id, start, end, placement, sharing, resources)


def _borrowed(reservation, use):
    """The part of a job's use that its reservation does not name."""
    named = {name for chunk in reservation.extent.chunks for name in chunk.resources}
    placement = tuple(
        tuple(
            type(share)(share.node, {n: v for n, v in share.resources.items() if n not in named})
            for share in chunk
        )
        for chunk in use.placement
    )
    return use._replace(placement=placement, sharing=None, resources={})


def _nodes(state, use):
    return {share.node for chunk in use.placement for share in chunk if share.node in state.nodes}


def _amounts(state, use):
    for position, chunk in enumerate(use.placement):
        for share in chunk:
            for name, value in share.resources.items():
                if position == 0 or "f" not in state.catalog[name].flags:
                    yield share.node, name, amount(value)
    for name, value in use.resources.items():
        if state.catalog[name].counted_on_server:
            yield "", name, amount(value)


def _excesses(state, uses):
    """By node, or "" for the server, and resource. A suspended job has no `sharing`."""
    totals, found = Counter(), set()
    for use in uses:
        for where, name, value in _amounts(state, use):
            totals[where, name] += value
    for (where, name), total in totals.items():
        if where and where not in state.nodes:
            continue
        available = state.nodes[where].available if where else state.server.resources_available
        if name in available and total > amount(available[name]):
            found.add((where, name))
    active = [(use, _nodes(state, use)) for use in uses if use.sharing is not None]
    for use, names in active:
        for node in map(state.nodes.get, names):
            if level := node.is_exclusive_for(use.sharing):
                kept = {node.name} if level == "excl" else set(state.nodes_of_host[node.host])
                for other, theirs in active:
                    found |= {(name, "sharing") for name in kept & theirs if other is not use}
    return found


def _overbooked(world):
    """What some confirmed occurrence would not get, if every running job used its whole walltime."""
    state, now = world.state, world.now
    booked = [
        Use(each.id, max(start, now), end, placement, each.place.sharing, each.extent_of(at).resources)
        for each in state.reservations.values()
        if each.booked and not each.maintenance
        for at, (start, end, placement) in enumerate(each.schedule.occurrences())
        if end > now
    ]
    if not booked:
        return set()
    running = []
    for job in state.jobs.values():
        if job.run and job.run.holds_nodes and job.state != "E":
            left = (ENDLESS if job.walltime is None else job.walltime) - world.time_run[job.run_id]
            # A job that is suspended keeps some resources for as long as nobody resumes it.
            if not job.run.suspended_by:
                use = _use_of(state, job, now, now + left - START_SLACK)
                owner = state.queues[job.queue].reservation
                running.append(_borrowed(state.reservations[owner], use) if owner else use)
    found = set()
    for moment in {use.start for use in booked}:
        present = [use for use in booked + running if use.start <= moment < use.end]
        wanted = {where for use in present if use.name[0] in "RS" for where in ("", *_nodes(state, use))}
        found |= {each for each in _excesses(state, present) if each[0] in wanted}
    return found


def _check_restart(state, fresh):
    # Those that a fanout has yet to reach are listed anew.
    fresh.fanout_index.members = state.fanout_index.members
    _check_equal(state, fresh)
    if state.tally._uncounted == {}:
        fresh.tally.catch_up()
        _check_equal(state.tally._totals, fresh.tally._totals, "tally")


def _check_equal(live, fresh, path="state"):
    """An index may keep zeros and empty entries that one made afresh lacks."""
    if live == fresh:
        return
    if hasattr(live, "__dict__") and not isinstance(live, dict):
        for name in vars(live).keys() - VOLATILE:
            _check_equal(getattr(live, name), getattr(fresh, name), f"{path}.{name}")
    elif isinstance(live, dict) or isinstance(fresh, dict):
        live, fresh = live or {}, fresh or {}
        for key in live.keys() | fresh.keys():
            one, other = live.get(key, 0), fresh.get(key, 0)
            if one != other:
                assert one is not None and other is not None, f"{path} differs in {key} after a restart"
                _check_equal(one, other, f"{path}[{key}]")
    elif hasattr(live, "_fields") and type(live) is type(fresh):
        for name in live._fields:
            _check_equal(getattr(live, name), getattr(fresh, name), f"{path}.{name}")
    else:
        assert _is_nothing(live) and _is_nothing(fresh), f"{path} is {live}, and after a restart {fresh}"


def _is_nothing(value):
    return not (value.bytes if isinstance(value, Size) else value)


def _check_references(state):
    assert not state.quarantined, state.quarantined
    assert {queue.reservation for queue in state.queues.values()} - {None} == set(state.reservations)
    for job in state.jobs.values():
        assert job.in_routing_queue == state.queues[job.queue].routes, job
        assert bool(job.run) == (job.state in "RSE"), job
        assert job.index is None or job.array_id in state.jobs, job
    assert state.waits.pages.keys() <= state.jobs.keys()


def _check_waiting(world):
    """No job waits for something that will never happen, and nothing is left that has nothing to wait for."""
    state = world.state
    assert not state.fanouts, state.fanouts
    for job in state.jobs.values():
        if job.state == "H":
            assert job.holds or job.dependent, f"{job.id} is held by nothing"
        if job.state == "W":
            assert job.not_before > world.now, f"{job.id} waits for a time that has passed"
        if job.dependent and not job.run and (not job.array or job.array.pending):
            assert _has_cause_to_wait(state, job), f"{job.id} waits on {job.depend}"
        if job.array:
            assert job.array.pending or job.number in state.subjobs, f"{job.id} has no subjob left"
            if job.array.blocked & job.array.pending and not job.dependent:
                assert _has_cause_to_wait(state, job), f"{job.id} has subjobs that wait on {job.depend}"
    runs = [job.run for job in state.jobs.values() if job.run and job.run.suspended_by == "admin"]
    tended = {name for run in runs for name in nodes_of(run.placement)}
    assert {node.name for node in state.nodes.values() if node.maintenance} <= tended


def check_at_rest(world):
    """Once the timed rules and the scheduler have done all that they can."""
    state = world.state
    for each in state.reservations.values():
        jobs = [job for job in state.jobs.values() if job.queue == each.queue]
        if each.phase == "over":
            assert jobs and all(job.state == "E" or job.deleted_by for job in jobs), f"{each.id} lingers"
        elif each.booked:
            start, end, _ = each.schedule.first
            assert world.now < end and (each.phase == "running") == (start <= world.now), f"{each.id} is late"
            assert each.phase == "running" or all(job.state in "QHWBE" for job in jobs), f"{each.id} has jobs"
            assert not each.has_chores and lacks_nodes(state, each) == (each.retry_at is not None), each
        if state.server.scheduling:
            assert each.phase != "unconfirmed" and not each.alteration, f"{each.id} is undecided"
    for job in state.jobs.values():
        if job.state == "Q" and state.server.scheduling and not (job.in_routing_queue and job.array_id):
            assert "comment" in world.shown(job.id), f"{job.id} waits for no reason"
    windows = [each for each in state.reservations.values() if each.booked and each.maintenance]
    for window, other in product(windows, state.reservations.values()):
        if other.booked and not other.maintenance:
            for one, two in product(window.schedule.occurrences(), other.schedule.occurrences()):
                overlaps = max(one.start, two.start, world.now) < min(one.end, two.end)
                shared = set(nodes_of(one.placement)) & set(nodes_of(two.placement))
                assert not (overlaps and shared), f"{other.id} has {shared} during {window.id}"


def _has_cause_to_wait(state, job):
    if any(_is_open(state, each) for each in conditions.own(state, job)):
        return True
    if job.runone is not None and state.waits.started.get(job.runone, {}).keys() - {job.id}:
        return True
    return job.index is not None and _has_cause_to_wait(state, state.jobs[job.array_id])


def _is_open(state, dependency):
    if dependency.kind == "on" or dependency.target in state.jobs:
        return True
    name = JobName.parse(dependency.target)
    array = state.jobs.get(f"{name.number}[].head")
    return bool(array) and name.index is not None and name.index in array.array.pending


def _show(state, changed, caller):
    """Whatever has changed can be shown, and so can the nodes and queues that it counts on."""
    views = {
        "job": lambda: job_view(state, caller, ()),
        "reservation": lambda: reservation_view(state, caller),
        "node": lambda: site_view.node_view(state, caller, ()),
        "queue": lambda: site_view.queue_view(state, caller, ()),
        "server": lambda: site_view.server_view(state, caller, (), {}, in_cycle=False),
    }
    places = dict.fromkeys(changed)
    for (kind, key), old in changed.items():
        if kind == "resource":
            places |= dict.fromkeys((kind, key) for kind in views for key in state.tables[kind])
        job = state.jobs.get(key) if kind == "job" else None
        if job and job.run and not (old and old.run):
            places |= dict.fromkeys([("node", job.run.placement[0][0].node), ("queue", job.queue)])
    for kind, make in views.items():
        records = [
            state.tables[kind][key] for each, key in places if each == kind and key in state.tables[kind]
        ]
        view = make() if records else None
        for record in records:
            assert all(isinstance(text, str) for _, _, text, _ in view.show(record))
