"""Asking MOMs for parts of their runs' output."""

import asyncio
from collections.abc import Callable
from itertools import count

from pbspy.model.orders import Excerpt, ReadOutput
from pbspy.model.run import RunId

PATIENCE = 20


class Excerpts:
    def __init__(self) -> None:
        self._numbers = count()
        self._awaited: dict[tuple[str, int], asyncio.Future[Excerpt]] = {}

    async def fetch(
        self, mom: str, send: Callable[[ReadOutput], None], run: RunId, stream: int, offset: int
    ) -> Excerpt | None:
        """None if the MOM does not answer."""
        number = next(self._numbers)
        answer = self._awaited[mom, number] = asyncio.Future[Excerpt]()
        send(ReadOutput(run, number, stream, offset))
        try:
            return await asyncio.wait_for(answer, PATIENCE)
        except TimeoutError:
            return None
        finally:
            del self._awaited[mom, number]

    def receive(self, mom: str, excerpt: Excerpt) -> None:
        if (answer := self._awaited.get((mom, excerpt.number))) and not answer.done():
            answer.set_result(excerpt)
