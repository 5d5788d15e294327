"""What the kernel says of the other end of a connection."""

import os
import socket
import struct

import pytest

from pbspy.ifl.loopback import listener_uid, peer_uid
from tests.support.accounts import acting_as


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def test_each_end_learns_who_has_the_other(listener):
    with acting_as("nobody") as nobody:
        caller = socket.create_connection(listener.getsockname())
    with caller, listener.accept()[0] as accepted:
        assert (peer_uid(accepted), peer_uid(caller)) == (nobody, 0)


def test_a_call_that_has_not_been_accepted_has_no_owner_but_its_listener_has(listener):
    address = listener.getsockname()
    with socket.create_connection(address) as caller:
        assert peer_uid(caller) is None
    assert listener_uid(address) == os.getuid()


def test_a_caller_that_has_closed_its_socket_is_not_taken_for_root(listener):
    socket.create_connection(listener.getsockname()).close()
    with listener.accept()[0] as accepted:
        assert peer_uid(accepted) is None


def test_a_connection_that_was_reset_is_not_taken_for_its_successor(listener):
    with socket.create_connection(listener.getsockname()) as first:
        source = first.getsockname()
        accepted = listener.accept()[0]
        first.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    with accepted:
        with pytest.raises(ConnectionResetError):
            accepted.recv(1)
        successor = socket.create_connection(listener.getsockname(), source_address=source)
        with successor, pytest.raises(OSError, match="not connected"):
            peer_uid(accepted)
