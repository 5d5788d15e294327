"""TLS for one interactive job. The key is made for it, and its node learns the fingerprint with the job."""

import hashlib
import select
import socket
import ssl
import tempfile
import threading
from contextlib import suppress
from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pbspy.ifl.tls_socket import TlsSocket

_BUFFER = 1 << 15


class PinnedTls:
    def __init__(self) -> None:
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "qsub")])
        # The node checks nothing but the fingerprint.
        first = datetime(2000, 1, 1)
        last = datetime(9999, 1, 1)
        draft = x509.CertificateBuilder(name, name, key.public_key(), 1, first, last)
        certificate = draft.sign(key, hashes.SHA256())
        pem = serialization.Encoding.PEM
        self.fingerprint = hashlib.sha256(certificate.public_bytes(serialization.Encoding.DER)).hexdigest()
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.minimum_version = ssl.TLSVersion.TLSv1_3
        self._context.num_tickets = 0
        self._context.sslsocket_class = TlsSocket
        with tempfile.TemporaryFile(buffering=0) as file:  # OpenSSL reads keys only from files
            file.write(
                key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
            )
            file.write(certificate.public_bytes(pem))
            self._context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")

    def wrap(self, caller: socket.socket) -> socket.socket:
        """The handshake takes place as it is read."""
        return self._context.wrap_socket(caller, server_side=True, do_handshake_on_connect=False)

    def unwrap(self, node: socket.socket) -> socket.socket:
        """A plain socket with the same content. Unlike a TLS socket, it can be used by two threads."""
        inner, outer = socket.socketpair()
        threading.Thread(target=_carry, args=(node, inner), daemon=True).start()
        return outer


def _carry(node: socket.socket, inner: socket.socket) -> None:
    """Until one side has ended, and what it had sent has been passed on."""
    unsent = {node: bytearray(), inner: bytearray()}
    other = {node: inner, inner: node}
    ended: socket.socket | None = None
    with node, inner:
        node.setblocking(False)
        inner.setblocking(False)
        while ended is None or unsent[other[ended]]:
            sources = [side for side in other if side is not ended and len(unsent[other[side]]) < _BUFFER]
            readable, writable, _ = select.select(sources, [side for side in other if unsent[side]], [])
            for side in readable:
                with suppress(BlockingIOError):
                    data = _receive(side)
                    unsent[other[side]] += data
                    if not data and ended is not None:
                        return
                    if not data:
                        ended = side
            for side in writable:
                _send(side, unsent[side])


def _receive(side: socket.socket) -> bytes:
    try:
        return side.recv(_BUFFER)
    except BlockingIOError:
        raise
    except OSError:
        return b""


def _send(side: socket.socket, unsent: bytearray) -> None:
    try:
        del unsent[: side.send(unsent)]
    except BlockingIOError:
        pass
    except OSError:
        unsent.clear()  # its last output may still be waiting to be read
