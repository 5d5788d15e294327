"""A listing of any length. It goes out in parts of bounded size, and waits for the reader."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from pbspy.server.commits.archive import PAGE
from pbspy.server.pace import Pace

PART_BYTES = 1 << 20

T = TypeVar("T")
# From the items of a part, and whether more parts follow.
MakePacket = Callable[[list[bytes], bool], bytes]


class LongReply:
    def __init__(self, make_packet: MakePacket, send: Callable[[bytes], Awaitable[None]]) -> None:
        self._make_packet = make_packet
        self._send = send
        self._pace = Pace()
        self._items: list[bytes] = []
        self._size = 0
        self._records = 0

    async def add_each(self, records: Iterable[T], encode: Callable[[T], bytes]) -> None:
        is_due = self._pace.is_due
        for record in records:
            if self._size >= PART_BYTES or self._records >= PAGE:
                await self._send_part()
            if is_due():
                await self._pace.keep()
            item = encode(record)
            self._items.append(item)
            self._size += len(item)
            self._records += 1

    async def add_together(self, items: Sequence[bytes], records: int) -> None:
        """These stay in one part."""
        if self._size >= PART_BYTES or self._records >= PAGE:
            await self._send_part()
        self._items += items
        self._size += sum(map(len, items))
        self._records += records
        await self._pace.keep()

    def last_part(self) -> bytes:
        return self._make_packet(self._items, False)

    async def _send_part(self) -> None:
        packet = self._make_packet(self._items, True)
        self._items = []
        self._size = 0
        self._records = 0
        await self._pace.keep()
        await self._send(packet)
