"""How a daemon reaches the others: by Unix sockets on one host, by mutual TLS once pbs.conf names a port.

Over TLS a server answers a greeting with a `Verdict`, but only when it leads. Callers therefore stay
connected to the standby too, and learn of a takeover at once, with no heartbeats and no rush of handshakes.
"""

import asyncio
import logging
import ssl
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path

from pbspy.link import channel
from pbspy.link.channel import REFUSED_SECONDS, Channel, Distrust
from pbspy.link.channel import Verdict as Verdict
from pbspy.link.daemon import server_address
from pbspy.link.listener import TlsListener
from pbspy.link.tls import MOM, SERVER, Credentials, Peer

DEFAULT_LINK_PORT = 17001
DEFAULT_MOM_PORT = 15002
QUEUE_SECONDS = 3600  # calling again would only lose the place in the server's queue

log = logging.getLogger(__name__)

Address = tuple[str, int]


def has_many_hosts(conf: Mapping[str, str]) -> bool:
    return bool(conf.get("PBSPY_LINK_PORT"))


def port_in(conf: Mapping[str, str], key: str, default: int = 0) -> int:
    text = conf.get(key) or str(default)
    if not (text.isascii() and text.isdigit() and len(text) <= 5 and 0 < int(text) < 65536):
        raise OSError(f"{key} in pbs.conf is {text!r}, which is not a port number")
    return int(text)


def server_hosts(conf: Mapping[str, str]) -> list[str]:
    """The primary, and then the secondary if there is one."""
    hosts = conf.get("PBS_PRIMARY") or conf.get("PBS_SERVER"), conf.get("PBS_SECONDARY")
    return [host.lower() for host in hosts if host]


def server_addresses(conf: Mapping[str, str]) -> list[Address]:
    return [(host, port_in(conf, "PBSPY_LINK_PORT")) for host in server_hosts(conf)]


def sister_address(peer: Peer, port: int) -> str:
    """The server hands these out, so they also say whose certificate is still good."""
    return f"{peer.membership}@{peer.name}:{port}"


def is_at(peer: Peer, address: str) -> bool:
    return peer.role == MOM and address.rpartition(":")[0] == f"{peer.membership}@{peer.name}"


async def call_leader(address: Address, context: ssl.SSLContext, purpose: str) -> Channel:
    """Returns once the server at `address` leads, however long that takes."""
    link = await channel.connect_tls(
        address, context, purpose, lambda peer: peer.role == SERVER, QUEUE_SECONDS
    )
    try:
        verdict = await link.receive(Verdict)
        if link.mismatch is not None:
            raise Distrust(link.mismatch)
        if verdict is None:
            # In TLS 1.3 a server turns a certificate down only after the handshake has seemed to succeed.
            raise ConnectionResetError("the server closed the connection")
        if verdict.refusal:
            raise Distrust(verdict.refusal)
    except BaseException:
        link.close()
        raise
    link.send(verdict)
    link.epoch = verdict.epoch
    return link


async def find_leader(addresses: Sequence[Address], context: ssl.SSLContext, purpose: str) -> Channel:
    """One attempt on every server at once. The caller sets the time limit."""
    calls = [asyncio.create_task(call_leader(address, context, purpose)) for address in addresses]
    failures = []
    try:
        for call in asyncio.as_completed(calls):
            try:
                return await call
            except OSError as error:
                failures.append(error)
        raise max(failures, key=lambda error: isinstance(error, Distrust))
    finally:
        for call in calls:
            call.cancel()


class Network:
    def __init__(self, conf: Mapping[str, str], role: str) -> None:
        self._conf = conf
        self._role = role
        self._home = Path(conf["PBS_HOME"])
        self.credentials = Credentials(self._home, role) if has_many_hosts(conf) else None
        self.servers = server_addresses(conf) if self.credentials else []
        self._current: Channel | None = None

    def server_connections(self) -> AsyncGenerator[Channel]:
        """Yield a connection to the leader, and a new one each time the last has ended, for ever."""
        if self.credentials:
            return self._leaders(self.credentials)
        return channel.connections(server_address(self._home), self._role)

    async def listen_for_sisters(
        self, name: str, serve: Callable[[Channel], Awaitable[None]]
    ) -> tuple[str, asyncio.AbstractServer | TlsListener]:
        """Also returns what to tell the server: a socket's path, or a port."""
        if self.credentials:
            port = port_in(self._conf, "PBS_MOM_SERVICE_PORT", DEFAULT_MOM_PORT)
            try:
                listener = TlsListener(("0.0.0.0", port), self.credentials.listening, serve)
            except OSError as error:
                # Any user of the node can take the port while the MOM is down.
                listener = TlsListener(("0.0.0.0", 0), self.credentials.listening, serve)
                log.error("%s; sisters must call port %d instead", error.strerror, listener.address[1])
            return str(listener.address[1]), listener
        path = self._home / "daemons" / f"mom-{name}.sock"
        path.parent.mkdir(0o700, exist_ok=True)
        return str(path), await channel.listen(str(path), serve)

    async def connect_to_sister(self, address: str) -> Channel:
        if not self.credentials:
            return await channel.connect(address, "sister")
        host, _, port = address.partition("@")[2].rpartition(":")
        return await channel.connect_tls(
            (host, int(port)), self.credentials.calling, "sister", partial(is_at, address=address)
        )

    async def _leaders(self, credentials: Credentials) -> AsyncGenerator[Channel]:
        offers = asyncio.Queue[Channel]()
        calls = [asyncio.create_task(self._follow(each, credentials, offers)) for each in self.servers]
        try:
            while True:
                link = await offers.get()
                try:
                    yield link
                finally:
                    link.close()
        finally:
            for call in calls:
                call.cancel()

    async def _follow(
        self, address: Address, credentials: Credentials, offers: asyncio.Queue[Channel]
    ) -> None:
        complaint = ""

        async def call() -> Channel:
            nonlocal complaint
            try:
                credentials.refresh()
                link = await call_leader(address, credentials.calling, self._role)
            except OSError as error:
                if complaint != (complaint := str(error) or "timed out"):
                    log.warning("no link to the server at %s:%d: %s", *address, complaint)
                if isinstance(error, Distrust | ssl.SSLCertVerificationError):
                    await asyncio.sleep(REFUSED_SECONDS)
                raise
            complaint = ""
            return link

        async with aclosing(channel.repeatedly(call, longest_pause=1)) as links:
            async for link in links:
                if self._current and not self._current.closed.is_set():
                    if link.epoch < self._current.epoch:
                        continue  # a deposed leader that has yet to notice
                    self._current.close()
                self._current = link
                offers.put_nowait(link)
                await link.closed.wait()
