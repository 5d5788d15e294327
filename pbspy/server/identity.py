"""Who is at the other end of a connection."""

import asyncio
import hmac
import secrets
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from pbspy.ifl import errors, protocol
from pbspy.ifl.authenticate import proof_of_server_host
from pbspy.ifl.errors import PbsError
from pbspy.ifl.loopback import caller_uid
from pbspy.server.accounts import Accounts
from pbspy.server.connection import MAX_STRANGERS_PACKET, STALL_SECONDS, Connection
from pbspy.server.core.access import admits_host
from pbspy.server.core.state import State

FIRST_ORDINARY_PORT = 1024
NAMES_KEPT_SECONDS = 60


@dataclass
class Peer:
    address: tuple[str, int] | None  # None on the Unix socket
    host: str
    user: str | None = None  # until it has authenticated
    remote: bool = False


class Identities:
    def __init__(self, state: State, accounts: Accounts, conf: dict[str, str], here: str) -> None:
        self._state, self._accounts, self._here = state, accounts, here
        # Threads of its own, so that a slow name service holds up only the hosts that it is asked about.
        self._resolver = ThreadPoolExecutor(8, "resolver")
        self._names: dict[str, asyncio.Future[str]] = {}
        self._names_expire = 0.0
        self._methods = conf.get("PBS_SUPPORTED_AUTH_METHODS", "resvport").lower().replace(" ", "").split(",")
        self._home = conf["PBS_HOME"]
        self._munge_socket = conf.get("PBSPY_MUNGE_SOCKET", "")
        self._on_tcp: dict[tuple[str, int], Peer] = {}

    async def meet(self, connection: Connection) -> Peer:
        transport, here = connection.transport, self._here
        sock = transport.get_extra_info("socket")
        if sock.family == socket.AF_UNIX:
            _, uid, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            return Peer(None, here, await self._accounts.name_of(uid))
        remote = transport.get_extra_info("peername")
        if not remote:
            raise ConnectionResetError
        address = remote[0], remote[1]
        local = address[0].startswith("127.") or address[0] == transport.get_extra_info("sockname")[0]
        peer = Peer(address, here if local else await self._name_of(address[0]), remote=not local)
        self._on_tcp[address] = peer
        return peer

    async def _name_of(self, address: str) -> str:
        if time.monotonic() > self._names_expire:
            self._names, self._names_expire = {}, time.monotonic() + NAMES_KEPT_SECONDS
        if address not in self._names:
            self._names[address] = asyncio.get_running_loop().run_in_executor(
                self._resolver, _host_name, address, self._state.server.name, self._state.server_hosts
            )
        return await asyncio.shield(self._names[address])

    def part(self, peer: Peer) -> None:
        if peer.address and self._on_tcp.get(peer.address) is peer:
            del self._on_tcp[peer.address]

    async def authenticate(self, connection: Connection, peer: Peer, request: protocol.Request) -> None:
        """Answers the request. After a refusal the connection must be closed."""
        method, encryption, port = request.body
        if method not in self._methods or encryption or method not in ("resvport", "munge"):
            raise PbsError(errors.UNSUPPORTED)
        if peer.address and method == "resvport":
            self._vouch(peer.address, peer, request.user, port)
        doubted = method == "munge" and peer.remote and self._state.is_own_host(peer.host)
        challenge = 1 + secrets.randbelow(2**31 - 1) if doubted else 0
        await connection.send(protocol.reply_none(aux=challenge))
        if method == "munge":
            await self._exchange_credential(connection, peer, challenge)

    def _vouch(self, address: tuple[str, int], peer: Peer, user: str, port: int) -> None:
        """`pbs_iff`: only root can call from a low port, and it names the user of another connection."""
        if peer.remote and not admits_host(self._state.server.resvport_hosts, peer.host):
            raise PbsError(errors.BAD_HOST)
        other = self._on_tcp.get((address[0], port))
        if (
            address[1] >= FIRST_ORDINARY_PORT
            or not other
            or not user.isprintable()
            or not 0 < len(user) <= 256
        ):
            raise PbsError(errors.BAD_CREDENTIAL)
        other.user = user

    async def _exchange_credential(self, connection: Connection, peer: Peer, challenge: int) -> None:
        from pbspy.ifl import munge

        packet = await connection.read_packet(lambda: MAX_STRANGERS_PACKET, STALL_SECONDS)
        if not packet:
            raise ConnectionResetError
        try:
            uid, _, payload = await asyncio.to_thread(
                munge.decode, packet[1].rstrip(b"\0"), self._munge_socket
            )
            user = await self._accounts.name_of(uid)
            if payload.partition(b":")[0] != user.encode():
                raise PbsError(
                    errors.BAD_CREDENTIAL, "the credential names another user than the one who made it"
                )
        except (PbsError, OSError) as error:
            await connection.send(protocol.packet(str(error).encode(), protocol.PACKET_AUTH_ERROR))
            raise ConnectionResetError from None
        # Root on a node has the MUNGE key. It could take the other server's address, or have its
        # credential shown by an ordinary account on this host.
        if peer.address and user in ("root", self._state.owner):
            if challenge:
                proof = proof_of_server_host(self._home, challenge).encode()
                if not (proof and hmac.compare_digest(proof, payload.rpartition(b":")[2])):
                    peer.host = peer.address[0]
            elif not peer.remote:
                listener = connection.transport.get_extra_info("sockname")
                if await asyncio.to_thread(caller_uid, peer.address, listener) != uid:
                    peer.host = peer.address[0]
        peer.user = user
        await connection.send(protocol.packet(b"\0", protocol.PACKET_AUTH_OK))


def _host_name(address: str, server: str, server_hosts: tuple[str, ...]) -> str:
    """A name counts only if it leads back to the address: whoever owns an address can call it anything."""
    for host in server_hosts:
        with suppress(OSError):
            if address in socket.gethostbyname_ex(host)[2]:
                return host
    try:
        name = socket.gethostbyaddr(address)[0].lower()
        confirmed = address in socket.gethostbyname_ex(name)[2]
    except OSError:
        return address
    return name if confirmed and name != server else address
