"""The calls that `pbspy web` and `pbspy token` make. Each takes and returns JSON, but `bearer`."""

from collections.abc import Awaitable, Callable

from pbspy.server.requests.web import board, events, jobs, metrics, tokens
from pbspy.server.session import Session

CALLS: dict[str, Callable[[Session, str], Awaitable[str]]] = {
    "bearer": tokens.present,
    "issue_token": tokens.issue,
    "list_tokens": tokens.listed,
    "revoke_token": tokens.revoke,
    "job_page": jobs.page,
    "job_summary": jobs.one,
    "events": events.follow,
    "board": board.snapshot,
    "metrics": metrics.snapshot,
}
