"""Bearer tokens."""

import logging
import secrets
import time

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.record import Record
from pbspy.server.core import tokens
from pbspy.server.requests.payload import as_json, parsed
from pbspy.server.session import Session

MAX_TOKEN = 200
_SHOWN = ("id", "user", "host", "label", "created", "expires")

log = logging.getLogger(__name__)


class Wish(Record, frozen=True):
    lifetime: int
    label: str = ""


async def present(session: Session, text: str) -> str:
    """From now on the connection has the token's rights. After a refusal it has none, not its own."""
    session.bearer = text[:MAX_TOKEN]
    session.draft = session.advise = session.submitted = None
    session.hints = []
    caller = tokens.bearer_of(session.state, session.bearer, time.time())
    session.connection.count_as(caller.user, caller.host)
    return as_json({"user": caller.user, "role": caller.role.name.lower()})


async def issue(session: Session, payload: str) -> str:
    if session.bearer is not None:
        # Or a stolen token could outlive its expiry and its revocation.
        raise PbsError(errors.UNAUTHORIZED, hint="a token cannot be used to get another")
    wish, token_id = parsed(payload, Wish), secrets.token_hex(8)
    text = session.apply(tokens.issue, token_id, secrets.token_hex(32), wish.lifetime, wish.label)
    log.info("issued token %s to %s", token_id, session.caller)
    return as_json({"token": text} | _shown(session.state.tables["token"][token_id]))


async def listed(session: Session, _: str) -> str:
    found = tokens.visible(session.state, session.caller, time.time())
    return as_json([_shown(token) for token in sorted(found, key=lambda token: token.created)])


async def revoke(session: Session, payload: str) -> str:
    token_id = parsed(payload, str)
    session.apply(tokens.revoke, token_id)
    log.info("%s revoked token %s", session.caller, token_id)
    return "null"


def _shown(token: object) -> dict[str, object]:
    return {field: getattr(token, field) for field in _SHOWN}
