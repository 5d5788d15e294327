"""The commands check the server before they send it anything of worth."""

import os
import socket
import ssl
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from pbspy.ifl import Outage, PbsError, connect, failover, protocol, verify
from pbspy.ifl.channel import PacketChannel, greet, open_tcp
from pbspy.ifl.tunnel import Tunnel
from pbspy.link.tls import MOM, SERVER, Peer, client_context
from pbspy.tool.host.home import Home
from pbspy.trust import certificates
from pbspy.trust.layout import spelled_authority
from tests.support.accounts import acting_as
from tests.support.machine import unavailable

HELD = {"Hold_Types": "u"}


@pytest.fixture
def conf(head, monkeypatch):
    """As on a login host, whose commands have no Unix socket to call."""
    if os.geteuid():
        unavailable("a reserved port needs root")
    monkeypatch.delenv("PBS_SERVER", raising=False)
    monkeypatch.delenv("PBS_DEFAULT", raising=False)
    authority = spelled_authority(head.authority.certificate)
    return Home(head.cluster.home).conf() | {"PBS_HOME": "/nonexistent", "PBSPY_AUTHORITY": authority}


@contextmanager
def accepting(listener, serve):
    def accept():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as caller, suppress(OSError):
                    serve(caller)

    with listener:
        thread = threading.Thread(target=accept)
        thread.start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


@contextmanager
def impostor(listener, authority="", context=None):
    """It agrees to everything. Yields the types of the requests that it has got."""
    seen = []

    def serve(caller):
        channel = PacketChannel(caller)
        while True:
            seen.append(protocol.decode_request(channel.receive()[1]).type)
            is_greeting = seen[-1] == protocol.CONNECT
            channel.send(protocol.reply_greeting(authority) if is_greeting else protocol.reply_none())
            if seen[-1] == protocol.START_TLS:
                channel.start_tls(Tunnel(context, server_side=True))

    with accepting(listener, serve):
        yield seen


def on_free_port(conf):
    listener = socket.create_server(("127.0.0.1", 0))
    return listener, conf | {"PBS_BATCH_SERVICE_PORT": str(listener.getsockname()[1])}


@pytest.fixture
def sent(monkeypatch):
    """All that the client has put on the wire."""
    sent, real_send = bytearray(), PacketChannel.send

    class Tap:
        def __init__(self, real):
            self.real = real

        def sendall(self, data, flags):
            sent.extend(data)
            self.real.sendall(data, flags)

    def send(channel, packet):
        real, channel.socket = channel.socket, Tap(channel.socket)
        try:
            real_send(channel, packet)
        finally:
            channel.socket = real

    monkeypatch.setattr(PacketChannel, "send", send)
    return sent


def submit_and_read_back(conf, server=""):
    variables = "WORD=" + "swordfish" * 50_000
    with connect(server, conf=conf, timeout=60) as client:
        job = client.submit(HELD | {"Variable_List": variables}, b"#swordfish\n" * 50_000)
        assert variables in client.status(protocol.STATUS_JOB, job)[0].as_dict()["Variable_List"]
        return client.connection.open().is_verified


def test_with_an_authority_nothing_travels_in_clear_under_any_name_of_the_server(conf, sent):
    assert submit_and_read_back(conf)
    assert submit_and_read_back(conf, "127.0.0.1")
    assert len(sent) > 2_000_000
    assert b"swordfish" not in sent


def test_an_older_pbs_conf_works_and_between_hosts_is_encrypted_too(conf, sent, monkeypatch):
    del conf["PBSPY_AUTHORITY"]
    assert not submit_and_read_back(conf)
    assert b"swordfish" in sent
    sent.clear()
    monkeypatch.setattr(verify, "is_local", lambda *_: False)
    assert not submit_and_read_back(conf)
    assert b"swordfish" not in sent


@pytest.fixture
def other_authority(tmp_path):
    certificates.create_authority(tmp_path, "head")
    return certificates.Authority(tmp_path)


@pytest.mark.parametrize("name", ["", "127.0.0.1"])
@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("plain", "offers no TLS"),
        ("honest", "has another certificate authority"),
        ("forged", "certificate is refused"),
        ("node", "not a server's"),
        ("expired", "has expired"),
    ],
)
def test_an_impostor_gets_no_request_and_no_credential(head, conf, other_authority, kind, reason, name):
    holder = Peer(MOM if kind == "node" else SERVER, "localhost", "")
    signer = other_authority if kind == "forged" else head.authority
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    key = certificates.new_key()
    expires = time.time() + (-60 if kind == "expired" else 600)
    (pem := head.cluster.work / "impostor.pem").write_bytes(
        key.private + signer.issue(holder, key.public, expires)
    )
    context.load_cert_chain(pem)
    claims = {"plain": "", "honest": spelled_authority(other_authority.certificate)}
    listener, conf = on_free_port(conf)
    claim = claims.get(kind, conf["PBSPY_AUTHORITY"])
    with impostor(listener, claim, context) as seen, pytest.raises(Outage) as outage:
        connect(name, conf=conf, timeout=60)
    assert "impostor" in outage.value.reason
    assert reason in outage.value.reason
    assert set(seen) <= {protocol.CONNECT, protocol.START_TLS}


def test_a_damaged_authority_in_pbs_conf_is_named(conf):
    with pytest.raises(Outage) as outage:
        connect(conf=conf | {"PBSPY_AUTHORITY": conf["PBSPY_AUTHORITY"][:-9]}, timeout=60)
    assert "PBSPY_AUTHORITY in pbs.conf is not a certificate" in outage.value.reason


@pytest.mark.parametrize("stalls", [False, True])
def test_the_search_for_the_leader_goes_on_past_an_impostor(conf, monkeypatch, stalls):
    def answer_in_part(caller):
        caller.sendall(b"PKT")
        while caller.recv(1000):
            pass

    monkeypatch.setattr(failover, "_FIRST_CHECK_SECONDS", 0.2)
    listener = socket.create_server(("127.0.0.2", int(conf["PBS_BATCH_SERVICE_PORT"])))
    with accepting(listener, answer_in_part) if stalls else impostor(listener):
        assert submit_and_read_back(conf | {"PBS_PRIMARY": "127.0.0.2", "PBS_SECONDARY": "127.0.0.1"})


def test_without_an_authority_another_users_port_on_this_host_is_refused(conf):
    del conf["PBSPY_AUTHORITY"]
    with acting_as("nobody"):
        listener, conf = on_free_port(conf)
        caller = open_tcp(*listener.getsockname(), 60)
        called = PacketChannel(listener.accept()[0])
    called.send(protocol.reply_greeting(""))
    with pytest.raises(PbsError, match="belongs to uid 65534"):
        verify.verify_server(caller, greet(caller, "root"), "root", conf, is_the_sites=True)
    for each in listener, caller, called:
        each.close()


def test_another_users_socket_in_a_home_that_anybody_could_have_made_is_refused(head, conf):
    (anybodys := head.cluster.folder / "tmp").mkdir()
    anybodys.chmod(0o1777)
    with acting_as("nobody"):
        (anybodys / "pbs").mkdir()
        listener = socket.create_server(str(anybodys / "pbs/server.sock"), family=socket.AF_UNIX)
    with impostor(listener) as seen, pytest.raises(Outage) as outage:
        connect(conf=conf | {"PBS_HOME": str(anybodys / "pbs")}, timeout=60)
    assert "impostor may be at server.sock" in outage.value.reason
    assert seen == []


def test_a_request_sent_ahead_of_tls_is_not_taken_for_one_within_it(conf):
    channel = open_tcp("127.0.0.1", int(conf["PBS_BATCH_SERVICE_PORT"]), 60)
    channel.send(
        protocol.encode_request(protocol.START_TLS, "me") + protocol.encode_request(protocol.CONNECT, "me")
    )
    assert protocol.decode_reply(channel.receive()[1]).code == 0
    context = client_context()
    context.verify_mode = ssl.CERT_NONE
    with pytest.raises(OSError):
        channel.start_tls(Tunnel(context, server_side=False))
    channel.close()


def test_a_credential_that_another_server_was_shown_is_no_good_at_the_sites(head, conf, munged):
    stolen = []
    (head.cluster.home / "munge.sock").symlink_to(munged)

    def steal(caller):
        channel = PacketChannel(caller)
        for _ in "connect", "authenticate":
            channel.receive()
            channel.send(protocol.reply_none())
        stolen.append(channel.receive()[1])

    listener = socket.create_server(("127.0.0.1", 0))
    conf |= {"PBS_AUTH_METHOD": "munge", "PBSPY_MUNGE_SOCKET": munged}
    with accepting(listener, steal), pytest.raises(Outage):
        connect(f"127.0.0.1:{listener.getsockname()[1]}", conf=conf, timeout=60)
    thief = open_tcp("127.0.0.1", int(conf["PBS_BATCH_SERVICE_PORT"]), 60)
    thief.send(protocol.encode_request(protocol.AUTHENTICATE, "root", ("munge", "", 0)))
    thief.receive()
    thief.send(protocol.packet(stolen[0], protocol.PACKET_CREDENTIAL))
    assert thief.receive() == (protocol.PACKET_AUTH_ERROR, b"the credential was made for another server")
    thief.close()
    assert submit_and_read_back(conf)
