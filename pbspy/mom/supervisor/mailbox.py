"""A supervisor's one place of waiting: for orders from the MOM, for children, and for other descriptors.

The MOM connects to the supervisor's own socket, and again after a restart. `messages` has what they say.
"""

import json
import os
import select
import signal
import socket
import sys
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress

from pbspy import framing
from pbspy.mom.supervisor import messages
from pbspy.mom.supervisor.messages import FromSupervisor, ToSupervisor

_MAX_UNSENT = 64 << 20

# By descriptor: the events to poll for, and what to do when one comes.
Watches = Mapping[int, tuple[int, Callable[[], object]]]


class Mailbox:
    def __init__(self, listener: socket.socket) -> None:
        self.orders: deque[ToSupervisor] = deque()
        self._listener = listener
        self._link: socket.socket | None = None
        self._received = bytearray()
        self._unsent = bytearray()
        self._wakeup, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._accept()

    @property
    def connected(self) -> bool:
        return self._link is not None

    def send(self, message: FromSupervisor) -> None:
        """Never waits. What a MOM misses, it gets when it takes the run again."""
        if self._link:
            self._unsent += framing.line(json.dumps(message).encode())
            self._flush()

    def next_order(self) -> ToSupervisor | None:
        """None if there is none. Those that this release does not know are refused on the way."""
        while self.orders:
            order = self.orders.popleft()
            if order["do"] in messages.VERBS:
                return order
            self.refuse(f"the order {order['do']!r}")
        return None

    def refuse(self, what: str) -> None:
        """For what a newer MOM has sent."""
        with suppress(OSError):
            print(f"supervisor {os.getpid()} does not know {what}", file=sys.stderr, flush=True)
        self.send(messages.NotUnderstood(unknown=what))

    def wait(self, seconds: float | None, others: Watches) -> None:
        watches = {self._wakeup: (select.POLLIN, self._drain_wakeup), **others}
        if self._link:
            events = select.POLLIN | (select.POLLOUT if self._unsent else 0)
            watches[self._link.fileno()] = (events, self._exchange)
        else:
            # Only now, so that an old MOM's last orders come before a new one's first.
            watches[self._listener.fileno()] = (select.POLLIN, self._accept)
        poll = select.poll()
        for descriptor, (events, _) in watches.items():
            poll.register(descriptor, events)
        for descriptor, _ in poll.poll(None if seconds is None else max(0, seconds) * 1000):
            watches[descriptor][1]()

    def _drain_wakeup(self) -> None:
        os.read(self._wakeup, 4096)

    def _accept(self) -> None:
        self._link, _ = self._listener.accept()
        self._link.setblocking(False)
        self.send(messages.SupervisorHello(pid=os.getpid()))

    def _exchange(self) -> None:
        self._flush()
        if not self._link:
            return
        try:
            data = self._link.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self.orders.extend(map(json.loads, framing.take_lines(self._received, data)))
        else:
            self._hang_up()

    def _flush(self) -> None:
        if self._link and self._unsent:
            with suppress(OSError):
                del self._unsent[: self._link.send(self._unsent)]
            if len(self._unsent) > _MAX_UNSENT:
                self._hang_up()

    def _hang_up(self) -> None:
        if self._link:
            self._link.close()
        self._link = None
        self._received.clear()
        self._unsent.clear()
