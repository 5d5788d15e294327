"""A TLS socket for a loop that was written for plain ones."""

import ssl
from typing import Any


class TlsSocket(ssl.SSLSocket):
    """Where a plain socket would raise BlockingIOError, so does this. Give it as `sslsocket_class`.

    Ask `recv` for at least 16 KiB, or `select` will not know of the rest of a record.
    """

    def recv(self, *arguments: Any) -> bytes:
        try:
            return super().recv(*arguments)
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            raise BlockingIOError from None

    def send(self, *arguments: Any) -> int:
        try:
            return super().send(*arguments)
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            raise BlockingIOError from None
