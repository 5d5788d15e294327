"""Both ends of an interactive job, with a real terminal."""

import fcntl
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import termios
from contextlib import closing, suppress

import pytest

from pbspy.cli.submit.interactive import Listener
from pbspy.model.run import Exit
from tests.support.accounts import acting_as
from tests.support.waiting import until

QSUB = """
import json, sys
from pbspy.cli.submit.interactive import Listener
listener = Listener(loopback=True)
if sys.argv[2]:
    listener.forward_x11(sys.argv[2])
print(json.dumps([listener.port, listener.variables]), file=sys.stderr, flush=True)
sys.exit(listener.attend(sys.argv[1], lambda: True, lambda: print("deleting")))
"""


class Qsub:
    def __init__(self, job_id, display="", **environment):
        self.terminal, device = os.openpty()
        os.set_blocking(self.terminal, False)
        command = ["setsid", "--ctty", sys.executable, "-c", QSUB, job_id, display]
        self.process = subprocess.Popen(
            command, stdin=device, stdout=device, stderr=subprocess.PIPE, env={"TERM": "vt52", **environment}
        )
        self._device, self.screen = device, b""
        self.port, variables = json.loads(self.process.stderr.readline())
        self.variables = {name.encode(): value.encode() for name, value in variables.items()}

    def shows(self, text):
        def read():
            try:
                self.screen += os.read(self.terminal, 1 << 16)
            except BlockingIOError:
                pass
            return text in self.screen

        return until(read)

    def type(self, text):
        os.write(self.terminal, text)

    def close(self):
        self.process.kill()
        self.process.communicate()
        os.close(self.terminal)
        os.close(self._device)


@pytest.fixture
def qsub(rig):
    qsub = Qsub(f"{len(rig.jobs) + 1}.srv")
    yield qsub
    qsub.close()


def test_a_session_has_a_terminal_its_size_and_signals(rig, qsub):
    with socket.create_connection(("127.0.0.1", qsub.port)) as other:
        other.sendall(f"{len(rig.jobs) + 1}.srv\0wrong".encode().ljust(276, b"\0"))
        assert other.recv(1) == b""
    job = rig.start("", interactive=qsub.port, variables=qsub.variables)
    qsub.shows(f"qsub: job {job.id} ready".encode())
    qsub.type(b'echo "<$TERM $PBS_ENVIRONMENT $PBSPY_INTERACTIVE_TOKEN>"\n')
    qsub.shows(b"<vt52 PBS_INTERACTIVE >")
    fcntl.ioctl(qsub.terminal, termios.TIOCSWINSZ, struct.pack("4H", 33, 111, 0, 0))
    qsub.type(
        b"until stty size | grep '33 111'; do sleep 0.05; done; sh -c 'echo $((6 * 7))!; exec sleep 99'\n"
    )
    qsub.shows(b"42!")
    qsub.type(b"\x03")
    qsub.shows(b"^C")
    qsub.type(b"seq 2000; exit 4\n")
    assert qsub.shows(f"2000\r\n\r\nqsub: job {job.id} completed".encode())
    assert qsub.process.wait() == 0
    assert rig.finish(job).exit_status == 0
    assert not list(rig.work.iterdir())


X_CLIENT = r"""
import os, socket, struct
cookie = open(os.environ["XAUTHORITY"], "rb").read()[-16:]
host, number = os.environ["DISPLAY"].removesuffix(".0").split(":")
for shown in bytes(16), cookie:
    display = socket.create_connection((host, 6000 + int(number)))
    display.sendall(struct.pack("<2s5H", b"l", 11, 0, 18, 16, 0) + b"MIT-MAGIC-COOKIE-1\0\0" + shown)
    if shown != cookie:
        print("refused:", display.recv(1))
display.sendall(bytes(3_000_000))
print("answer:", len(display.makefile("rb").read()))
"""


def test_x11_reaches_the_users_display_with_its_real_cookie(rig, tmp_path):
    xauth = tmp_path / "xauth"
    xauth.write_text(f"#!/bin/sh\necho 'login/unix:7  MIT-MAGIC-COOKIE-1  {'ab' * 16}'\n")
    xauth.chmod(0o755)
    with socket.socket(socket.AF_UNIX) as display:
        display.bind(f"{tmp_path}/x:7")
        display.listen()
        display.settimeout(60)
        path = f"{tmp_path}:{os.environ['PATH']}"
        with closing(Qsub(f"{len(rig.jobs) + 1}.srv", f"{tmp_path}/x:7", PATH=path)) as qsub:
            display.accept()[0].close()  # qsub tries it first
            assert b"ab" * 16 not in qsub.variables.values()
            command = {"executable": sys.executable, "arguments": [b"-c", X_CLIENT.encode()]}
            job = rig.start("", interactive=qsub.port, variables=qsub.variables, **command)
            with display.accept()[0] as client, client.makefile("rb") as said:
                assert said.read(48).endswith(b"MIT-MAGIC-COOKIE-1\0\0" + b"\xab" * 16)
                assert said.read(3_000_000) == bytes(3_000_000)
                client.sendall(bytes(2_000_000))
            assert qsub.shows(b"refused: b''\r\nanswer: 2000000")
            assert rig.finish(job).exit_status == 0


def test_qsub_exits_with_the_status_of_a_command(rig, qsub):
    command = {"executable": "sh", "arguments": [b"-c", b"exit 4"]}
    job = rig.start("", interactive=qsub.port, variables=qsub.variables, **command)
    assert qsub.process.wait() == 4
    assert rig.finish(job).exit_status == 0


def test_the_job_ends_when_qsub_dies(rig, qsub):
    job = rig.start("", interactive=qsub.port, variables=qsub.variables)
    qsub.shows(b" ready")
    qsub.process.kill()
    assert rig.finish(job).exit_status > 256


def test_an_interrupt_while_waiting_deletes_the_job(qsub):
    qsub.shows(b"waiting")
    qsub.process.send_signal(signal.SIGINT)
    assert qsub.shows(b"deleting")
    assert qsub.process.wait() == 130


def test_a_job_whose_qsub_has_gone_does_not_start(rig, qsub):
    qsub.process.kill()
    qsub.process.wait()
    _, report = rig.run("", interactive=qsub.port, variables=qsub.variables)
    assert report.exit_status == Exit.FAILED_TO_START
    assert "cannot reach qsub" in report.note


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {b"PBSPY_INTERACTIVE_TOKEN": b"word"},
        {b"PBSPY_INTERACTIVE_TOKEN": b"word", b"PBSPY_RUN": b"pipes"},
    ],
    ids=["stock qsub", "qsub", "pbspy run"],
)
def test_another_user_on_the_port_of_a_qsub_that_has_gone_is_told_nothing(rig, variables):
    with acting_as("nobody"):
        impostor = socket.create_server(("127.0.0.1", 0))
    with impostor:
        job = rig.start("", interactive=impostor.getsockname()[1], variables=variables)
        with acting_as("nobody"):
            node = impostor.accept()[0]
        with node:
            assert node.recv(276) == b""
    report = rig.finish(job)
    assert report.exit_status == Exit.FAILED_TO_START
    assert "uid 65534 has taken its port" in report.note


def test_stock_qsub_gets_the_job_id_and_then_a_shell(rig):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        job = rig.start("", interactive=listener.getsockname()[1])
        node, (_, port) = listener.accept()
    with node, node.makefile("rb") as screen:
        assert screen.read(276) == job.id.encode().ljust(276, b"\0")
        assert port < 1024 or os.getuid()
        node.sendall(b"TERM=vt52".ljust(80, b"\0") + bytes(6) + b"WINSIZE 24,80,0,0".ljust(80, b"\0"))
        node.sendall(b"echo $((6 * 7))$TERM; exit\n")
        assert b"42vt52" in screen.read()
    assert rig.finish(job).exit_status == 0


def heard_by(listener, caller, word=""):
    """Whether the listener takes this caller for the node."""

    def is_undecided():
        return not select.select([caller], [], [], 0)[0]

    with caller:
        caller.sendall(f"1.srv\0{word}".encode().ljust(276, b"\0"))
        session = listener.await_node("1.srv", is_undecided)
    if session:
        session.node.close()
    return session is not None


def test_a_node_that_knows_no_tls_proves_itself_with_the_whole_token():
    listener = Listener(loopback=False)
    token = listener.variables["PBSPY_INTERACTIVE_TOKEN"]
    with socket.create_connection(("127.0.0.1", listener.port)) as staller:
        staller.sendall(b"1.srv\0TLS".ljust(276, b"\0"))
        assert heard_by(listener, socket.create_connection(("127.0.0.1", listener.port)), token)


@pytest.mark.parametrize(
    ("openpbs", "user", "wanted"), [(True, "root", True), (True, "nobody", False), (False, "root", False)]
)
def test_a_reserved_port_is_proof_only_of_root_and_only_under_openpbs(monkeypatch, openpbs, user, wanted):
    monkeypatch.setattr("pbspy.cli.submit.interactive._CHECK_SECONDS", 0.1)
    listener = Listener(loopback=True, openpbs=openpbs)
    with acting_as(user):
        caller = socket.socket()
    for port in range(700, 1024):
        with suppress(OSError):
            caller.bind(("127.0.0.1", port))
            break
    caller.connect(("127.0.0.1", listener.port))
    assert heard_by(listener, caller) == wanted
