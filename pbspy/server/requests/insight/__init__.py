"""The calls behind `pbspy why`, `history`, `retry`, `logs` and `top`. Each takes and gives a JSON object."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.server.requests.insight import history, output, overview, retry, why
from pbspy.server.requests.payload import parsed
from pbspy.server.session import Session

MAX_PAYLOAD = 1 << 16

T = TypeVar("T")
Call = Callable[[Session, str], Awaitable[str]]


def _typed(
    handler: Callable[[Session, T], Awaitable[Any]],
    request: type[T],
    encode: Callable[[Any], str] = json.dumps,
) -> Call:
    async def call(session: Session, payload: str) -> str:
        if len(payload) > MAX_PAYLOAD:
            raise PbsError(errors.INVALID_REQUEST, f"A call may carry {MAX_PAYLOAD} characters")
        # Not msgspec: a job's variables may hold bytes that are not UTF-8.
        return encode(await handler(session, parsed(payload, request)))

    return call


CALLS: dict[str, Call] = {
    "why": _typed(why.why, why.Request),
    "dry_run": _typed(why.dry_run, why.DryRun),
    "history": _typed(history.page, history.Request),
    "summary": _typed(history.summary, history.SummaryRequest),
    "resubmission": _typed(retry.resubmission, retry.Request, str),
    "output": _typed(output.excerpt, output.Request),
    "overview": _typed(overview.overview, overview.Request),
    "share": _typed(overview.share, overview.ShareRequest),
}
