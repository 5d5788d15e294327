"""Taking calls from a listening socket."""

import asyncio
import resource
import socket
import time
from collections.abc import Callable

from pbspy.ifl.loopback import is_local, peer_uid

BACKLOG = 4096
_AT_ONCE = 32
_OUT_OF_DESCRIPTORS_PAUSE = 0.2


class Acceptor:
    """The loop's own servers take one call in each round, so a busy daemon would take long over a crowd."""

    def __init__(self, listener: socket.socket, on_call: Callable[[socket.socket], None]) -> None:
        self._listener = listener
        self._on_call = on_call
        self._loop = asyncio.get_running_loop()
        self._pause: asyncio.TimerHandle | None = None
        self.emptied_at = time.time()  # when nobody was last left waiting
        listener.listen(BACKLOG)
        listener.setblocking(False)
        self._resume()

    def close(self) -> None:
        if self._pause:
            self._pause.cancel()
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()

    def _resume(self) -> None:
        self._loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        for _ in range(_AT_ONCE):
            try:
                caller = self._listener.accept()[0]
            except BlockingIOError:
                self.emptied_at = time.time()
                return
            except OSError:
                self._loop.remove_reader(self._listener.fileno())
                self._pause = self._loop.call_later(_OUT_OF_DESCRIPTORS_PAUSE, self._resume)
                return
            try:
                self._on_call(caller)
            except OSError:
                caller.close()


def handed_over(caller: socket.socket) -> socket.socket:
    """For a transport, which closes the descriptor itself. Closing `caller` then does nothing."""
    return socket.socket(fileno=caller.detach())


def descriptor_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def origin_of(caller: socket.socket) -> str:
    """Whose share a TCP caller uses until it has proved more. A user of this host has many addresses."""
    if caller.family == socket.AF_INET and is_local(caller.getsockname(), caller.getpeername()):
        return f"uid {peer_uid(caller)}"
    return f"address {caller.getpeername()[0]}"
