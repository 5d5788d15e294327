"""The calls behind `pbspy invite`, `pbspy revoke` and `pbspy doctor`."""

import json
import logging
import time
from typing import Literal

import msgspec

from pbspy.server.core import members
from pbspy.server.requests.payload import parsed
from pbspy.server.session import Session

log = logging.getLogger(__name__)


class _Invitation(msgspec.Struct):
    role: Literal["mom", "server"]
    names: list[str]
    digest: str
    seconds: int


async def invite(session: Session, payload: str) -> str:
    asked = parsed(payload, _Invitation)
    session.apply(members.invite, asked.role, asked.names, asked.digest, asked.seconds)
    log.info("%s invited %s for %d s", session.caller, ", ".join(asked.names), asked.seconds)
    return ""


async def revoke(session: Session, payload: str) -> str:
    names = parsed(payload, list[str])
    jobs = session.apply(members.revoke, names)
    log.info("%s revoked the certificates of %s", session.caller, ", ".join(names))
    return json.dumps(jobs)


async def report(session: Session, _: str) -> str:
    """The server's clock, and when each node's certificate expires."""
    joined = (each for each in session.state.members.values() if each.role == "mom" and each.membership)
    return json.dumps({"time": time.time(), "expires": {each.name: each.expires for each in joined}})
