import os

import pytest

from pbspy.ifl import PbsError, connect, errors, munge, protocol
from pbspy.ifl.connection import user_name
from tests.ifl.scripted import serving


def test_a_credential_names_its_maker_once(munged):
    credential = munge.encode(b"a\0b", munged)
    assert munge.decode(credential, munged) == (os.geteuid(), os.getegid(), b"a\0b")
    with pytest.raises(PbsError, match=r"(?i)replayed"):
        munge.decode(credential, munged)


def test_nonsense_is_no_credential(munged):
    with pytest.raises(PbsError) as refusal:
        munge.decode(b"MUNGE:nonsense:", munged)
    assert refusal.value.code == errors.BAD_CREDENTIAL


def test_the_handshake_with_a_server_that_is_not_pbspy(munged):
    payloads = []

    def answer(request, channel):
        if request.type == protocol.CONNECT:
            return protocol.reply_none()
        channel.send(protocol.reply_none())
        payloads.append(munge.decode(channel.receive()[1], munged)[2].decode())
        return protocol.packet(b"\0", protocol.PACKET_AUTH_OK)

    conf = {"PBS_AUTH_METHOD": "munge", "PBSPY_MUNGE_SOCKET": munged, "PBS_CONF_FILE": os.devnull}
    with serving(("127.0.0.1", 0), answer) as (host, port), connect(f"{host}:{port}", conf=conf) as client:
        assert not client.is_pbspy
        assert client.hints() == []
    assert [payload.partition(":")[0] for payload in payloads] == [user_name()]


def test_commands_reach_pbspy_over_tcp_with_munge(munged, cluster):
    with open(cluster.home / "pbs.conf", "a") as conf:
        conf.write(f"PBS_SUPPORTED_AUTH_METHODS=munge\nPBSPY_MUNGE_SOCKET={munged}\n")
    cluster.restart("server")
    remote = {"PBS_HOME": "/nonexistent", "PBS_AUTH_METHOD": "munge"}
    job = cluster.run("qsub", "-h", input="true", env=remote).stdout.strip()
    assert cluster.job(job)["Job_Owner"].partition("@")[0] == user_name()
