"""TLS on the port for commands. It does no I/O, so that the client and the server can both use it."""

from __future__ import annotations

import ssl

_READ_SIZE = 1 << 16


class Tunnel:
    """Failures are ssl.SSLError, which is an OSError."""

    def __init__(self, context: ssl.SSLContext, *, server_side: bool) -> None:
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side)
        self.is_open = False

    def shake_hands(self, received: bytes) -> bytes:
        """Returns what to send. Call it with whatever comes next until `is_open`."""
        self._incoming.write(received)
        try:
            self._tls.do_handshake()
            self.is_open = True
        except ssl.SSLWantReadError:
            pass
        return self._outgoing.read()

    def encrypt(self, data: bytes | memoryview) -> bytes:
        self._tls.write(data)
        return self._outgoing.read()

    def decrypt(self, received: bytes) -> bytes:
        self._incoming.write(received)
        parts = []
        try:
            while part := self._tls.read(_READ_SIZE):
                parts.append(part)
        except ssl.SSLWantReadError:
            return b"".join(parts)
        raise ConnectionResetError(0, "The other side has ended TLS")

    def peer_role(self) -> str:
        """What the other side's verified certificate says that it is."""
        certificate: dict[str, tuple[tuple[tuple[str, str], ...], ...]] = self._tls.getpeercert() or {}  # type: ignore[assignment]
        subject = dict(pair for part in certificate.get("subject", ()) for pair in part)
        return subject.get("organizationalUnitName", "")
