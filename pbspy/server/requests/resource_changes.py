"""Changing or deleting a resource, which means looking at every job, reservation and node."""

from collections.abc import Sequence

from pbspy.model.attributes import Change
from pbspy.server.core.site import definitions
from pbspy.server.core.txn import Txn
from pbspy.server.pace import Pace
from pbspy.server.session import Session


async def change(session: Session, name: str, changes: Sequence[Change], *, delete: bool) -> None:
    """The search comes before the rule, which then looks only at the records that have changed since."""
    site = session.site
    changed: set[tuple[str, str]] = set()

    def note(txn: Txn) -> None:
        changed.update(place for place in txn.before if place[0] in definitions.USERS)

    site.on_change.append(note)
    try:
        if resource := definitions.own_resource(site.state, session.caller, name):
            await _require_unused(session, resource.name)
        if not delete:
            session.apply(definitions.set_resource, name, changes, changed)
            return
        while session.apply(definitions.clear_some_nodes, name, changed):
            await site.committer.keep_pace()
        session.apply(definitions.delete_resource, name, changed)
    finally:
        site.on_change.remove(note)


async def _require_unused(session: Session, name: str) -> None:
    pace = Pace()
    for kind in definitions.USERS:
        table = session.state.tables[kind]
        for key in list(table):
            definitions.require_unused_by(table.get(key), name)
            if pace.is_due():
                await pace.keep()
