"""Choosing, among the jobs that a policy offers, the few that must give way."""

from dataclasses import dataclass

from pbspy.model.job import Job
from pbspy.sched.api import Victim
from pbspy.sched.capacity.free_amounts import ALL_SLOTS, SLOTS
from pbspy.sched.capacity.timeline import Claim
from pbspy.sched.cycle.candidate import Candidate
from pbspy.sched.fit.placement import Fit
from pbspy.sched.mirror.mirror import HeldResources, Mirror
from pbspy.sched.policies.view import ClusterView


@dataclass(frozen=True)
class Clearance:
    victims: list[Victim]
    fit: Fit  # once they have gone

    @property
    def slow_victims(self) -> list[Victim]:
        """Those that free their nodes only when their processes have ended."""
        return [victim for victim in self.victims if victim.how != "suspend" or is_leaving(victim)]

    @property
    def to_preempt_now(self) -> list[Victim]:
        """Nothing is suspended until the job can start at once."""
        if slow := self.slow_victims:
            return [victim for victim in slow if not is_leaving(victim)]
        return self.victims


def is_leaving(victim: Victim) -> bool:
    """It is on its way out already, so waiting for it costs nobody anything."""
    return victim.job.state == "E" or bool(victim.job.run and victim.job.run.stopping)


def clear_the_way(candidate: Candidate, offered: list[Victim], view: ClusterView) -> Clearance | None:
    """Leaves the timeline as it was."""
    room = _Room(candidate, view.mirror)
    found = None
    chosen: list[Job] = []
    try:
        for victim in sorted(offered, key=lambda victim: not is_leaving(victim)):
            if not room.evict(victim):
                continue
            if not is_leaving(victim) and any(
                view.policies.answers("spares", candidate.shape, victim.job, chosen, view)
            ):
                room.restore(victim)
                continue
            chosen.append(victim.job)
            if found := room.place():
                break
        if not found:
            return None
        # The last one was needed. An earlier one may not be, now that the others have gone.
        for victim, _, _ in reversed(list(room.evicted.values())[:-1]):
            room.restore(victim)
            if without := room.place():
                found = without
            else:
                room.evict(victim)
        return Clearance([victim for victim, _, _ in room.evicted.values()], found)
    finally:
        for victim, _, _ in list(room.evicted.values()):
            room.restore(victim)


class _Room:
    def __init__(self, candidate: Candidate, mirror: Mirror) -> None:
        self.evicted: dict[str, tuple[Victim, HeldResources, Claim]] = {}
        self._candidate = candidate
        self._mirror = mirror
        self._nodes = candidate.nodes_after_preemption
        # Nodes that are ruled out until all of their jobs have gone.
        self._crowded = self._nodes & ~candidate.nodes
        self._pools = {take[0] for take in candidate.demand.pools}
        self._of_use = 0
        for need in candidate.demand.needs:
            self._of_use |= mirror.table.whole_hosts(need.suitable & self._nodes)

    def evict(self, victim: Victim) -> bool:
        """Unless that could not help. Jobs in reservations are on another calendar, and so are safe."""
        job = victim.job
        calendar = self._candidate.calendar
        holding = self._mirror.holdings.get(job.id)
        if not holding or holding.calendar is not calendar or job.id in self.evicted:
            return False
        if job.id not in self._mirror.known_jobs.running:
            return False
        takes = holding.claim.takes
        if not any(name in self._pools or (name == SLOTS and mask & self._of_use) for name, _, mask in takes):
            return False
        stays = victim.how == "suspend" and not is_leaving(victim)
        kept = tuple(filter(self._mirror.kept_when_suspended, takes)) if stays else ()
        remainder = Claim(job.id, 0, holding.claim.end, kept)
        calendar.release(holding.claim)
        calendar.promise(remainder, holding.at_the_latest)
        self.evicted[job.id] = victim, holding, remainder
        return True

    def restore(self, victim: Victim) -> None:
        _, holding, remainder = self.evicted.pop(victim.job.id)
        holding.calendar.release(remainder)
        holding.calendar.promise(holding.claim, holding.at_the_latest)

    def place(self) -> Fit | None:
        candidate = self._candidate
        free = candidate.calendar.free_for(self._mirror.now, candidate.length)
        return candidate.place(free, candidate.nodes | self._crowded & free[SLOTS].get(ALL_SLOTS, 0))
