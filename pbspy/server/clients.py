"""Serving IFL: one task for each connection, one request at a time."""

import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from pbspy.ifl import errors, protocol
from pbspy.ifl.dis import DisError
from pbspy.ifl.errors import PbsError
from pbspy.server.connection import IDLE_SECONDS, MAX_PACKET, MAX_STRANGERS_PACKET, STALL_SECONDS, Connection
from pbspy.server.core.access import identify, require_host
from pbspy.server.core.tokens import bearer_of
from pbspy.server.identity import Identities, Peer
from pbspy.server.requests import HANDLERS
from pbspy.server.session import Services, Session

MAX_CONNECTIONS_PER_USER = 4096
MAX_STRANGERS_PER_HOST = 4096

log = logging.getLogger(__name__)


def _origin(peer: Peer) -> str:
    return peer.address[0] if peer.address else ""


class Clients:
    def __init__(
        self,
        services: Services,
        conf: dict[str, str],
        here: str,
        leading: Callable[[], Awaitable[None]] | None,
    ) -> None:
        self._services, self._leading = services, leading
        self._identities = Identities(services.site.state, services.accounts, conf, here)
        self._open: set[Connection] = set()
        self._per_user: Counter[str] = Counter()
        self._strangers: dict[str, dict[Connection, Peer]] = {}  # by host, oldest first

    def accept(self) -> Connection:
        return Connection(lambda connection: self._services.site.spawn(self._serve(connection)))

    def drop_overdue(self) -> None:
        now = time.monotonic()
        for strangers in self._strangers.values():
            for connection, peer in strangers.items():
                if not peer.user and now - connection.opened > STALL_SECONDS:
                    connection.abort()
        for connection in [each for each in self._open if each.deadline and each.deadline < now]:
            connection.abort()

    async def _serve(self, connection: Connection) -> None:
        self._open.add(connection)
        try:
            peer = await self._identities.meet(connection)
            try:
                await self._converse(connection, peer)
            finally:
                self._identities.part(peer)
        except OSError:
            pass
        finally:
            self._open.discard(connection)
            connection.close()

    def _note_stranger(self, connection: Connection, peer: Peer) -> None:
        """The oldest makes room, so that one user's silent connections cannot shut a host's others out."""
        strangers = self._strangers.setdefault(_origin(peer), {})
        strangers[connection] = peer
        if len(strangers) > MAX_STRANGERS_PER_HOST:
            oldest = next(iter(strangers))
            if not strangers.pop(oldest).user:
                oldest.abort()

    def _forget_stranger(self, connection: Connection, peer: Peer) -> None:
        strangers = self._strangers.get(_origin(peer), {})
        if strangers.pop(connection, None) and not strangers:
            del self._strangers[_origin(peer)]

    def _count(self, user: str) -> None:
        if self._per_user[user] >= MAX_CONNECTIONS_PER_USER:
            raise PbsError(errors.TOO_MANY_CONNECTIONS)
        self._per_user[user] += 1

    async def _converse(self, connection: Connection, peer: Peer) -> None:
        session, counted = Session(self._services, connection), None
        if not peer.user:
            self._note_stranger(connection, peer)
        try:
            while True:
                if peer.user and not counted:
                    self._forget_stranger(connection, peer)
                    self._count(peer.user)
                    counted = peer.user
                if not (request := await self._next_request(connection, peer)):
                    return
                with self._services.site.store_watch.attending(connection, request):
                    if self._leading:
                        await self._leading()
                    if request.type == protocol.CONNECT:
                        session.caches_settings = request.extension == "qsub-daemon"
                        await connection.send(protocol.reply_none(aux=int(request.extension == "pbspy")))
                    elif request.type == protocol.AUTHENTICATE:
                        await self._identities.authenticate(connection, peer, request)
                    else:
                        await self._answer(session, self._user(peer, request), peer.host, request)
        except PbsError as error:
            log.info("closing a connection from %s: %s %s", peer.host, error.text, error.hint)
            bare = error.code == errors.BAD_DIS
            await connection.send(
                protocol.reply_none(error.code) if bare else protocol.reply_text(error.text, error.code)
            )
        finally:
            self._forget_stranger(connection, peer)
            if counted:
                self._per_user[counted] -= 1

    async def _next_request(self, connection: Connection, peer: Peer) -> protocol.Request | None:
        try:
            # `pbs_iff` may vouch for this connection during the wait, which raises its limit.
            packet = await connection.read_packet(
                lambda: MAX_PACKET if peer.user else MAX_STRANGERS_PACKET, IDLE_SECONDS
            )
        except DisError as error:
            raise PbsError(errors.BAD_DIS, hint=str(error)) from None
        request = packet and protocol.decode_request(packet[1])
        return request if request and request.type != protocol.DISCONNECT else None

    def _user(self, peer: Peer, request: protocol.Request) -> str:
        if not peer.user or (peer.address and request.user != peer.user):
            raise PbsError(errors.BAD_CREDENTIAL)
        require_host(self._services.site.state, peer.host)
        return peer.user

    async def _answer(self, session: Session, user: str, host: str, request: protocol.Request) -> None:
        site, reply = session.site, None
        try:
            if session.bearer is None:
                session.caller = identify(site.state, user, host)
            else:
                session.caller = bearer_of(site.state, session.bearer, time.time())
            if request.type not in HANDLERS:
                raise PbsError(errors.UNSUPPORTED)
            reply = await HANDLERS[request.type](session, request)
        except PbsError as error:
            session.hint(error.hint)
            reply = protocol.reply_text(error.text, error.code)
        except ConnectionError:
            raise
        except Exception:
            log.exception("internal error in request %d of %s@%s", request.type, user, host)
            reply = protocol.reply_text(errors.TEXTS[errors.INTERNAL], errors.INTERNAL)
        if reply and request.type not in protocol.UNANSWERED:
            await site.durable()
            await session.connection.send(reply)
