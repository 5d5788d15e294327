"""Until an upgrade is finalised, a server of the previous release may take the store over after any commit.

It passes over kinds of records that it does not know, and drops such fields when it stores a record again.
Whatever it must not miss is therefore kept, meanwhile, in the form that it knows.
"""

from pbspy.model.job import Job
from pbspy.model.record import Record
from pbspy.server.core import quarantine
from pbspy.server.core.jobs.dependencies import downgrade
from pbspy.server.core.jobs.fanouts import working
from pbspy.server.core.reservations import periods
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

# By kind and key. None deletes a record.
Records = dict[tuple[str, str], Record | None]


def rows_changed_with(txn: Txn) -> Records:
    """Those to be stored again, though their own records are as they were."""
    return {("job", job_id): txn.state.jobs[job_id] for job_id in downgrade.changed_with(txn)}


def as_stored(state: State, records: Records) -> Records:
    stored = {place: record for place, record in records.items() if place[0] != "conditions"}
    for place, record in records.items():
        if isinstance(record, Job) and downgrade.is_stored_otherwise(state, record):
            stored[place] = downgrade.as_in_format_1(state, record)
    return stored


def stored_otherwise(state: State) -> Records:
    """All that must be stored again in the commit that raises the format."""
    records: Records = {("conditions", key): page for key, page in state.tables["conditions"].items()}
    for job in state.jobs.values():
        if downgrade.is_stored_otherwise(state, job):
            records["job", job.id] = job
    return records


def carry_on(txn: Txn) -> None:
    """A portion of the long tasks that the previous release would leave half done for ever."""
    working.carry_on(txn)
    if any(reservation.has_chores for reservation in txn.state.reservations.values()):
        periods.keep_time(txn)


def on_start(txn: Txn) -> None:
    """The previous release may have deleted or released a record, unaware that it was set aside."""
    for aside in list(txn.state.quarantined.values()):
        if aside.kind in ("job", "node", "queue", "reservation") and not aside.unreadable:
            quarantine.catch_up(txn, aside)
