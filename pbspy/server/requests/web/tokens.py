"""Bearer tokens."""

import logging
import secrets
import time

from pbspy.ifl import errors
from pbspy.ifl.calls.web import BearerAnswer, IssuedToken, TokenRow
from pbspy.ifl.errors import PbsError
from pbspy.model.record import Record
from pbspy.model.token import Token
from pbspy.server.core.site import tokens
from pbspy.server.session import Session

MAX_TOKEN = 200

log = logging.getLogger(__name__)


class TokenPayload(Record, frozen=True):
    lifetime: int
    label: str = ""


async def present(session: Session, text: str) -> BearerAnswer:
    """From now on the connection has the token's rights. After a refusal it has none, not its own."""
    session.bearer = text[:MAX_TOKEN]
    session.draft = session.advise = session.submitted = None
    session.hints = []
    caller = tokens.bearer_of(session.state, session.bearer, time.time())
    session.connection.count_as(caller.user, caller.host)
    return BearerAnswer(user=caller.user, role=caller.role.name.lower())


async def issue(session: Session, wish: TokenPayload) -> IssuedToken:
    if session.bearer is not None:
        # Or a stolen token could outlive its expiry and its revocation.
        raise PbsError(errors.UNAUTHORIZED, hint="a token cannot be used to get another")
    token_id = secrets.token_hex(8)
    text = session.apply(tokens.issue, token_id, secrets.token_hex(32), wish.lifetime, wish.label)
    log.info("issued token %s to %s", token_id, session.caller)
    return {"token": text, **_shown(session.state.tables["token"][token_id])}


async def listed(session: Session, _: None) -> list[TokenRow]:
    found = tokens.visible(session.state, session.caller, time.time())
    return [_shown(token) for token in sorted(found, key=lambda token: token.created)]


async def revoke(session: Session, token_id: str) -> None:
    session.apply(tokens.revoke, token_id)
    log.info("%s revoked token %s", session.caller, token_id)


def _shown(token: Token) -> TokenRow:
    return TokenRow(
        id=token.id,
        user=token.user,
        host=token.host,
        label=token.label,
        created=token.created,
        expires=token.expires,
    )
