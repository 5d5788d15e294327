"""The node's end of `pbspy run` without a terminal: three pipes joined to the caller's socket.

After the opening, both sides send tagged frames. A data frame is standard input
from the caller, where an empty one is its end, and standard output from here.
"""

import os
import select
from contextlib import suppress
from functools import partial

from pbspy import framing
from pbspy.framing import BUFFER, DATA, ERRORS, STATUS
from pbspy.mom.supervisor.account import CannotStart, JobOwner
from pbspy.mom.supervisor.calling import call
from pbspy.mom.supervisor.mailbox import Watches
from pbspy.mom.supervisor.plan import InteractiveCaller

_PATIENCE = 100  # for the caller to take the last output; the MOM replaces a supervisor that is silent longer


class Pipes:
    """Stands in for a `Terminal`. Nothing is dropped: a side that is not ready makes the other wait."""

    def __init__(self, caller: InteractiveCaller, job_id: str, owner: JobOwner) -> None:
        self.hung_up = False
        self.variables = {"TERM": "dumb"}
        self._inbound = bytearray()
        self._typed = bytearray()
        self._shown = bytearray()
        self._input_ended = False
        try:
            self._socket = call(caller, job_id, owner)
        except OSError as error:
            raise CannotStart(
                f"cannot reach pbspy run at {caller['host']}:{caller['port']}: {error}"
            ) from None
        self._socket.setblocking(False)
        self.device, feed = os.pipe()
        output, own_output = os.pipe()
        errors, own_errors = os.pipe()
        self.outputs = own_output, own_errors
        self._feed: int | None = feed
        self._drains = {output: DATA, errors: ERRORS}
        for descriptor in feed, output, errors:
            os.set_blocking(descriptor, False)
            if owner.foreign:  # or the job could not open /dev/stdout
                os.fchown(descriptor, owner.uid, -1)

    def watches(self) -> Watches:
        room = self.hung_up or len(self._shown) < BUFFER
        watches = {fd: (select.POLLIN, partial(self._drain, fd)) for fd in self._drains if room}
        if self.hung_up:
            return watches
        events = (select.POLLIN if len(self._typed) < BUFFER else 0) | (select.POLLOUT if self._shown else 0)
        feeding = {self._feed: (select.POLLOUT, self._feed_input)} if self._feed and self._typed else {}
        return {**watches, **feeding, self._socket.fileno(): (events | select.POLLRDHUP, self._serve_socket)}

    @property
    def backlog(self) -> int:
        return len(self._shown)

    def show(self, data: bytes, stream: int) -> None:
        self._queue(ERRORS if stream else DATA, data)

    def close(self, status: int, logged_out: bool) -> None:
        for descriptor in self._drains:
            while self._drain(descriptor):
                pass
        self._queue(STATUS, framing.STATUS_BODY.pack(status, logged_out))
        with suppress(OSError), self._socket:
            self._socket.settimeout(_PATIENCE)
            self._socket.sendall(self._shown)
            # Closing with unread input would reset the connection and lose the last output.
            while not self.hung_up and self._socket.recv(BUFFER):
                pass
        for descriptor in filter(None, (self.device, self._feed, *self.outputs, *self._drains)):
            os.close(descriptor)

    def _queue(self, kind: bytes, data: bytes) -> None:
        if not self.hung_up:
            self._shown += framing.tagged_in_parts(kind, data)

    def _drain(self, descriptor: int) -> bool:
        try:
            data = os.read(descriptor, BUFFER)
        except BlockingIOError:
            return False
        self._queue(self._drains[descriptor], data)
        return bool(data)

    def _feed_input(self) -> None:
        if self._feed is not None:
            with suppress(BlockingIOError):
                del self._typed[: os.write(self._feed, self._typed)]
            if self._input_ended and not self._typed:
                os.close(self._feed)
                self._feed = None

    def _serve_socket(self) -> None:
        poll = select.poll()
        poll.register(self._socket, select.POLLRDHUP)
        self.hung_up = bool(poll.poll(0))
        try:
            if self._shown:
                with suppress(BlockingIOError):
                    del self._shown[: self._socket.send(self._shown)]
            if len(self._typed) < BUFFER:
                with suppress(BlockingIOError):
                    self._unpack(self._socket.recv(BUFFER))
        except OSError:
            self.hung_up = True
        self._feed_input()

    def _unpack(self, data: bytes) -> None:
        self._inbound += data
        for _, body in framing.take_tagged(self._inbound):
            self._typed += body
            if not body:
                self._input_ended = True
