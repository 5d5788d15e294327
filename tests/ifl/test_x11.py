"""The X11 connections within an interactive session."""

import socket
from contextlib import ExitStack, closing

from pbspy.ifl import x11


def test_programs_that_do_not_read_share_one_bound(monkeypatch):
    monkeypatch.setattr(x11, "_MAX_UNSENT", 1 << 20)
    with ExitStack() as stack:
        connections = stack.enter_context(closing(x11.Connections(lambda _: None)))
        for number in range(4):
            near, far = socket.socketpair()
            stack.enter_context(far)
            near.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
            connections.add(number, near)
            connections.receive(number, bytes(400_000))
        assert list(connections.sockets) == [0, 1]
