"""What keeps a job from the scheduler altogether, and the job as it would be without that."""

import time
from dataclasses import dataclass, field
from shlex import join
from typing import NamedTuple

from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.indices import IndexSet
from pbspy.model.job import Job, Substate
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.reservation import Reservation, nodes_of
from pbspy.model.site import Queue, Server
from pbspy.server.core.jobs import admit
from pbspy.server.core.jobs.dependencies import conditions
from pbspy.server.core.state import State

_HOLDS = {"u": ("a user", Role.USER), "o": ("an operator", Role.OPERATOR), "s": ("a system", Role.MANAGER)}


class WaitCause(NamedTuple):
    kind: str
    text: str
    culprit: str = ""


class RemedyStep(NamedTuple):
    command: str
    role: Role = Role.USER


@dataclass
class Cleared:
    job: Job
    eligible_at: int | None  # None if it is up to somebody, or to another job
    opens_at: int | None = None  # its reservation, if that has yet to begin and has all of its nodes
    causes: list[WaitCause] = field(default_factory=list)
    steps: list[RemedyStep] = field(default_factory=list)
    server: Server | None = None
    queues: tuple[Queue, ...] = ()
    nodes: tuple[Node, ...] = ()
    curable: bool = True  # the steps remove all of the causes

    def note(self, cause: WaitCause, role: Role, *command: str) -> None:
        self.causes.append(cause)
        self.steps.append(RemedyStep(join(command), role))


def clear(state: State, job: Job, now: int) -> Cleared:
    """For a job that waits or is suspended."""
    cleared = Cleared(job, now)
    if job.run and job.run.holds_nodes:
        _suspension(state, cleared)
    else:
        _holds(cleared)
        _dependencies(state, cleared)
        _start_time(cleared, now)
        cleared.job = replace(cleared.job, state="B" if job.array and job.array.started else "Q")
        _routing(state, cleared)
        _queue(state, cleared, now)
    if not state.server.scheduling:
        cause = WaitCause("scheduling", "Scheduling is switched off")
        cleared.note(cause, Role.OPERATOR, "qmgr", "-c", "set server scheduling = true")
        cleared.server = replace(state.server, scheduling=True)
        cleared.eligible_at = None
    return cleared


def _suspension(state: State, cleared: Cleared) -> None:
    job = cleared.job
    assert job.run
    if job.run.suspended_by == "scheduler":
        cleared.causes.append(WaitCause("suspended", "It was suspended for a job of higher priority"))
        return
    signal = "admin-resume" if job.run.suspended_by == "admin" else "resume"
    cleared.note(
        WaitCause("suspended", "It was suspended with qsig"), Role.OPERATOR, "qsig", "-s", signal, job.id
    )
    cleared.job = replace(job, run=replace(job.run, suspended_by="scheduler"))
    cleared.eligible_at = None
    if job.run.suspended_by == "admin":
        names = set(nodes_of(job.run.placement))
        cleared.nodes = tuple(replace(state.nodes[name], maintenance=False) for name in names)


def _holds(cleared: Cleared) -> None:
    job = cleared.job
    for letter in job.holds:
        kind, role = _HOLDS[letter]
        note = (job.comment or "") if letter == "s" else ""
        cleared.note(WaitCause("hold", f"It has {kind} hold", note), role, "qrls", "-h", letter, job.id)
        cleared.eligible_at = None
    cleared.job = replace(job, holds="")


def _dependencies(state: State, cleared: Cleared) -> None:
    job = cleared.job
    if job.dependent or (job.array and job.array.blocked and not job.array.ready):
        cause = WaitCause("dependency", conditions.wait_reason(state, job).text)
        if job.dependent:
            cleared.note(cause, Role.MANAGER, "qrls", "-h", "s", job.id)
        else:
            cleared.causes.append(cause)
            cleared.curable = False
        array = None if job.array is None else replace(job.array, blocked=IndexSet())
        cleared.job = replace(job, depend=(), dependent=False, array=array)
        cleared.eligible_at = None


def _start_time(cleared: Cleared, now: int) -> None:
    job = cleared.job
    if job.not_before is not None and job.not_before > now:
        staging = job.substate == Substate.STAGEIN_FAILED
        moment = _moment(job.not_before)
        text = (
            f"Its stage-in failed, and is tried again at {moment}"
            if staging
            else f"It is not to start before {moment}"
        )
        cause = WaitCause("start time", text, (job.comment or "") if staging else "")
        # Long past in any time zone.
        cleared.note(cause, Role.USER, "qalter", "-a", "200001010000", job.id)
        cleared.job = replace(job, not_before=None)
        if cleared.eligible_at is not None:
            cleared.eligible_at = job.not_before


def _routing(state: State, cleared: Cleared) -> None:
    seen: set[str] = set()
    while cleared.job.in_routing_queue and cleared.job.queue not in seen:
        queue = state.queues[cleared.job.queue]
        seen.add(queue.name)
        if not queue.started:
            cause = WaitCause("routing", f"The routing queue {queue.name} is stopped")
            cleared.note(cause, Role.OPERATOR, "qstart", queue.name)
            cleared.eligible_at = None
        _route_once(state, cleared, queue, seen)


def _route_once(state: State, cleared: Cleared, queue: Queue, seen: set[str]) -> None:
    refusals: list[str] = []
    disabled: Job | None = None
    for name in queue.route_destinations:
        try:
            target = admit.find_queue(state, name)
            if target.name in seen:
                continue
            moved = admit.admit(state, cleared.job, replace(target, enabled=True), routed=True)
        except PbsError as error:
            refusals.append(f"{name}: {error.text}" + (f" ({error.hint})" if error.hint else ""))
            continue
        if target.enabled:
            cleared.job = moved
            return
        refusals.append(f"{name}: it is disabled")
        disabled = disabled or moved
    cause = WaitCause(
        "routing", f"No destination of the routing queue {queue.name} takes it now", "; ".join(refusals)
    )
    cleared.eligible_at = None
    if disabled:
        cleared.note(cause, Role.OPERATOR, "qenable", disabled.queue)
        cleared.job = disabled
    else:
        cleared.causes.append(cause)


def _queue(state: State, cleared: Cleared, now: int) -> None:
    queue = state.queues[cleared.job.queue]
    if queue.routes:
        return
    reservation = state.reservations.get(queue.reservation or "")
    if reservation and (reservation.phase != "running" or not any(reservation.schedule.first.placement)):
        cleared.causes.append(_not_open(state, reservation))
        start, _, placement = reservation.schedule.first
        known = cleared.eligible_at is not None and reservation.booked and any(placement)
        cleared.eligible_at = max(start, cleared.eligible_at or now) if known else None
        cleared.opens_at = start if reservation.booked and all(placement) else None
        # So that the estimate can play its jobs forward. They have no nodes until it begins.
        cleared.queues = (replace(queue, started=True),) if known else ()
    elif not queue.started:
        cleared.note(
            WaitCause("queue", f"The queue {queue.name} is stopped"), Role.OPERATOR, "qstart", queue.name
        )
        cleared.queues = (replace(queue, started=True),)
        cleared.eligible_at = None


def _not_open(state: State, reservation: Reservation) -> WaitCause:
    start, end, placement = reservation.schedule.first
    subject = f"Its reservation {reservation.id}"
    if not reservation.booked:
        return WaitCause("reservation", f"{subject} is {reservation.phase}")
    if any(placement):
        return WaitCause("reservation", f"{subject} begins at {_moment(start)}")
    windows = [
        other.id
        for other in state.reservations.values()
        if other.maintenance and any(span[0] < end and start < span[1] for span in other.schedule.spans)
    ]
    text = f"{subject} has lost its nodes to maintenance, and waits for others"
    return WaitCause("reservation", text, ", ".join(windows))


def _moment(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))
