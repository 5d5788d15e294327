"""Matching replies to the numbered requests that wait for them."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Generic, TypeVar

ReplyT = TypeVar("ReplyT")


class AwaitedReplies(Generic[ReplyT]):
    """A reply that is late, repeated or from another peer than the one asked is dropped."""

    def __init__(self, first_number: int = 0) -> None:
        self._numbers = count(first_number)
        self._awaited: dict[int, tuple[str, asyncio.Future[ReplyT]]] = {}

    @contextmanager
    def expect(self, peer: str = "") -> Iterator[tuple[int, asyncio.Future[ReplyT]]]:
        """A number to send with a request, and its reply to await inside the block.

        `peer` is for a table that serves several peers.
        """
        number = next(self._numbers)
        reply = asyncio.Future[ReplyT]()
        self._awaited[number] = peer, reply
        try:
            yield number, reply
        finally:
            del self._awaited[number]

    def settle(self, number: int, value: ReplyT, peer: str = "") -> bool:
        """Whether anyone was waiting for it."""
        if number not in self._awaited:
            return False
        asked, reply = self._awaited[number]
        if asked != peer or reply.done():
            return False
        reply.set_result(value)
        return True

    def unanswered(self) -> list[asyncio.Future[ReplyT]]:
        """For whoever must tell the waiters that their link has broken."""
        return [reply for _, reply in self._awaited.values() if not reply.done()]
