"""Who is at the other end of a connection."""

import asyncio
import hmac
import os
import secrets
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pbspy.ifl import errors, protocol
from pbspy.ifl.authenticate import mark_of_elsewhere, proof_of_server_host
from pbspy.ifl.channel import unix_peer_uid
from pbspy.ifl.dis import DisError
from pbspy.ifl.errors import PbsError
from pbspy.ifl.loopback import is_local, peer_uid
from pbspy.link.shares import FairSemaphore
from pbspy.server.core.access import admits_host
from pbspy.server.core.state import State
from pbspy.server.names.host_names import HostNames
from pbspy.server.names.users import Accounts
from pbspy.server.port.commons import OWNER_ARRIVING, Commons
from pbspy.server.port.connection import MAX_STRANGERS_PACKET, STALL_SECONDS, ClientConnection

if TYPE_CHECKING:
    from pbspy.server.serving.gate import Gate

FIRST_ORDINARY_PORT = 1024
MAX_USER_NAME = 256
CREDENTIALS_AT_ONCE = 32
CREDENTIALS_OF_ONE_HOST = 8


@dataclass(eq=False)
class ClientPeer:
    connection: ClientConnection
    address: tuple[str, int] | None  # None on the Unix socket
    host: str  # empty until it has been looked up
    uid: int | None  # of the caller's socket, if the kernel knows it
    remote: bool
    user: str | None = None  # until it has authenticated

    def __str__(self) -> str:
        return f"{self.user}@{self.host}" if self.user else self.connection.holder


class Identities:
    def __init__(
        self,
        state: State,
        accounts: Accounts,
        commons: Commons[ClientConnection],
        conf: dict[str, str],
        here: str,
        gate: "Gate | None",
    ) -> None:
        self._state = state
        self._accounts = accounts
        self._commons = commons
        self._here = here
        self._host_names = HostNames(state.server.name, state.server_hosts)
        self._methods = conf.get("PBS_SUPPORTED_AUTH_METHODS", "resvport").lower().replace(" ", "").split(",")
        self._home = conf["PBS_HOME"]
        self._munge_socket = conf.get("PBSPY_MUNGE_SOCKET", "")
        self._munge_threads = ThreadPoolExecutor(CREDENTIALS_AT_ONCE, "munge")
        self._munge_turns = FairSemaphore(CREDENTIALS_AT_ONCE, CREDENTIALS_OF_ONE_HOST)
        self._elsewhere = mark_of_elsewhere(gate.authority_text).encode() if gate else None
        self._on_tcp: dict[tuple[str, int], ClientPeer] = {}

    def meet(self, caller: socket.socket) -> ClientPeer:
        """What the kernel says of a new caller. Raises OSError if it has gone already."""
        if caller.family == socket.AF_UNIX:
            uid = unix_peer_uid(caller)
            holder = OWNER_ARRIVING if uid in (0, os.geteuid()) else f"uid {uid}"
            return ClientPeer(ClientConnection(self._commons, holder), None, self._here, uid, remote=False)
        caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = caller.getpeername()
        if not is_local(caller.getsockname(), address):
            return ClientPeer(
                ClientConnection(self._commons, f"address {address[0]}"), address, "", None, remote=True
            )
        # A user of this host can call from any of its addresses, so the address says nothing of who it is.
        owner = peer_uid(caller)
        is_here = address[0].startswith("127.") or address[0] == caller.getsockname()[0]
        host = self._here if is_here else ""
        return ClientPeer(ClientConnection(self._commons, f"uid {owner}"), address, host, owner, remote=False)

    async def name(self, peer: ClientPeer) -> None:
        """Find the name of the host and, on the Unix socket, of the user."""
        if peer.address is None:
            assert peer.uid is not None
            _establish(peer, await self._accounts.name_of(peer.uid))
            return
        if not peer.host:
            peer.host = await self._host_names.name_of(peer.address[0])
        self._on_tcp[peer.address] = peer

    def part(self, peer: ClientPeer) -> None:
        if peer.address and self._on_tcp.get(peer.address) is peer:
            del self._on_tcp[peer.address]

    async def authenticate(self, peer: ClientPeer, request: protocol.Request) -> None:
        """Answers the request. After a refusal the connection must be closed."""
        method, encryption, port = request.body
        if method not in self._methods or encryption or method not in ("resvport", "munge"):
            raise PbsError(errors.UNSUPPORTED)
        if peer.address and method == "resvport":
            await self._vouch(peer.address, peer, request.user, port)
        doubted = method == "munge" and peer.remote and self._state.is_own_host(peer.host)
        challenge = 1 + secrets.randbelow(2**31 - 1) if doubted else 0
        await peer.connection.send(protocol.reply_none(aux=challenge))
        if method == "munge":
            await self._exchange_credential(peer, challenge)

    async def _vouch(self, address: tuple[str, int], peer: ClientPeer, user: str, port: int) -> None:
        """`pbs_iff` calls from a low port, and names the user of another connection from its host."""
        is_here = not peer.remote and peer.host == self._here
        if not is_here and not admits_host(self._state.server.resvport_hosts, peer.host):
            raise PbsError(errors.BAD_HOST, hint="it is not in the server's resvport_hosts")
        other = self._on_tcp.get((address[0], port))
        if address[1] >= FIRST_ORDINARY_PORT or other is None:
            raise PbsError(errors.BAD_CREDENTIAL)
        if not user.isprintable() or not 0 < len(user) <= MAX_USER_NAME:
            raise PbsError(errors.BAD_CREDENTIAL)
        # A host may let anybody bind a low port. Of this one the kernel says who has done so.
        if not peer.remote and peer.uid != 0 and not await self._owns_both(user, peer, other):
            raise PbsError(errors.BAD_CREDENTIAL, hint=f"the reserved port belongs to uid {peer.uid}")
        _establish(other, user)

    async def _owns_both(self, user: str, peer: ClientPeer, other: ClientPeer) -> bool:
        if peer.uid is None or peer.uid != other.uid:
            return False
        return user == await self._accounts.name_of(peer.uid)

    async def _exchange_credential(self, peer: ClientPeer, challenge: int) -> None:
        connection = peer.connection
        try:
            packet = await connection.read_packet(lambda: MAX_STRANGERS_PACKET, STALL_SECONDS)
        except DisError as error:
            raise PbsError(errors.BAD_DIS, hint=str(error)) from None
        if not packet:
            raise ConnectionResetError
        try:
            uid, user, payload = await self._read_credential(peer, packet[1].rstrip(b"\0"))
            # Root on a node has the MUNGE key. It could take the other server's address, or have its
            # credential shown by an ordinary account on this host.
            if peer.address and user in ("root", self._state.owner):
                if challenge:
                    proof = proof_of_server_host(self._home, challenge).encode()
                    if not (proof and hmac.compare_digest(proof, payload.rpartition(b":")[2])):
                        peer.host = peer.address[0]
                elif not peer.remote and peer.uid != uid:
                    peer.host = peer.address[0]
            _establish(peer, user)
        except PbsError as error:
            await connection.send(protocol.packet(os.fsencode(error.text), protocol.PACKET_AUTH_ERROR))
            raise ConnectionResetError from None
        await connection.send(protocol.packet(b"\0", protocol.PACKET_AUTH_OK))

    async def _read_credential(self, peer: ClientPeer, credential: bytes) -> tuple[int, str, bytes]:
        from pbspy.ifl import munge

        holder = peer.connection.holder
        await self._munge_turns.acquire(holder)
        decoding = asyncio.get_running_loop().run_in_executor(
            self._munge_threads, munge.decode, credential, self._munge_socket
        )
        # The thread is taken until munged answers, even if the caller is dropped.
        decoding.add_done_callback(lambda _: self._munge_turns.release(holder))
        uid, _, payload = await asyncio.shield(decoding)
        user = await self._accounts.name_of(uid)
        fields = payload.split(b":")
        if fields[0] != os.fsencode(user):
            raise PbsError(
                errors.BAD_CREDENTIAL, "the credential names another user than the one who made it"
            )
        if self._elsewhere in fields:
            raise PbsError(errors.BAD_CREDENTIAL, "the credential was made for another server")
        return uid, user, payload


def _establish(peer: ClientPeer, user: str) -> None:
    """A connection keeps its user. The stock `pbs_iff` vouches for any port that its caller names."""
    if peer.user not in (None, user):
        raise PbsError(errors.BAD_CREDENTIAL, hint="the connection belongs to another user")
    peer.connection.count_as(user, peer.host)
    peer.user = user
