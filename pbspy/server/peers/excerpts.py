"""Asking MOMs for parts of their runs' output."""

import asyncio
from collections.abc import Callable

from pbspy.link.replies import AwaitedReplies
from pbspy.model.orders import Excerpt, ReadOutput
from pbspy.model.run import RunId

PATIENCE = 20


class Excerpts:
    def __init__(self) -> None:
        self._replies = AwaitedReplies[Excerpt]()

    async def fetch(
        self, mom: str, send: Callable[[ReadOutput], None], run: RunId, stream: int, offset: int
    ) -> Excerpt | None:
        """None if the MOM does not answer."""
        with self._replies.expect(mom) as (number, reply):
            send(ReadOutput(run, number, stream, offset))
            try:
                return await asyncio.wait_for(reply, PATIENCE)
            except TimeoutError:
                return None

    def receive(self, mom: str, excerpt: Excerpt) -> None:
        self._replies.settle(excerpt.number, excerpt, mom)
