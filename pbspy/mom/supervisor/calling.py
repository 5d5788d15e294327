"""Calling the `qsub -I` or `pbspy run` that waits for a job. Whoever answers gets the owner's shell.

On this host the kernel says whose the listener is. On another, it must show the certificate whose fingerprint
ends the job's token, before it is told the token. Stock qsub has no token, and so can prove nothing.
"""

import errno
import os
import socket
from contextlib import ExitStack

from pbspy.ifl.loopback import is_local, peer_uid
from pbspy.mom.supervisor.account import JobOwner
from pbspy.mom.supervisor.plan import InteractiveCaller

_OPENING_SIZE = 276
_PATIENCE = 20


def call(caller: InteractiveCaller, job_id: str, owner: JobOwner) -> socket.socket:
    """Raises OSError unless the listener is, as far as can be known, the owner's."""
    # Stock qsub insists on a reserved port. Any other caller would have the user's text sent from it.
    is_stock = not caller["token"] and not caller.get("run")
    connection = _connect(socket.gethostbyname(caller["host"]), caller["port"], reserved=is_stock)
    with ExitStack() as on_failure:
        on_failure.enter_context(connection)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if is_local(connection.getsockname(), connection.getpeername()):
            _require_owner(connection, owner)
        elif fingerprint := caller["token"].partition(".")[2]:
            connection.sendall(_opening(job_id, "TLS"))
            connection = on_failure.enter_context(_encrypted(connection, fingerprint))
        elif not caller.get("unproven_allowed", True):
            raise PermissionError("it cannot prove itself; use pbspy's own qsub")
        connection.sendall(_opening(job_id, caller["token"]))
        on_failure.pop_all()
    return connection


def _opening(job_id: str, word: str) -> bytes:
    return os.fsencode(f"{job_id}\0{word}").ljust(_OPENING_SIZE, b"\0")


def _connect(host: str, port: int, reserved: bool) -> socket.socket:
    if reserved and os.getuid() == 0:
        for source in range(1023, 511, -1):
            try:
                return socket.create_connection((host, port), _PATIENCE, ("0.0.0.0", source))
            except OSError as error:
                if error.errno not in (errno.EADDRINUSE, errno.EADDRNOTAVAIL):
                    raise
    return socket.create_connection((host, port), _PATIENCE)


def _require_owner(connection: socket.socket, owner: JobOwner) -> None:
    if (uid := peer_uid(connection, _PATIENCE)) is None:
        raise TimeoutError("it does not answer")
    if uid != owner.uid:
        raise PermissionError(f"a process of uid {uid} has taken its port")


def _encrypted(connection: socket.socket, fingerprint: str) -> socket.socket:
    # Only a supervisor that gets this far pays for OpenSSL.
    import hashlib
    import ssl

    from pbspy.ifl.tls_socket import TlsSocket

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.sslsocket_class = TlsSocket
    encrypted = context.wrap_socket(connection)
    if hashlib.sha256(encrypted.getpeercert(binary_form=True) or b"").hexdigest() != fingerprint:
        encrypted.close()
        raise PermissionError("another program has taken its port")
    return encrypted
