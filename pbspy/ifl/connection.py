"""Finding a server, opening a conversation with it, and exchanging requests and replies."""

from __future__ import annotations

import _socket
import os
import pwd

from pbspy.ifl import errors, protocol
from pbspy.ifl.channel import Outage, PacketChannel, greet, open_tcp, open_unix, unix_peer_uid
from pbspy.ifl.conf import DEFAULT_PORT, read_conf, require_server_account
from pbspy.ifl.dis import DisError
from pbspy.ifl.errors import PbsError
from pbspy.ifl.hosts import same_host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from pbspy.ifl.protocol import Reply

# These carry an outcome for each job, so a code in their header is not a refusal.
_LIST_REPLIES = (protocol.REPLY_DELETE, protocol.REPLY_PREEMPT)


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def default_server(conf: dict[str, str]) -> str:
    server = os.environ.get("PBS_DEFAULT") or conf.get("PBS_SERVER")
    if not server:
        raise PbsError(errors.NO_SERVER, f"{conf['PBS_CONF_FILE']} does not set PBS_SERVER")
    return server


def _port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 5 and 0 < int(text) < 65536):
        raise PbsError(errors.NO_SERVER, f"{text!r} is not a port number")
    return int(text)


def _is_own(host: str, conf: dict[str, str]) -> bool:
    """Whether the conf's home belongs to this server, which a PBS_SERVER from the environment cannot say."""
    settings = read_conf(conf["PBS_CONF_FILE"]) if os.environ.get("PBS_SERVER") else conf
    return same_host(host, settings.get("PBS_SERVER", "").partition(":")[0])


def _has_standby(server: str, conf: dict[str, str]) -> bool:
    host, _, port = server.partition(":")
    usual = port in ("", conf.get("PBS_BATCH_SERVICE_PORT", str(DEFAULT_PORT)))
    return bool(conf.get("PBS_SECONDARY")) and usual and _is_own(host, conf)


def _is_the_sites(server: str, conf: dict[str, str]) -> bool:
    """Whether pbs.conf is about this server, so that its authority must vouch for it."""
    host, _, port = server.partition(":")
    ports = (
        conf.get("PBS_BATCH_SERVICE_PORT", str(DEFAULT_PORT)),
        conf.get("PBS_SERVER", "").partition(":")[2],
    )
    return (not port or port in ports) and _is_own(host, conf)


def _open_channel(server: str, conf: dict[str, str], timeout: float | None) -> tuple[PacketChannel, bool]:
    """A channel to `host[:port]`, and whether it is the server's Unix socket."""
    host, _, port = server.partition(":")
    own_port = conf.get("PBS_BATCH_SERVICE_PORT", str(DEFAULT_PORT))
    if _is_own(host, conf):
        home = conf.get("PBS_HOME", "")
        listen = conf.get("PBSPY_LISTEN", "0.0.0.0")
        if port in ("", own_port):
            try:
                return open_unix(home, "server.sock", timeout), True
            except OSError as error:
                # This home's server is down, so whatever listens on its port is another cluster.
                private = listen.startswith("127.") and os.path.isdir(f"{home}/server_priv")
                if private and not isinstance(error, PermissionError):
                    raise ConnectionRefusedError(error.errno, "Connection refused") from error
        host = (
            conf.get("PBS_SERVER_HOST_NAME")
            or conf.get("PBS_PRIMARY")
            or (host if listen == "0.0.0.0" else listen)
        )
    return open_tcp(host, _port(port or own_port), timeout), False


class Connection:
    """One authenticated conversation. It opens itself again on the first request after an outage."""

    def __init__(self, server: str, conf: dict[str, str], timeout: float | None) -> None:
        self.server = server
        self.conf = conf
        self.user = user_name()
        self.is_pbspy = False
        self._timeout = timeout
        self._channel: PacketChannel | None = None
        self._awaiting_reply = False

    def open(self) -> PacketChannel:
        if self._awaiting_reply:
            # The rest of an abandoned listing would pass for the next reply.
            self.close()
        if self._channel is None:
            try:
                self._reach()
            except (OSError, DisError, PbsError) as error:
                raise self._lost(error) from error
        assert self._channel
        return self._channel

    def _reach(self) -> None:
        """Nothing but the user's name is sent before the server has been checked."""
        greeting: Reply | None
        if _has_standby(self.server, self.conf):
            from pbspy.ifl.failover import Pair

            port = _port(self.conf.get("PBS_BATCH_SERVICE_PORT", str(DEFAULT_PORT)))
            self._channel, local, greeting = Pair(self.conf, port, self.user, self._timeout).find_leader()
        else:
            self._channel, local = _open_channel(self.server, self.conf, self._timeout)
            greeting = self._check(self._channel, local)
        self.is_pbspy = local or (greeting is not None and greeting.aux == 1)
        if not local:
            from pbspy.ifl.authenticate import authenticate

            authenticate(self._channel, self.user, self.conf)

    def _check(self, channel: PacketChannel, local: bool) -> Reply | None:
        """Returns the answer to the greeting, which only TCP needs."""
        if local:
            require_server_account(unix_peer_uid(channel.socket), self.conf, "server.sock")
            return None
        from pbspy.ifl.verify import verify_server

        greeting = greet(channel, self.user)
        verify_server(channel, greeting, self.user, self.conf, _is_the_sites(self.server, self.conf))
        return greeting

    def _lost(self, error: Exception) -> Outage:
        self.close()
        if isinstance(error, PbsError):
            return Outage(self.server, error.text, error.code)
        if isinstance(error, _socket.gaierror):
            return Outage(self.server, "Unknown Host.", errors.BAD_HOST)
        if isinstance(error, OSError):
            hint = "`pbspy status` shows which daemons run" if "PBSPY_FORMAT" in self.conf else ""
            return Outage(self.server, error.strerror or str(error), hint=hint)
        return Outage(self.server, f"Unreadable reply: {error}", errors.PROTOCOL)

    def send(self, request_type: int, body: Sequence[object] = (), extension: str = "") -> PacketChannel:
        packet = protocol.encode_request(request_type, self.user, body, extension)
        channel = self.open()
        self._awaiting_reply = request_type not in protocol.UNANSWERED
        try:
            channel.send(packet)
        except OSError as error:
            # A server that turns a request down early says why before it closes.
            if self._awaiting_reply and isinstance(error, ConnectionError):
                try:
                    self.receive(channel)
                finally:
                    self.close()
            raise self._lost(error) from error
        return channel

    def receive(self, channel: PacketChannel) -> Reply:
        if channel is not self._channel:
            raise Outage(self.server, "Another request was made before this listing was read to its end")
        try:
            reply = protocol.decode_reply(channel.receive()[1])
        except (OSError, DisError) as error:
            raise self._lost(error) from error
        self._awaiting_reply = reply.more
        if reply.code and reply.choice not in _LIST_REPLIES:
            raise PbsError(reply.code, reply.body if reply.choice == protocol.REPLY_TEXT else None)
        return reply

    def ask(self, request_type: int, body: Sequence[object] = (), extension: str = "") -> Reply:
        """Send a request that has a reply of one part. A refusal raises PbsError."""
        return self.receive(self.send(request_type, body, extension))

    def parts(self, request_type: int, body: Sequence[object] = (), extension: str = "") -> Iterator[Reply]:
        channel = self.send(request_type, body, extension)
        while True:
            reply = self.receive(channel)
            yield reply
            if not reply.more:
                return

    def close(self) -> None:
        if self._channel is not None:
            self._channel.close()
        self._channel = None
        self._awaiting_reply = False
