"""`pbspy finalise`: raising the store's format, which closes the way back to the previous release."""

import logging
from collections.abc import Iterator

import msgspec

from pbspy.ifl import errors
from pbspy.ifl.calls import admin
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.software import RELEASE, release_order
from pbspy.server.core.access import require
from pbspy.server.requests.serving import JsonPayload, served
from pbspy.server.session import Services, Session
from pbspy.server.store.schema import NEWEST_FORMAT

MOST_NAMED = 10

log = logging.getLogger(__name__)


class FinalisePayload(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    force: bool = False


def pending(services: Services) -> admin.PendingUpgrade | None:
    """For the health report."""
    if not services.site.committer.keeps_earlier_format:
        return None
    return {"format": NEWEST_FORMAT, "waits_for": _not_upgraded(services)}


async def finalise(session: Session, asked: FinalisePayload) -> admin.FinaliseAnswer:
    require(session.caller, Role.MANAGER)
    committer = session.site.committer
    was_pending = committer.keeps_earlier_format
    if was_pending:
        if (behind := _not_upgraded(session.services)) and not asked.force:
            text = f"Not all daemons run pbspy {RELEASE} yet: {behind}; upgrade them first, or use --force"
            raise PbsError(errors.BAD_STATE, text)
        committer.raise_format()
        session.hooks.note_execjob_hooks()
        log.info("%s finalises the upgrade: the store gets format %d", session.caller, NEWEST_FORMAT)
    await committer.durable()
    return {"format": NEWEST_FORMAT, "raised": was_pending}


def _not_upgraded(services: Services) -> str:
    """The connected daemons of an earlier release, in words."""
    present = release_order(RELEASE)
    names = [name for name, release in _connected(services) if release_order(release) < present]
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more


def _connected(services: Services) -> Iterator[tuple[str, str]]:
    if release := services.standby_release():
        yield "the standby", release
    if release := services.scheduler.release:
        yield "the scheduler", release
    for name, link in sorted(services.moms.links.items()):
        yield name, link.channel.software.release


SERVED = (served(admin.FINALISE, JsonPayload(FinalisePayload), finalise),)
