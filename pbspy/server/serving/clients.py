"""Serving IFL: one task for each connection, one request at a time."""

import asyncio
import logging
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from pbspy.ifl import errors, protocol
from pbspy.ifl.dis import DisError
from pbspy.ifl.errors import PbsError
from pbspy.link.acceptor import handed_over
from pbspy.link.shares import on_behalf_of
from pbspy.server.core.access import identify, require_host
from pbspy.server.core.site.tokens import bearer_of
from pbspy.server.port.commons import Commons
from pbspy.server.port.connection import (
    IDLE_SECONDS,
    MAX_PACKET,
    MAX_STRANGERS_PACKET,
    STALL_SECONDS,
    ClientConnection,
)
from pbspy.server.port.crowds import CrowdFreezer
from pbspy.server.requests import HANDLERS
from pbspy.server.serving.identity import ClientPeer, Identities
from pbspy.server.session import Services, Session
from pbspy.server.store import StoreError

if TYPE_CHECKING:
    from pbspy.server.serving.gate import Gate

_NO_ROOM = protocol.reply_text(errors.TEXTS[errors.TOO_MANY_CONNECTIONS], errors.TOO_MANY_CONNECTIONS)
COMPLAINTS_PER_SECOND = 10

log = logging.getLogger(__name__)


class Clients:
    def __init__(
        self,
        services: Services,
        conf: dict[str, str],
        gate: "Gate | None",
        leading: Callable[[], Awaitable[None]] | None,
    ) -> None:
        state = services.site.state
        self._services = services
        self._gate = gate
        self._leading = leading
        self._commons = Commons(state, self._evict)
        here = gate.host if gate else state.server.name
        self._identities = Identities(state, services.accounts, self._commons, conf, here, gate)
        self._open: dict[ClientConnection, tuple[ClientPeer, asyncio.Task[None]]] = {}
        self._complaints = 0  # in this second
        self._freezer = CrowdFreezer()

    def accept(self, caller: socket.socket) -> None:
        peer = self._identities.meet(caller)
        connection = peer.connection
        if not self._commons.connections.hold_newest(connection, connection.holder):
            caller.send(_NO_ROOM, socket.MSG_DONTWAIT)
            caller.close()
            self._complain(peer, "the server has no room for more")
            return
        task = self._services.site.spawn(self._serve(caller, peer))
        task.add_done_callback(partial(self._forget, caller, peer))
        self._open[connection] = peer, task
        self._freezer.note(len(self._open))

    def drop_overdue(self) -> None:
        """Each second."""
        now = time.monotonic()
        for connection, (peer, _) in self._open.items():
            is_late = connection.deadline is not None and connection.deadline < now
            if is_late or (peer.user is None and now - connection.opened > STALL_SECONDS):
                self._drop(connection)
        self._commons.resize()
        self._freezer.note(len(self._open))
        if self._complaints > COMPLAINTS_PER_SECOND:
            log.info("closed %d more connection(s)", self._complaints - COMPLAINTS_PER_SECOND)
        self._complaints = 0

    def _evict(self, connection: ClientConnection) -> None:
        self._complain(self._open[connection][0], "another caller needs the room")
        self._drop(connection)

    def _drop(self, connection: ClientConnection) -> None:
        """A user's request runs to its end, but a stranger may only be waiting for a lookup that hangs."""
        peer, task = self._open[connection]
        connection.abort()
        if peer.user is None:
            task.cancel()

    def _complain(self, peer: ClientPeer, reason: str) -> None:
        """Within limits, so that no client can fill the disk with the log."""
        self._complaints += 1
        if self._complaints <= COMPLAINTS_PER_SECOND:
            log.info("closing a connection of %s: %s", peer, reason)

    def _forget(self, caller: socket.socket, peer: ClientPeer, _: object) -> None:
        connection = peer.connection
        connection.abort()
        caller.close()
        self._identities.part(peer)
        self._commons.connections.release(connection)
        self._commons.memory.release(connection)
        del self._open[connection]

    async def _serve(self, caller: socket.socket, peer: ClientPeer) -> None:
        connection = peer.connection
        with suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(lambda: connection, handed_over(caller))
            await self._commons.time.run(self._converse(peer), lambda: connection.holder)
        connection.close()
        await connection.wait_closed()

    async def _converse(self, peer: ClientPeer) -> None:
        session = Session(self._services, peer.connection)
        try:
            await self._identities.name(peer)
            while await self._serve_request(session, peer):
                peer.connection.keep(session.kept_bytes())
        except PbsError as error:
            self._complain(peer, f"{error.text} {error.hint}")
            bare = error.code == errors.BAD_DIS
            peer.connection.close(
                protocol.reply_none(error.code) if bare else protocol.reply_text(error.text, error.code)
            )

    async def _serve_request(self, session: Session, peer: ClientPeer) -> bool:
        """False at the end of the conversation."""
        request = await self._next_request(peer)
        if request is None or request.type == protocol.DISCONNECT:
            return False
        with session.site.store_watch.attending(peer.connection, request):
            if self._leading:
                await self._leading()
            await self._dispatch(session, peer, request)
        return True

    async def _dispatch(self, session: Session, peer: ClientPeer, request: protocol.Request) -> None:
        connection = peer.connection
        if request.type == protocol.CONNECT:
            session.caches_settings = request.extension == "qsub-daemon"
            await connection.send(self._greeting(request))
        elif request.type == protocol.START_TLS:
            if self._gate is None:
                raise PbsError(errors.UNSUPPORTED, hint="this cluster has no certificate authority")
            await connection.start_tls(self._gate.context)
        elif request.type == protocol.AUTHENTICATE:
            await self._identities.authenticate(peer, request)
        else:
            await self._answer(session, self._user(peer, request), peer.host, request)

    async def _next_request(self, peer: ClientPeer) -> protocol.Request | None:
        try:
            # `pbs_iff` may vouch for this connection during the wait, which raises its limit.
            packet = await peer.connection.read_packet(
                lambda: MAX_PACKET if peer.user else MAX_STRANGERS_PACKET, IDLE_SECONDS
            )
        except DisError as error:
            raise PbsError(errors.BAD_DIS, hint=str(error)) from None
        if packet is None:
            return None
        for request in protocol.decode_in_steps(packet[1]):
            if request is None:
                await asyncio.sleep(0)
        return request

    def _greeting(self, request: protocol.Request) -> bytes:
        if request.extension != "pbspy":
            return protocol.reply_none()
        return protocol.reply_greeting(self._gate.authority_text if self._gate else "")

    def _user(self, peer: ClientPeer, request: protocol.Request) -> str:
        if not peer.user or (peer.address and request.user != peer.user):
            raise PbsError(errors.BAD_CREDENTIAL)
        require_host(self._services.site.state, peer.host)
        return peer.user

    async def _answer(self, session: Session, user: str, host: str, request: protocol.Request) -> None:
        site = session.site
        reply = None
        try:
            if session.bearer is None:
                session.caller = identify(site.state, user, host)
            else:
                session.caller = bearer_of(site.state, session.bearer, time.time())
            session.connection.count_as(session.caller.user, session.caller.host)
            on_behalf_of.set(session.caller.user)
            if request.type not in HANDLERS:
                raise PbsError(errors.UNSUPPORTED)
            reply = await HANDLERS[request.type](session, request)
        except PbsError as error:
            session.hint(error.hint)
            reply = protocol.reply_text(error.text, error.code)
        except ConnectionError:
            raise
        except StoreError as error:
            # Only a read: a commit that fails ends the server.
            log.warning("cannot answer request %d of %s@%s: %s", request.type, user, host, error)
            session.hint("the server cannot read its database now; try again")
            reply = protocol.reply_text(errors.TEXTS[errors.INTERNAL], errors.INTERNAL)
        except Exception:
            log.exception("internal error in request %d of %s@%s", request.type, user, host)
            reply = protocol.reply_text(errors.TEXTS[errors.INTERNAL], errors.INTERNAL)
        if request.type in (protocol.QUEUE_JOB, protocol.SUBMIT_JOB):
            session.submission_bytes = request.size
        if reply and request.type not in protocol.UNANSWERED:
            await site.durable()
            await session.connection.send(reply)
