"""The nodes whose MOM is of an earlier release, and lacks a capability that some jobs need."""

from collections.abc import Mapping

from pbspy.model.job import Job
from pbspy.model.software import words_for_lack
from pbspy.sched.api import Exclusion
from pbspy.sched.capacity.nodes import NodeTable
from pbspy.sched.capacity.nodeset import NodeSet


class Lacks:
    def __init__(self) -> None:
        self._by_mom: dict[str, tuple[str, ...]] = {}

    def apply(self, lacking: Mapping[str, tuple[str, ...]]) -> bool:
        """Whether anything has changed."""
        changed = {mom: names for mom, names in lacking.items() if names != self._by_mom.get(mom, ())}
        for mom, names in changed.items():
            if names:
                self._by_mom[mom] = names
            else:
                del self._by_mom[mom]
        return bool(changed)

    def job_fields(self) -> tuple[str, ...]:
        """By which jobs must be told apart."""
        return ("needs",) if self._by_mom else ()

    def exclusions(self, job: Job, table: NodeTable) -> list[Exclusion]:
        found = []
        for need in job.needs:
            if moms := {mom for mom, names in self._by_mom.items() if need in names}:
                nodes = NodeSet(table.mask(at for at, node in enumerate(table.nodes) if node.mom in moms))
                found.append(Exclusion(nodes, words_for_lack(need, moms)))
        return found
