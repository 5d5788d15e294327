"""The sockets of interactive jobs between two hosts, with a stranger on the login host."""

import subprocess

from tests.site.hosts import PBS_HOME
from tests.site.test_users import finished, set_up
from tests.support.waiting import until

# Keeps all that passes through the login host's cable, until its input ends.
TAP = """
import select, socket, sys
cable = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
print(flush=True)
heard = bytearray()
while cable in select.select([cable, 0], [], [])[0]:
    heard += cable.recv(1 << 17)
sys.stdout.buffer.write(heard)
"""
QSUB_ON_A_TERMINAL = """
import os, pty
pid, terminal = pty.fork()
if not pid:
    os.execlp("qsub", "qsub", "-I")
screen = b""
while b"ready" not in screen:
    screen += os.read(terminal, 4096)
os.write(terminal, b"echo typed-$((6 * 7)); exit\\n")
while b"completed" not in screen:
    screen += os.read(terminal, 4096)
print(screen.decode())
"""
# A qsub that has gone. Its port is 40000.
SUBMIT = """
from pbspy.cli.submit.interactive import Listener
from pbspy.ifl import connect
variables = Listener(loopback=False).variables if {own} else dict(A="b")
listed = ",".join(map("=".join, variables.items()))
print(connect().submit(dict(interactive="40000", Hold_Types="u", Variable_List=listed), b""))
"""
# Answers as qsub would, with a certificate of its own, and prints all that it is told.
IMPOSTOR = """
import socket
from pbspy.cli.submit.pinned import PinnedTls
port = socket.create_server(("", 40000))
print(flush=True)
node = port.accept()[0]
said = node.recv(276, socket.MSG_WAITALL)
if b"TLS" in said:
    try:
        said += PinnedTls().wrap(node).recv(276)
    except OSError:
        pass
print(said.replace(b"\\0", b" ").decode())
"""


def start(host, user, program):
    """Returns once the program has printed its first line."""
    host.run("cat > /run/program.py", input=program)
    pipe = subprocess.PIPE
    process = subprocess.Popen(host.command("python /run/program.py", user), stdin=pipe, stdout=pipe)
    assert process.stdout.readline() == b"\n"
    return process


def nothing_of_a_session_can_be_read_on_the_wire(login):
    tap = start(login, "root", TAP)
    assert login.run("pbspy run -- tr a-z A-Z", "alice", "swordfish") == "SWORDFISH"
    assert "typed-42" in login.run("python -", "alice", QSUB_ON_A_TERMINAL)
    heard = tap.communicate()[0]
    assert heard.count(b".head\0TLS\0") >= 2
    assert not [word for word in (b"swordfish", b"SWORDFISH", b"typed-") if word in heard]


def much_passes_both_ways_at_once(login):
    script = "seq 1000000 | pbspy run -- sh -c 'cat; echo last >&2; exit 3' 2>errors | cksum; cat errors"
    assert login.run(script, "alice") == login.run("seq 1000000 | cksum; echo last")


def overheard_by_bob(head, login, own):
    job_id = login.run("python -", "alice", SUBMIT.format(own=own))
    impostor = start(login, "bob", IMPOSTOR)
    login.run(f"qrls {job_id}", "alice")
    heard = impostor.communicate()[0].decode().replace(job_id, "ID").split()
    job = finished(head, job_id)
    assert job["Exit_status"] == -1
    return heard, job["comment"]


def test_only_the_owner_gets_the_terminal(make_network):
    head, login, _ = set_up(make_network("head", "login"))
    nothing_of_a_session_can_be_read_on_the_wire(login)
    much_passes_both_ways_at_once(login)
    assert int(head.run(f"cat {PBS_HOME}/aux/.tm_port")) < 1024

    heard, comment = overheard_by_bob(head, login, own=True)
    assert heard == ["ID", "TLS"]
    assert "another program has taken its port" in comment

    head.stop("mom")
    head.run(f"echo '$unproven_interactive false' >> {PBS_HOME}/mom_priv/config")
    head.start("mom")
    until(lambda: head.log("mom").count("connected to the server") == 2, "the MOM")
    heard, comment = overheard_by_bob(head, login, own=False)
    assert heard == []
    assert "cannot prove itself" in comment
