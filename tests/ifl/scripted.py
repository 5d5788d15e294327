"""A server on real sockets that answers as a test says, for the faults that no real one shows on demand."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from pbspy.ifl import protocol
from pbspy.ifl.channel import PacketChannel


@contextmanager
def serving(address, answer):
    """`answer(request, channel)` returns the reply's bytes, or None to hang up. Yields the bound address."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            channel = PacketChannel(self.request)
            with suppress(OSError):
                while (reply := answer(protocol.decode_request(channel.receive()[1]), channel)) is not None:
                    channel.send(reply)

    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
        daemon_threads = True

    with Server(address, Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address
        finally:
            server.shutdown()
