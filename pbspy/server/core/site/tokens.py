"""Issuing, checking and revoking bearer tokens."""

import hashlib
import hmac

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import Role
from pbspy.model.token import Token
from pbspy.model.values import parse_text
from pbspy.server.core.access import Caller, identify, require_host
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

MAX_LIFETIME = 366 * 86400
MAX_PER_USER = 100
MAX_LABEL = 100


def issue(txn: Txn, caller: Caller, token_id: str, secret: str, lifetime: int, label: str) -> str:
    """Returns the token's text."""
    if not 0 < lifetime <= MAX_LIFETIME:
        raise BadValue("a token lasts from 1 second to 366 days")
    if len(parse_text(label)) > MAX_LABEL:
        raise BadValue(f"a label has at most {MAX_LABEL} characters")
    tokens = txn.state.tables["token"]
    for token in [token for token in tokens.values() if token.expires <= txn.now]:
        txn.remove(token)
    if sum(token.user == caller.user for token in tokens.values()) >= MAX_PER_USER:
        raise PbsError(errors.INVALID_REQUEST, hint=f"a user may have {MAX_PER_USER} tokens; revoke some")
    text = f"pbspy_{token_id}_{secret}"
    txn.put(
        Token(
            id=token_id,
            digest=_digest(text),
            user=caller.user,
            host=caller.host,
            label=label,
            created=txn.now,
            expires=txn.now + lifetime,
        )
    )
    return text


def visible(state: State, caller: Caller, now: float) -> list[Token]:
    """A manager sees, and so may revoke, everybody's."""
    tokens: list[Token] = list(state.tables["token"].values())
    return [t for t in tokens if t.expires > now and (caller.role == Role.MANAGER or _is_own(caller, t))]


def _is_own(caller: Caller, token: Token) -> bool:
    return token.user == caller.user and (caller.user != "root" or token.host == caller.host)


def revoke(txn: Txn, caller: Caller, token_id: str) -> None:
    found = [token for token in visible(txn.state, caller, txn.clock) if token.id == token_id]
    if not found:
        raise PbsError(errors.INVALID_REQUEST, "No such token", hint="`pbspy token list` shows the ids")
    txn.remove(found[0])


def bearer_of(state: State, text: str, now: float) -> Caller:
    """The rights are looked up now, so a token loses whatever its user has lost since it was issued."""
    token: Token | None = state.tables["token"].get(text.removeprefix("pbspy_").partition("_")[0])
    if not token or not hmac.compare_digest(token.digest, _digest(text)) or token.expires <= now:
        raise PbsError(errors.BAD_CREDENTIAL, "The token is wrong, expired or revoked")
    require_host(state, token.host)
    return identify(state, token.user, token.host)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogateescape")).digest()
