"""Following the feed."""

import time

from pbspy.model.record import Record
from pbspy.server.core.tokens import bearer_of
from pbspy.server.requests.insight.finding import sees_all_jobs
from pbspy.server.requests.payload import as_json, parsed
from pbspy.server.session import Session

PATIENCE = 15
AT_ONCE = 1000


class Position(Record, frozen=True):
    """An entry of the feed. Each start of the server is a new epoch."""

    epoch: int
    number: int


async def follow(session: Session, payload: str) -> str:
    """What came after a position, once there is any. Without a position, only where the feed is now."""
    site, feed, since = session.site, session.site.feed, parsed(payload, Position) if payload else None
    if since == Position(site.epoch, feed.count):
        await session.connection.unless_abandoned(feed.next_change(PATIENCE))
    caller = session.caller if session.bearer is None else bearer_of(site.state, session.bearer, time.time())
    news = feed.after(since.number, AT_ONCE) if since and since.epoch == site.epoch else None
    if since is None or news is None:
        return as_json({"epoch": site.epoch, "number": feed.count, "gap": bool(since), "events": []})
    sees_all = sees_all_jobs(site.state, caller)
    events = [
        (number, each._asdict())
        for number, each in enumerate(news, since.number + 1)
        if sees_all or each.owner in (None, caller.user)
    ]
    return as_json({"epoch": site.epoch, "number": since.number + len(news), "gap": False, "events": events})
