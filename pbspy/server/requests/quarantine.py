"""What has been set aside, as `pbspy status` and `pbspy quarantine` ask about it."""

import logging
import shlex
from collections.abc import Iterator
from itertools import islice

import msgspec

from pbspy.ifl import errors
from pbspy.ifl.calls import admin
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.server.core.access import require
from pbspy.server.core.state import Quarantine
from pbspy.server.core.stored import recovery
from pbspy.server.requests.serving import JsonPayload, no_payload, served, verbatim
from pbspy.server.session import Session
from pbspy.server.status.listing import may_see

IN_STATUS = 20
LISTED = 1000
# Any user can list these with the PBS commands.
_PUBLIC_KINDS = ("server", "scheduler", "numbers", "queue", "node", "reservation")

log = logging.getLogger(__name__)


class ChoicePayload(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: str
    key: str
    next_number: int | None = None


def problems(session: Session) -> list[str]:
    shown = list(islice(_visible(session), IN_STATUS + 1))
    lines = [f"{each.id} is set aside: {each.cause}; {advice(each)}" for each in shown[:IN_STATUS]]
    if len(shown) > IN_STATUS:
        lines.append("more records are set aside; `pbspy quarantine` lists them")
    return lines


def advice(aside: Quarantine) -> str:
    key = shlex.quote(aside.key)
    release, remove = (f"`pbspy quarantine {verb} {aside.kind} {key}`" for verb in ("release", "remove"))
    match aside.kind:
        case "numbers":
            return f"no job is taken until `pbspy quarantine release numbers {key} --next NUMBER`"
        case "server" if aside.is_stand_in:
            return f"only root is let in and no job starts: set it up again with qmgr, then run {release}"
        case "server":
            return f"{release} releases it"
        case "hook":
            return f"no job is taken, changed or started until {remove}, or {release} once it is made anew"
        case "job" if aside.unreadable:
            return f"`qdel -W force {key}` removes it"
        case "job":
            return f"`qrls -h s {key}` releases it, and `qdel -W force {key}` removes it"
        case "reservation" if aside.unreadable:
            return f"`pbs_rdel {key}` removes it"
        case "reservation":
            return f"{release} releases it, and `pbs_rdel {key}` removes it"
        case "node":
            release = f"`pbsnodes -r {key}`"
    if aside.unreadable:
        return f"make it anew, or remove it with {remove}"
    lost = "its settings are lost: make them again with qmgr, then " if aside.is_stand_in else ""
    return f"{lost}{release} releases it, and {remove} removes it"


async def listing(session: Session, _: None) -> admin.QuarantinedAnswer:
    shown = list(islice(_visible(session), LISTED + 1))
    rows = [
        admin.QuarantinedRow(
            kind=each.kind, key=each.key, cause=each.cause, since=each.since, advice=advice(each)
        )
        for each in shown[:LISTED]
    ]
    return admin.QuarantinedAnswer(records=rows, more=len(shown) > LISTED)


async def release(session: Session, choice: ChoicePayload) -> str:
    aside = _chosen(session, choice)
    if choice.next_number is None:
        session.apply(recovery.release, aside)
    else:
        session.apply(recovery.go_on_from, aside, choice.next_number)
    log.info("%s released %s", session.caller, aside.id)
    return aside.id


async def remove(session: Session, choice: ChoicePayload) -> str:
    aside = _chosen(session, choice)
    session.apply(recovery.remove, aside)
    log.info("%s removed %s", session.caller, aside.id)
    return aside.id


def _chosen(session: Session, choice: ChoicePayload) -> Quarantine:
    require(session.caller, Role.MANAGER)
    if aside := recovery.find(session.state, choice.kind, choice.key):
        return aside
    named = ascii(f"{choice.kind} {choice.key}"[:300])[1:-1]
    raise PbsError(
        errors.INVALID_REQUEST, f"{named} is not set aside", hint="`pbspy quarantine` lists what is"
    )


def _visible(session: Session) -> Iterator[Quarantine]:
    state = session.state
    caller = session.caller
    for aside in state.quarantined.values():
        job = state.jobs.get(aside.key) if aside.kind == "job" else None
        if (
            caller.role > Role.USER
            or aside.kind in _PUBLIC_KINDS
            or (job and may_see(session.site, caller, job))
        ):
            yield aside


SERVED = (
    served(admin.QUARANTINED, no_payload, listing),
    served(admin.RELEASE_QUARANTINED, JsonPayload(ChoicePayload), release, verbatim),
    served(admin.REMOVE_QUARANTINED, JsonPayload(ChoicePayload), remove, verbatim),
)
