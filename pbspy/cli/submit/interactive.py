"""qsub's end of an interactive job: wait for the node to call, then join the terminal to it.

The opening is PBS's. A pbspy node proves itself with the job's token, and both sides then send tagged
frames (see `pbspy.framing`), which also carry window sizes and the exit status. From another host
it first asks for TLS, and checks our certificate against the fingerprint that ends the token. An OpenPBS
node proves itself by calling from a reserved port, and sends raw bytes.
"""

from __future__ import annotations

import fcntl
import hmac
import os
import select
import signal
import socket
import struct
import sys
import termios
import time
import tty
from collections import Counter

from pbspy import framing
from pbspy.ifl import x11
from pbspy.ifl.loopback import is_local, peer_uid, root_uid

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pbspy.cli.submit.display import UsersDisplay
    from pbspy.cli.submit.pinned import PinnedTls

_ID_SIZE = 276
_TEXT_SIZE = 80
_CONTROLS = (termios.VINTR, termios.VQUIT, termios.VERASE, termios.VKILL, termios.VEOF, termios.VSUSP)
_CHECK_SECONDS = 2
_MAX_CALLERS = 64
_ASKS_FOR_TLS = b"TLS"


def _window() -> tuple[int, ...]:
    return struct.unpack("4H", fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))


def _say(text: str) -> None:
    print(text, flush=True)


class _Call:
    """One that has yet to prove itself."""

    def __init__(self, host: str, port: int) -> None:
        self.host = host
        self.port = port
        self.said = b""
        self.encrypted = False


class Listener:
    """Give the job `port` as its `interactive` attribute, and `variables` in its Variable_List."""

    def __init__(self, loopback: bool, openpbs: bool = False) -> None:
        self._socket = socket.create_server(("127.0.0.1" if loopback else "", 0))
        self._openpbs = openpbs
        self._token = os.urandom(16).hex()
        self._tls: PinnedTls | None = None
        if not loopback and not openpbs:
            from pbspy.cli.submit import pinned  # A cluster on one host needs no cryptography.

            self._tls = pinned.PinnedTls()
            self._token += f".{self._tls.fingerprint}"
        self._display: UsersDisplay | None = None
        self._callers: dict[socket.socket, _Call] = {}
        self.port: int = self._socket.getsockname()[1]
        self.status: int | None = None  # after `attend`: how the shell or command ended, if the node said
        self.variables = {"PBS_O_INTERACTIVE_AUTH_METHOD": "resvport", "PBSPY_INTERACTIVE_TOKEN": self._token}
        if loopback:
            self.variables["PBSPY_INTERACTIVE_LOOPBACK"] = "1"

    def forward_x11(self, display: str) -> None:
        """Before `variables` are read."""
        from pbspy.cli.submit.display import UsersDisplay

        self._display = UsersDisplay(display)
        self.variables[x11.COOKIE_VARIABLE] = self._display.cookie.hex()

    def attend(self, job_id: str, exists: Callable[[], bool], delete: Callable[[], None]) -> int:
        """Return qsub's exit status. `exists` says whether the job is still worth waiting for."""
        for number in signal.SIGTERM, signal.SIGHUP:
            signal.signal(number, signal.default_int_handler)
        try:
            _say(f"qsub: waiting for job {job_id} to start")
            session = self.await_node(job_id, exists)
        except KeyboardInterrupt:
            delete()
            _say(f"\nqsub: job {job_id} deleted")
            return 128 + signal.SIGINT
        if session is None:
            print(f"qsub: job {job_id} apparently deleted", file=sys.stderr)
            return 1
        _say(f"qsub: job {job_id} ready\n")
        if self._display:
            session.forward_to(self._display)
        session.run()
        self.status = session.status
        _say(f"\nqsub: job {job_id} completed")
        return session.exit_code

    def await_node(self, job_id: str, exists: Callable[[], bool]) -> InteractiveSession | None:
        """After an interrupt the port stays ours, for the job may start before it has been deleted."""
        session = self._await_node(job_id, exists)
        for opened in self._socket, *self._callers:
            opened.close()
        return session

    def _await_node(self, job_id: str, exists: Callable[[], bool]) -> InteractiveSession | None:
        next_check = time.monotonic() + _CHECK_SECONDS
        while True:
            pause = max(0, next_check - time.monotonic())
            for ready in select.select([*self._callers, self._socket], [], [], pause)[0]:
                if ready is self._socket:
                    self._accept()
                elif session := self._hear(ready, job_id):
                    return session
            if time.monotonic() >= next_check:
                if not exists():
                    return None
                next_check = time.monotonic() + _CHECK_SECONDS

    def _accept(self) -> None:
        caller, (host, port) = self._socket.accept()
        caller.setblocking(False)
        caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        caller.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._callers[caller] = _Call(host, port)
        if len(self._callers) > _MAX_CALLERS:
            [(busiest, _)] = Counter(call.host for call in self._callers.values()).most_common(1)
            self._drop(next(other for other, call in self._callers.items() if call.host == busiest))

    def _drop(self, caller: socket.socket) -> None:
        del self._callers[caller]
        caller.close()

    def _hear(self, caller: socket.socket, job_id: str) -> InteractiveSession | None:
        try:
            return self._read_opening(caller, self._callers[caller], job_id)
        except BlockingIOError:
            return None
        except OSError:
            self._drop(caller)
            return None

    def _read_opening(self, caller: socket.socket, call: _Call, job_id: str) -> InteractiveSession | None:
        if not (more := caller.recv(_ID_SIZE - len(call.said))):
            raise ConnectionResetError
        call.said += more
        if len(call.said) < _ID_SIZE:
            return None
        name, _, word = call.said.rstrip(b"\0").partition(b"\0")
        if name != job_id.encode():
            raise PermissionError
        if word == _ASKS_FOR_TLS and self._tls and not call.encrypted:
            self._callers[self._tls.wrap(caller)] = call
            del self._callers[caller]
            call.said = b""
            call.encrypted = True
            return None
        knows_token = hmac.compare_digest(word, self._token.encode())
        if not knows_token and not (self._openpbs and _is_roots(caller, call)):
            raise PermissionError
        del self._callers[caller]
        caller.setblocking(True)
        return InteractiveSession(
            self._tls.unwrap(caller) if self._tls and call.encrypted else caller, knows_token
        )


def _is_roots(caller: socket.socket, call: _Call) -> bool:
    if is_local(caller.getsockname(), caller.getpeername()) and peer_uid(caller) != root_uid():
        return False
    return call.port < 1024


class InteractiveSession:
    def __init__(self, node: socket.socket, framed: bool) -> None:
        self.node = node
        self._framed = framed
        self._unsent = bytearray()
        self._inbound = bytearray()
        # With frames, a connection that ends without a status means that the node was lost.
        self.exit_code = 1 if framed else 0
        self.status: int | None = None
        self._display: UsersDisplay | None = None

    def forward_to(self, display: UsersDisplay) -> None:
        self._display = display
        display.forward(self._unsent.extend)

    def run(self) -> None:
        settings = termios.tcgetattr(0)
        self._unsent += os.fsencode(f"TERM={os.environ.get('TERM', 'unknown')}")[: _TEXT_SIZE - 1].ljust(
            _TEXT_SIZE, b"\0"
        )
        self._unsent += b"".join(settings[6][index] for index in _CONTROLS)
        self._unsent += (b"WINSIZE %d,%d,%d,%d" % _window()).ljust(_TEXT_SIZE, b"\0")
        self.node.setblocking(False)
        resized, notify = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGWINCH, lambda *_: None)
        signal.set_wakeup_fd(notify, warn_on_full_buffer=False)
        tty.setraw(0, termios.TCSADRAIN)
        try:
            while self._turn(resized):
                pass
        except OSError:
            pass  # the node or the terminal has gone
        finally:
            self.node.close()
            termios.tcsetattr(0, termios.TCSADRAIN, settings)

    def _turn(self, resized: int) -> bool:
        node = self.node.fileno()
        sources = [node, resized]
        sinks = [node] if self._unsent else []
        has_room = len(self._unsent) < framing.BUFFER
        if has_room:
            sources.append(0)
        windows = self._display.connections.watches(has_room) if self._display else {}
        sources += [each for each, (events, _) in windows.items() if events & select.POLLIN]
        sinks += [each for each, (events, _) in windows.items() if events & select.POLLOUT]
        if self._display and self._display.connections.backlog > framing.BUFFER:
            sources.remove(node)  # until the display has caught up
        readable, writable, _ = select.select(sources, sinks, [])
        for ready in windows.keys() & {*readable, *writable}:
            windows[ready][1]()
        if node in readable:
            if not (data := self.node.recv(framing.BUFFER)):
                return False
            self._receive(data)
        if node in writable:
            self._send()
        if resized in readable and os.read(resized, 4096) and self._framed:
            self._queue(framing.WINDOW, framing.WINDOW_BODY.pack(*_window()))
        if 0 in readable:
            if not (typed := os.read(0, framing.BUFFER)):
                return False
            self._queue(framing.DATA, typed)
        return True

    def _send(self) -> None:
        try:
            del self._unsent[: self.node.send(self._unsent)]
        except ConnectionError:
            self._unsent.clear()  # the job's last output may still be waiting to be read

    def _queue(self, kind: bytes, body: bytes) -> None:
        self._unsent += framing.tagged(kind, body) if self._framed else body

    def _receive(self, data: bytes) -> None:
        if not self._framed:
            _show(data)
            return
        self._inbound += data
        for kind, body in framing.take_tagged(self._inbound):
            if kind == framing.DATA:
                _show(body)
            elif kind in (framing.X11, framing.X11_OPENED) and self._display:
                self._display.receive(kind, body)
            elif kind == framing.STATUS:
                status, logged_out = framing.STATUS_BODY.unpack(body)
                # As in PBS, leaving a shell is no failure, whatever its last command returned.
                self.status = status
                self.exit_code = 0 if logged_out else as_exit_code(status)


def _show(data: bytes) -> None:
    while data:
        data = data[os.write(1, data) :]


def as_exit_code(status: int) -> int:
    if status < 0:
        return 1
    if status < 256:
        return status
    return 128 + status % 128
