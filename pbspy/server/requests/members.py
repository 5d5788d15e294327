"""The calls behind `pbspy invite`, `pbspy revoke` and `pbspy doctor`."""

import json
import logging
import time
from collections.abc import AsyncIterator

from pbspy.ifl.calls import admin
from pbspy.server.core.site import members
from pbspy.server.core.txn import PORTION
from pbspy.server.requests.serving import JsonPayload, no_payload, served, verbatim
from pbspy.server.session import Session

log = logging.getLogger(__name__)


async def invite(session: Session, asked: admin.InvitationWish) -> str:
    members.check_invitation(session.state, session.caller, asked["names"], asked["seconds"])
    async for names in portions(session, asked["names"]):
        session.apply(members.invite, asked["role"], names, asked["digest"], asked["seconds"])
    log.info("%s invited %s for %d s", session.caller, ", ".join(asked["names"]), asked["seconds"])
    return ""


async def revoke(session: Session, names: list[str]) -> list[str]:
    members.check_revocation(session.state, session.caller, names)
    jobs: list[str] = []
    async for portion in portions(session, names):
        jobs += session.apply(members.revoke, portion)
    log.info("%s revoked the certificates of %s", session.caller, ", ".join(names))
    return list(dict.fromkeys(jobs))


async def portions(session: Session, names: list[str]) -> AsyncIterator[list[str]]:
    for at in range(0, len(names), PORTION):
        if at:
            await session.site.committer.keep_pace()
        yield names[at : at + PORTION]


async def report(session: Session, _: None) -> admin.MembersAnswer:
    joined = (each for each in session.state.members.values() if each.role == "mom" and each.membership)
    return admin.MembersAnswer(time=time.time(), expires={each.name: each.expires for each in joined})


SERVED = (
    served(admin.INVITE, JsonPayload(admin.InvitationWish), invite, verbatim),
    served(admin.REVOKE, JsonPayload(list[str]), revoke, json.dumps),
    served(admin.MEMBERS, no_payload, report, json.dumps),
)
