"""The kernel says whose the other end of a connection is."""

import os
import socket

import pytest

from pbspy.ifl.neighbour import is_on_this_host, neighbour_uid


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def test_an_end_has_an_owner_only_while_a_process_holds_it(listener):
    with socket.create_connection(listener.getsockname()) as caller:
        assert neighbour_uid(caller) is None
        with listener.accept()[0] as called:
            assert neighbour_uid(caller) == neighbour_uid(called) == os.geteuid()
            called.shutdown(socket.SHUT_WR)
            assert neighbour_uid(caller) == os.geteuid()
        assert neighbour_uid(caller) is None


def test_an_address_is_this_hosts_or_not():
    assert is_on_this_host("127.0.0.1")
    assert is_on_this_host("127.8.9.10")
    assert not is_on_this_host("192.0.2.77")
