"""Setting and deleting nodes. One request may be for thousands, which then go in portions."""

from collections.abc import Sequence

from pbspy.model.attributes import Change, Role
from pbspy.server.core.access import require
from pbspy.server.core.site import nodes
from pbspy.server.core.txn import PORTION
from pbspy.server.session import Session


async def change(session: Session, name: str, changes: Sequence[Change] | None, *, by_host: bool) -> None:
    """Without `changes`, they are deleted. A refusal leaves the portions before it done."""
    require(session.caller, Role.MANAGER if changes is None else Role.OPERATOR)
    names = [node.name for node in nodes.find_nodes(session.state, name, by_host=by_host)]
    at_once = max(1, PORTION // max(1, len(changes or ())))
    for at in range(0, len(names), at_once):
        if at:
            await session.site.committer.keep_pace()
        session.apply(nodes.change_each, names[at : at + at_once], changes)
