"""The jobs that a call may be about."""

import msgspec

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.indices import IndexSet
from pbspy.model.job import Job
from pbspy.server.core.access import Caller, is_owner, owner_of
from pbspy.server.core.state import State
from pbspy.server.session import Session
from pbspy.server.status import listing


class Payload(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


def sees_all_jobs(state: State, caller: Caller) -> bool:
    return state.server.query_other_jobs or caller.role > Role.USER


async def visible_job(session: Session, text: str) -> Job:
    """A job, array or subjob, live or finished, that the caller may see."""
    site = session.site
    found = await listing.whole_jobs(site, [text])
    if not found:
        raise PbsError(errors.UNKNOWN_JOB).about(text[:300])
    name, whole = found[text]
    if not listing.may_see(site, session.caller, whole):
        raise PbsError(errors.UNAUTHORIZED).about(whole.id)
    if not (name.inside and whole.array):
        return whole
    if name.index is None:
        raise PbsError(errors.INVALID_REQUEST, "Name the whole array or one subjob, not a range")
    if name.index not in whole.array.indices:
        raise PbsError(errors.UNKNOWN_JOB).about(text[:300])
    return (await anext(listing.subjobs(site, whole, IndexSet.of(name.index))))[0]


async def own_job(session: Session, text: str) -> Job:
    """For a job's output, script and variables, which not even a manager is given here."""
    job = await visible_job(session, text)
    if not is_owner(session.caller, job):
        raise PbsError(errors.UNAUTHORIZED, f"{job.id} belongs to {owner_of(job)}")
    return job
