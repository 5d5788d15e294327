"""What must happen before a rule can give a job dependencies: reading the history, and any long search."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from pbspy.model.job import Dependency, Job
from pbspy.server.core.jobs.dependencies import rings
from pbspy.server.core.jobs.dependencies.targets import SHORT_LIST, Targets, name_in
from pbspy.server.core.lookup import by_number
from pbspy.server.core.txn import Txn
from pbspy.server.pace import Pace
from pbspy.server.session import Session
from pbspy.server.store import NO_INDEX


@asynccontextmanager
async def looked_up(session: Session, job: Job, given: Sequence[Dependency]) -> AsyncIterator[Targets]:
    """The rule must run inside the block, where no target can end unnoticed."""
    targets = Targets(given)
    listeners = session.site.on_change
    pace = Pace()

    def note(txn: Txn) -> None:
        targets.note_finished(txn.finished)

    listeners.append(note)
    try:
        for at in range(0, len(given), SHORT_LIST):
            await pace.keep()
            await _read_history(session, targets, given[at : at + SHORT_LIST])
            targets.look_up(session.state, session.caller, job, SHORT_LIST)
        for _ in rings.search(session.state, job, targets):
            if pace.is_due():
                await pace.keep()
        await pace.keep()
        yield targets
    finally:
        listeners.remove(note)


async def _read_history(session: Session, targets: Targets, conditions: Sequence[Dependency]) -> None:
    state = session.state
    numbers = {name.number for each in conditions if (name := name_in(state, each))}
    missing = [
        number for number in numbers if not by_number(state, number) and number not in targets.finished
    ]
    if missing and state.server.job_history_enable:
        await session.site.durable()
        found = await session.site.archive.finished((number, NO_INDEX) for number in missing)
        targets.note_finished(found.values())
