"""Proving who the caller is on a TCP connection: from a reserved port, or with MUNGE."""

from __future__ import annotations

import _socket
import os
import sys

from pbspy.ifl import errors, protocol
from pbspy.ifl.channel import PacketChannel, open_reserved, short_reply
from pbspy.ifl.errors import PbsError


def _ask(channel: PacketChannel, user: str, method: str, port: int) -> int:
    channel.send(protocol.encode_request(protocol.AUTHENTICATE, user, (method, "", port)))
    reply = short_reply(channel)
    if reply.code:
        raise PbsError(reply.code, reply.body or None)
    return reply.aux


def vouch(server: tuple[str, int], client: tuple[str, int], user: str) -> None:
    """Tell the server, from a reserved port, that the connection from `client` belongs to `user`."""
    channel = open_reserved(server, client[0])
    try:
        _ask(channel, user, "resvport", client[1])
    finally:
        # Closing with a reset frees the port at once; there are only 512 of them.
        linger = (1).to_bytes(4, sys.byteorder) + bytes(4)
        channel.socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_LINGER, linger)
        channel.close()


def _run_iff(channel: PacketChannel, conf: dict[str, str]) -> None:
    import shutil
    import subprocess

    folders = [os.path.join(conf.get("PBS_EXEC", "/opt/pbs"), name) for name in ("sbin", "bin")]
    program = shutil.which("pbs_iff", path=os.pathsep.join(folders + os.get_exec_path()))
    if program is None:
        raise PbsError(errors.UNAUTHORIZED, "pbs_iff is not installed")
    host, port = channel.socket.getpeername()
    own_host, own_port = channel.socket.getsockname()
    descriptor = channel.socket.fileno()
    done = subprocess.run(
        [program, host, str(port), str(descriptor), str(_socket.htons(own_port))],
        env={**os.environ, "PBS_IFF_CLIENT_ADDR": own_host, "PBS_CONF_FILE": conf["PBS_CONF_FILE"]},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        pass_fds=[descriptor],
    )
    if done.stdout[:4] != bytes(4):
        raise PbsError(errors.UNAUTHORIZED, os.fsdecode(done.stderr).strip() or "No Permission.")


def proof_of_server_host(home: str, challenge: int) -> str:
    """An address can be forged, but only root on a server's host can read this key. Empty for anyone else."""
    import hmac

    try:
        with open(f"{home}/trust/ca.key", "rb") as file:
            return hmac.new(file.read(), b"pbspy root %d" % challenge, "sha256").hexdigest()
    except OSError:
        return ""


def mark_of_elsewhere(authority: str) -> str:
    """A credential is good at any server with the MUNGE key. With this, it is no good at the site's own."""
    return f"not-for-{authority[-32:]}"  # the end of the certificate's signature


def _show_munge(channel: PacketChannel, user: str, conf: dict[str, str]) -> None:
    import grp

    from pbspy.ifl import munge

    try:
        group = grp.getgrgid(os.getgid()).gr_name
    except KeyError:
        group = str(os.getgid())
    payload = f"{user}:{group}"
    challenge = _ask(channel, user, "munge", 0)
    if conf.get("PBSPY_AUTHORITY") and not channel.is_verified:
        payload += ":" + mark_of_elsewhere(conf["PBSPY_AUTHORITY"])
    elif challenge:
        payload += ":" + proof_of_server_host(conf.get("PBS_HOME", ""), challenge)
    credential = munge.encode(os.fsencode(payload), conf.get("PBSPY_MUNGE_SOCKET", ""))
    channel.send(protocol.packet(credential + b"\0", protocol.PACKET_CREDENTIAL))
    kind, answer = channel.receive()
    if kind != protocol.PACKET_AUTH_OK:
        raise PbsError(errors.BAD_CREDENTIAL, os.fsdecode(answer))


def authenticate(channel: PacketChannel, user: str, conf: dict[str, str]) -> None:
    method = conf.get("PBS_AUTH_METHOD", "resvport").lower()
    if method == "munge":
        _show_munge(channel, user, conf)
    elif method != "resvport":
        raise PbsError(errors.UNSUPPORTED, f"PBS_AUTH_METHOD is {method}; use resvport or munge")
    elif os.geteuid() == 0:
        vouch(channel.socket.getpeername(), channel.socket.getsockname(), user)
    else:
        _run_iff(channel, conf)
