"""Choosing, among the jobs that a policy offers, the few that must give way."""

from dataclasses import dataclass

from pbspy.sched.api import Victim
from pbspy.sched.levels import ALL_SLOTS, SLOTS
from pbspy.sched.mirror import Holding, Mirror
from pbspy.sched.placement import Fit
from pbspy.sched.timeline import Claim
from pbspy.sched.trial import Trial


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


def clear_the_way(trial: Trial, offered: list[Victim], mirror: Mirror) -> Clearance | None:
    """Leaves the timeline as it was."""
    room = _Room(trial, mirror)
    found = None
    try:
        for victim in sorted(offered, key=lambda victim: not is_leaving(victim)):
            if room.evict(victim) and (found := room.place()):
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
    def __init__(self, trial: Trial, mirror: Mirror) -> None:
        self.evicted: dict[str, tuple[Victim, Holding, Claim]] = {}
        self._trial, self._mirror = trial, mirror
        self._nodes = trial.nodes_after_preemption
        # Nodes that are ruled out until all of their jobs have gone.
        self._crowded = self._nodes & ~trial.nodes
        self._pools = {take[0] for take in trial.demand.pools}
        self._of_use = 0
        for need in trial.demand.needs:
            self._of_use |= mirror.table.whole_hosts(need.suitable & self._nodes)

    def evict(self, victim: Victim) -> bool:
        """Unless that could not help. Jobs in reservations are on another ledger, and so are safe."""
        job, ledger = victim.job, self._trial.ledger
        holding = self._mirror.holdings.get(job.id)
        if not holding or holding.ledger is not ledger or job.id in self.evicted:
            return False
        if job.id not in self._mirror.roster.running:
            return False
        takes = holding.claim.takes
        if not any(name in self._pools or (name == SLOTS and mask & self._of_use) for name, _, mask in takes):
            return False
        stays = victim.how == "suspend" and not is_leaving(victim)
        kept = tuple(filter(self._mirror.kept_when_suspended, takes)) if stays else ()
        rest = Claim(job.id, 0, holding.claim.end, kept)
        ledger.release(holding.claim)
        ledger.promise(rest, holding.at_the_latest)
        self.evicted[job.id] = victim, holding, rest
        return True

    def restore(self, victim: Victim) -> None:
        _, holding, rest = self.evicted.pop(victim.job.id)
        holding.ledger.release(rest)
        holding.ledger.promise(holding.claim, holding.at_the_latest)

    def place(self) -> Fit | None:
        trial = self._trial
        free = trial.ledger.free_for(self._mirror.now, trial.length)
        return trial.place(free, trial.nodes | self._crowded & free[SLOTS].get(ALL_SLOTS, 0))
