"""Checking, over TCP, that what has answered is the server."""

from __future__ import annotations

import _socket
import os

from pbspy.ifl import errors, protocol
from pbspy.ifl.channel import short_reply
from pbspy.ifl.conf import DEFAULT_PORT, require_server_account
from pbspy.ifl.errors import PbsError
from pbspy.ifl.loopback import is_local, peer_uid

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ssl

    from pbspy.ifl.channel import PacketChannel
    from pbspy.ifl.protocol import Reply


def verify_server(
    channel: PacketChannel, greeting: Reply, user: str, conf: dict[str, str], is_the_sites: bool
) -> None:
    """Raises PbsError for an impostor. `is_the_sites` says that the name which was called is in pbs.conf."""
    if greeting.code:
        raise PbsError(greeting.code, _printable(greeting.body))
    address = channel.socket.getpeername()
    place = f"{address[0]}:{address[1]}"
    authority = conf.get("PBSPY_AUTHORITY", "")
    offered = greeting.body if greeting.aux == 1 else None
    if authority and (offered == authority or is_the_sites or _is_site_address(address, conf)):
        context = _context(authority)
        if offered != authority:
            lack = "has another certificate authority" if offered else "offers no TLS"
            raise _impostor(place, f"it {lack}, and PBSPY_AUTHORITY in pbs.conf names the server's")
        if _start_tls(channel, user, context, place) != "server":
            raise _impostor(place, "its certificate is not a server's")
        channel.is_verified = True
    elif is_local(channel.socket.getsockname(), address):
        require_server_account(peer_uid(channel.socket), conf, place)
    elif offered:
        _start_tls(channel, user, _context(None), place)


def _printable(text: object) -> str | None:
    """An impostor must not write control characters to a terminal."""
    return text if isinstance(text, str) and text and text.isprintable() else None


def _impostor(place: str, reason: str) -> PbsError:
    return PbsError(errors.BAD_CREDENTIAL, f"An impostor may be at {place}: {reason}")


def _is_site_address(address: tuple[str, int], conf: dict[str, str]) -> bool:
    """For a server that was called by its address, or by another of its names."""
    if str(address[1]) != conf.get("PBS_BATCH_SERVICE_PORT", str(DEFAULT_PORT)):
        return False
    for host in filter(None, map(conf.get, ("PBS_PRIMARY", "PBS_SECONDARY", "PBS_SERVER_HOST_NAME"))):
        try:
            found = _socket.getaddrinfo(os.fsencode(host), None, _socket.AF_INET, _socket.SOCK_STREAM)
        except OSError:
            continue
        if any(each[4][0] == address[0] for each in found):
            return True
    return False


def _context(authority: str | None) -> ssl.SSLContext:
    """Without an `authority` it keeps out only those who listen."""
    import binascii
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # any server of the site will do, under any name
    if authority is None:
        context.verify_mode = ssl.CERT_NONE
    else:
        try:
            context.load_verify_locations(cadata=binascii.a2b_base64(authority))
        except (ValueError, ssl.SSLError):
            raise PbsError(errors.NO_SERVER, "PBSPY_AUTHORITY in pbs.conf is not a certificate") from None
    return context


def _start_tls(channel: PacketChannel, user: str, context: ssl.SSLContext, place: str) -> str:
    """Returns the role in the other side's certificate."""
    import ssl

    from pbspy.ifl.tunnel import Tunnel

    channel.send(protocol.encode_request(protocol.START_TLS, user))
    if (reply := short_reply(channel)).code:
        raise PbsError(reply.code, _printable(reply.body))
    tunnel = Tunnel(context, server_side=False)
    try:
        channel.start_tls(tunnel)
    except ssl.SSLCertVerificationError as error:
        raise _impostor(place, f"its certificate is refused ({error.verify_message})") from None
    return tunnel.peer_role()
