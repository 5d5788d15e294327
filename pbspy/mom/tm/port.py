"""The loopback port for TM: whose each connection is, and each user's share of the MOM."""

import asyncio
import errno
import logging
import random
import resource
import select
import socket
from collections import deque
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import suppress
from typing import Any

from pbspy.ifl import dis, protocol
from pbspy.ifl.loopback import peer_uid

log = logging.getLogger(__name__)

MAX_REQUEST = 4 << 20
MAX_OPEN_REQUESTS = 200_000
# For each user:
MAX_CONNECTIONS = 4096
MAX_IN_HAND = 1 << 20  # requests that are being carried out; further ones wait
MAX_KEPT = 64 << 20  # replies that are owed or unread; the connection that asks for more is closed

_LEAST_IN_HAND = MAX_IN_HAND // 256
_KEPT_FOR_EACH = 150
_READ_SIZE = 4096
_CONNECTIONS_AT_ONCE = 32
_NUMBERS_AT_ONCE = 10_000
_OUT_OF_DESCRIPTORS_PAUSE = 0.2
# No user can take one of these, and NFS takes none below 665.
_RESERVED_PORTS = range(512, 665)
# Below the ports that the kernel hands out by itself, so that ours is still free after a restart.
_ORDINARY_PORTS = range(20_000, 32_000)

# A range stands for its numbers, which are encoded only as the caller reads them.
Reply = Sequence[bytes | range]


def bind(last: int, *, reserved: bool, in_use: bool) -> socket.socket:
    """The port that this MOM had before if it can be had, unless no run knows it and it could be better."""
    candidates = random.sample(_ORDINARY_PORTS, 100)
    if reserved:
        candidates[:0] = filter(_is_unassigned, random.sample(_RESERVED_PORTS, len(_RESERVED_PORTS)))
    if last and (in_use or not reserved or last in _RESERVED_PORTS):
        candidates.insert(0, last)
    for candidate in candidates:
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", candidate), backlog=MAX_CONNECTIONS)
    raise OSError("no loopback port is free for TM")


def _is_unassigned(port: int) -> bool:
    try:
        socket.getservbyport(port, "tcp")
    except OSError:
        return True
    return False


class UserShare:
    def __init__(self) -> None:
        self.connections: dict[TmConnection, None] = {}  # oldest first
        self.kept = 0
        self._in_hand = 0
        self._turns = asyncio.Lock()
        self._door = asyncio.Lock()
        self._room = asyncio.Event()
        # The loop would wake all the readers in one turn, however many there are.
        self._poller = select.epoll()
        self._readers: dict[int, asyncio.Future[None]] = {}
        asyncio.get_running_loop().add_reader(self._poller.fileno(), self._wake_some)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._poller.fileno())
        self._poller.close()

    def join(self, connection: "TmConnection", sock: socket.socket) -> None:
        self.connections[connection] = None
        self._poller.register(sock, select.EPOLLONESHOT)

    async def readable(self, sock: socket.socket) -> None:
        ready = self._readers[sock.fileno()] = asyncio.get_running_loop().create_future()
        self._poller.modify(sock, select.EPOLLIN | select.EPOLLONESHOT)
        await ready

    def _wake_some(self) -> None:
        for descriptor, _ in self._poller.poll(0, _CONNECTIONS_AT_ONCE):
            if (ready := self._readers.pop(descriptor, None)) and not ready.done():
                ready.set_result(None)

    async def turn(self) -> None:
        """However many wait here, at most one goes on in each turn of the loop."""
        async with self._turns:
            await asyncio.sleep(0)

    async def take_room(self, size: int) -> None:
        async with self._door:
            await asyncio.sleep(0)
            while self._in_hand + size > MAX_IN_HAND:
                self._room.clear()
                await self._room.wait()
            self._in_hand += size

    def free_room(self, size: int) -> None:
        self._in_hand -= size
        self._room.set()


Answerer = Callable[["TmConnection", bytes], Coroutine[Any, Any, None]]


class TmConnection:
    """Each request is answered once: by `send`, or by `dismiss` if it wants no reply."""

    def __init__(self, sock: socket.socket, uid: int, share: UserShare, answer: Answerer) -> None:
        self.uid = uid
        self.share = share
        self.closed = False
        self.on_close: list[Callable[[], object]] = []
        self._socket = sock
        self._answer = answer
        self._received = bytearray()
        self._replies: deque[Reply] = deque()
        self._open_requests = self._kept = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._start(self._read_requests())

    def send(self, reply: Reply) -> None:
        if self._keep(_weight(reply)):
            self._replies.append(reply)
            if len(self._replies) == 1:
                self._start(self._write_replies())

    def dismiss(self) -> None:
        self._open_requests -= 1
        self._keep(-_KEPT_FOR_EACH)

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self.share.kept -= self._kept
        for task in self._tasks:
            task.cancel()
        self._socket.close()
        for callback in self.on_close:
            callback()

    def _keep(self, size: int) -> bool:
        """Whether the connection is still open."""
        if not self.closed:
            self._kept += size
            self.share.kept += size
            if self.share.kept > MAX_KEPT or self._open_requests > MAX_OPEN_REQUESTS:
                log.warning("closing a TM connection of uid %d, which has too many replies due", self.uid)
                self.close()
        return not self.closed

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            if not isinstance(error, OSError | EOFError | dis.DisError):
                log.error("closing a TM connection after an internal error", exc_info=error)
            self.close()

    async def _read_requests(self) -> None:
        while not self.closed:
            _, length = protocol.read_header(await self._read(protocol.HEADER_SIZE))
            if length > MAX_REQUEST:
                raise dis.DisError(f"a request of {length} bytes")
            await self._read_request(length)

    async def _read_request(self, length: int) -> None:
        room = min(max(length, _LEAST_IN_HAND), MAX_IN_HAND)  # so a long one goes alone
        await self.share.take_room(room)
        try:
            request = await self._read(length)
        except BaseException:
            self.share.free_room(room)
            raise
        self._start(self._answer(self, request)).add_done_callback(lambda _: self.share.free_room(room))
        self._open_requests += 1
        self._keep(_KEPT_FOR_EACH)

    async def _read(self, size: int) -> bytes:
        while (missing := size - len(self._received)) > 0:
            await self.share.readable(self._socket)
            with suppress(BlockingIOError):
                if not (data := self._socket.recv(max(missing, _READ_SIZE))):
                    raise EOFError
                self._received += data
        data = bytes(self._received[:size])
        del self._received[:size]
        return data

    async def _write_replies(self) -> None:
        loop = asyncio.get_running_loop()
        while self._replies:
            await self.share.turn()
            for portion in _portions(self._replies[0]):
                await loop.sock_sendall(self._socket, portion)
                await self.share.turn()
            self._keep(-_weight(self._replies.popleft()))
            self.dismiss()


def _weight(reply: Reply) -> int:
    return sum(len(part) for part in reply if isinstance(part, bytes))


def _of_equal_length(numbers: range) -> Iterator[range]:
    start = numbers.start
    while start < numbers.stop:
        stop = min(numbers.stop, 10 ** len(str(start)))
        yield range(start, stop)
        start = stop


def _portions(reply: Reply) -> Iterator[bytes]:
    spans = [span for part in reply if isinstance(part, range) for span in _of_equal_length(part)]
    length = _weight(reply) + sum(len(span) * len(dis.integer(span[0])) for span in spans)
    ready = protocol.packet(b"")[:-4] + length.to_bytes(4)
    for part in reply:
        if isinstance(part, bytes):
            ready += part
            continue
        for span in _of_equal_length(part):
            prefix = dis.integer(span[0]).decode().removesuffix(str(span[0]))
            for at in range(0, len(span), _NUMBERS_AT_ONCE):
                ready += (prefix + prefix.join(map(str, span[at : at + _NUMBERS_AT_ONCE]))).encode()
                if len(ready) > _NUMBERS_AT_ONCE:
                    yield ready
                    ready = b""
    yield ready


class TmPort:
    def __init__(self, listener: socket.socket, answer: Answerer) -> None:
        self._listener = listener
        self._answer = answer
        self._shares: dict[int, UserShare] = {}  # of those who have a connection
        # The other half of the MOM's descriptors are for its runs.
        self._free = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
        listener.setblocking(False)
        self._accepting = asyncio.create_task(self._accept())

    def close(self) -> None:
        self._accepting.cancel()
        self._listener.close()
        for share in list(self._shares.values()):
            for connection in list(share.connections):
                connection.close()

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                self._meet((await loop.sock_accept(self._listener))[0])
                for _ in range(_CONNECTIONS_AT_ONCE):
                    self._meet(self._listener.accept()[0])
            except BlockingIOError:
                pass
            except OSError:
                await asyncio.sleep(_OUT_OF_DESCRIPTORS_PAUSE)

    def _meet(self, sock: socket.socket) -> None:
        uid = _caller_of(sock)
        if uid is not None and self._make_place(uid):
            self._admit(sock, uid)
        else:
            sock.close()

    def _make_place(self, uid: int) -> bool:
        """When all places are taken, the user who has the most gives one up."""
        held = len(self._shares[uid].connections) if uid in self._shares else 0
        if held >= MAX_CONNECTIONS:
            return False
        if self._free == 0:
            most = max((share.connections for share in self._shares.values()), key=len)
            if len(most) > held + 1:
                next(reversed(most)).close()
        return self._free > 0

    def _admit(self, sock: socket.socket, uid: int) -> None:
        def leave() -> None:
            self._free += 1
            del share.connections[connection]
            if not share.connections:
                self._shares.pop(uid).close()

        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if uid not in self._shares:
            self._shares[uid] = UserShare()
        share = self._shares[uid]
        connection = TmConnection(sock, uid, share, self._answer)
        connection.on_close.append(leave)
        share.join(connection, sock)
        self._free -= 1


def _caller_of(sock: socket.socket) -> int | None:
    try:
        return peer_uid(sock)
    except OSError as error:
        if error.errno != errno.ENOTCONN:
            log.error("the kernel does not say who calls for TM: %s", error)
        return None
