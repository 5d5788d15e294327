"""The nodes that the server bars a user's jobs from, because one of them could not start there."""

from collections.abc import Mapping

from pbspy.sched.api import Exclusion
from pbspy.sched.capacity.nodes import NodeTable
from pbspy.sched.capacity.nodeset import NodeSet

# Regrouping the backlog is dear, and a fault tends to come back.
_GROUPED_SECONDS = 3600


class Steering:
    def __init__(self) -> None:
        self._by_mom: dict[str, Mapping[str, str]] = {}
        self._by_user: dict[str, dict[str, str]] = {}  # the causes, by MOM
        self._exclusions: dict[str, tuple[NodeTable, Exclusion]] = {}
        self._grouped_until = 0

    def apply(self, barred: Mapping[str, Mapping[str, str]], now: int) -> bool:
        """Whether anything has changed."""
        changed = {mom: users for mom, users in barred.items() if users != self._by_mom.get(mom, {})}
        for mom, users in changed.items():
            for user in self._by_mom.get(mom, ()):
                del self._by_user[user][mom]
                if not self._by_user[user]:
                    del self._by_user[user]
            for user, cause in users.items():
                self._by_user.setdefault(user, {})[mom] = cause
            self._by_mom[mom] = users
        if changed:
            self._exclusions.clear()
            self._grouped_until = now + _GROUPED_SECONDS
        return bool(changed)

    def job_fields(self, now: int) -> tuple[str, ...]:
        """By which jobs must be told apart."""
        return ("user",) if self._by_user or now < self._grouped_until else ()

    def exclusions(self, user: str, table: NodeTable) -> list[Exclusion]:
        causes = self._by_user.get(user)
        if causes is None:
            return []
        if user not in self._exclusions or self._exclusions[user][0] is not table:
            mom = min(causes)
            where = mom if len(causes) == 1 else f"{mom} and {len(causes) - 1} more"
            nodes = NodeSet(table.mask(at for at, node in enumerate(table.nodes) if node.mom in causes))
            self._exclusions[user] = (
                table,
                Exclusion(nodes, f"its owner's jobs cannot start on {where}: {causes[mom]}"),
            )
        return [self._exclusions[user][1]]
