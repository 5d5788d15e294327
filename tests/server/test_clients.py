"""The server as a client meets it, on real sockets."""

import email
import socket
from contextlib import ExitStack

import pytest

from pbspy.ifl import errors, protocol
from pbspy.ifl.conf import read_conf
from tests.support.waiting import until


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster()


def dial(cluster):
    port = int(read_conf(str(cluster.home / "pbs.conf"))["PBS_BATCH_SERVICE_PORT"])
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def last_reply(connection):
    """The reply after which the server closes."""
    return protocol.decode_reply(connection.makefile("rb").read()[protocol.HEADER_SIZE :])


def test_stalled_clients_hold_up_nobody(cluster):
    with ExitStack() as stack:
        for prefix in [b"", b"PKT", protocol.packet(b"x" * 100)[:50]] * 50:
            stack.enter_context(dial(cluster)).sendall(prefix)
        assert cluster.wait_for(cluster.submit("true"))["Exit_status"] == "0"


@pytest.mark.parametrize(
    "data", [b"GET / HTTP/1.0\r\n\r\n", protocol.packet(b"+2+2garbage"), b"PKTV1\0\0\x7f\xff\xff\xff"]
)
def test_a_malformed_or_oversized_request_costs_only_its_connection(cluster, data):
    with dial(cluster) as connection:
        connection.sendall(data)
        assert last_reply(connection).code == errors.BAD_DIS
    cluster.run("qstat", "-B")


def test_the_name_in_a_request_proves_nothing(cluster):
    with dial(cluster) as connection:
        connection.sendall(protocol.encode_request(protocol.STATUS_SERVER, "root", ("", [])))
        assert last_reply(connection).code == errors.BAD_CREDENTIAL


def test_an_ordinary_port_cannot_vouch_for_a_connection(cluster):
    with dial(cluster) as first, dial(cluster) as second:
        body = ("resvport", "", first.getsockname()[1])
        second.sendall(protocol.encode_request(protocol.AUTHENTICATE, "root", body))
        assert last_reply(second).code == errors.BAD_CREDENTIAL


def test_a_script_over_the_limit_is_refused(cluster):
    cluster.qmgr("set server jobscript_max_size = 1kb")
    done = cluster.run("qsub", "-N", "large", input="#" * 2000, check=False)
    cluster.qmgr("unset server jobscript_max_size")
    assert "jobscript_max_size" in done.stderr
    assert not cluster.run("qselect", "-x", "-N", "large").stdout


def test_the_log_says_who_changed_which_setting(cluster):
    cluster.qmgr("set queue workq resources_max.walltime = 99:00:00")
    assert ": set queue workq resources_max.walltime\n" in cluster.log("server")


def test_a_blocking_qsub_returns_at_an_arrays_end_with_the_output_in_place(cluster):
    done = cluster.run("qsub", "-W", "block=true", "-J", "1-2", "-N", "both", input="exit 3", check=False)
    assert done.returncode == 1
    assert len(list(cluster.work.glob("both.o*"))) == 2


def test_mail_goes_through_the_mailer(cluster):
    box, mailer = cluster.folder / "box", cluster.folder / "mailer"
    box.mkdir()
    mailer.write_text(
        f'#!/bin/sh\necho "$*" > {box}/arguments; cat > {box}/.new; mv {box}/.new {box}/letter.$$\n'
    )
    mailer.chmod(0o755)
    cluster.qmgr(f"set server mailer = {mailer}")
    job = cluster.submit("exit 5", "-m", "be", "-M", "one@example.org", "-N", "x" * 236, "-o", "o", "-e", "e")
    until(lambda: len(list(box.glob("letter.*"))) == 2, "two letters")
    letters = [email.message_from_bytes(path.read_bytes()) for path in box.glob("letter.*")]
    assert {letter["Subject"] for letter in letters} == {f"PBS JOB {job}"}
    assert any(b"Exit_status=5" in letter.get_payload(decode=True) for letter in letters)
    assert (box / "arguments").read_text() == "-f adm one@example.org\n"


def test_qterm_requeues_running_jobs_and_numbers_follow_on(make_cluster):
    cluster = make_cluster()
    job = cluster.submit("exec sleep 600")
    until(lambda: cluster.job(job)["substate"] == "42", "the job to run")
    cluster.run("qterm", "-t", "immediate", "-s", "-m")
    until(lambda: not any(map(cluster.pid, ("server", "scheduler", "node1"))), "the daemons to stop")
    assert [record.kind for record in cluster.accounting(subject=job)] == ["Q", "S", "R"]
    cluster.up()
    assert cluster.submit("true").startswith("1.")
