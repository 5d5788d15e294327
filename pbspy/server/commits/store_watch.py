"""While the store does not answer, clients are told so instead of being left to wait."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pbspy.ifl import errors, protocol
from pbspy.ifl.errors import PbsError
from pbspy.server.commits.store_thread import PATIENCE_SECONDS, StoreThread
from pbspy.server.port.connection import ClientConnection

_SILENT = "The server's database does not answer"
REFUSED = f"{_SILENT}, so this request was not carried out"
UNDECIDED = f"{_SILENT}. This request may still take effect once it does: check before you repeat it"
# A client that greets a pair of servers takes any answer for the leader's, so it gets none from here.
_NEVER_TOLD = (protocol.CONNECT, protocol.START_TLS, protocol.AUTHENTICATE, *protocol.UNANSWERED)

log = logging.getLogger(__name__)


class StoreWatch:
    def __init__(self, writer: StoreThread, readers: Sequence[StoreThread]) -> None:
        self._writer = writer
        self._readers = readers
        self._ticks = 0
        self._was_stuck = False
        self._in_hand: dict[ClientConnection, tuple[int, int]] = {}  # the request's type, and when it came

    @contextmanager
    def attending(self, connection: ClientConnection, request: protocol.Request) -> Iterator[None]:
        """Around the whole of serving a request. After a refusal from here, close the connection."""
        # Whoever waits for a job expects to wait out any outage.
        if request.type in _NEVER_TOLD or (request.type == protocol.CALL and request.body[0] == "wait"):
            yield
            return
        if self._writer.is_stuck:
            # The stock library takes any reply to a Commit for a success.
            if request.type == protocol.COMMIT:
                raise ConnectionResetError
            raise PbsError(errors.SYSTEM, REFUSED)
        self._in_hand[connection] = request.type, self._ticks
        try:
            yield
        finally:
            self._in_hand.pop(connection, None)

    def tick(self) -> None:
        """Each second."""
        self._ticks += 1
        for thread in self._writer, *self._readers:
            thread.tick()
        is_stuck = self._writer.is_stuck or any(reader.is_stuck for reader in self._readers)
        if is_stuck and not self._was_stuck:
            log.error("the database has not answered for %d s", PATIENCE_SECONDS)
        elif self._was_stuck and not is_stuck:
            log.info("the database answers again")
        self._was_stuck = is_stuck
        if is_stuck:
            self._tell_those_who_wait()

    def _tell_those_who_wait(self) -> None:
        for connection, (kind, since) in list(self._in_hand.items()):
            if self._writer.is_stuck or self._ticks - since > PATIENCE_SECONDS:
                del self._in_hand[connection]
                connection.close(
                    b"" if kind == protocol.COMMIT else protocol.reply_text(UNDECIDED, errors.SYSTEM)
                )
