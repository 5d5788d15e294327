"""Following the feed."""

import time

from pbspy.ifl.calls.web import FeedAnswer, FeedEntry, FeedPosition
from pbspy.server.core.site.tokens import bearer_of
from pbspy.server.feed import News
from pbspy.server.requests.insight.finding import sees_all_jobs
from pbspy.server.requests.payload import parsed
from pbspy.server.session import Session

PATIENCE = 15
AT_ONCE = 1000


def position_in(payload: str) -> FeedPosition | None:
    return parsed(payload, FeedPosition) if payload else None


async def follow(session: Session, since: FeedPosition | None) -> FeedAnswer:
    """What came after a position, once there is any. Without a position, only where the feed is now."""
    site = session.site
    feed = site.feed
    if since == FeedPosition(epoch=site.epoch, number=feed.count):
        await session.connection.unless_abandoned(feed.next_change(PATIENCE))
    caller = session.caller if session.bearer is None else bearer_of(site.state, session.bearer, time.time())
    if since is None:
        return FeedAnswer(epoch=site.epoch, number=feed.count, gap=False, events=[])
    news = feed.after(since["number"], AT_ONCE) if since["epoch"] == site.epoch else None
    if news is None:
        return FeedAnswer(epoch=site.epoch, number=feed.count, gap=True, events=[])
    sees_all = sees_all_jobs(site.state, caller)
    events = [
        (number, _as_entry(each))
        for number, each in enumerate(news, since["number"] + 1)
        if sees_all or each.owner in (None, caller.user)
    ]
    return FeedAnswer(epoch=site.epoch, number=since["number"] + len(news), gap=False, events=events)


def _as_entry(news: News) -> FeedEntry:
    return FeedEntry(
        time=news.time,
        kind=news.kind,
        what=news.what,
        name=news.name,
        state=news.state,
        owner=news.owner,
        queue=news.queue,
        exit_status=news.exit_status,
    )
