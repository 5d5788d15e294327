"""Low ports and the server's own port, on hosts with separate accounts."""

import subprocess

from tests.support.waiting import until

CLAIM = """
import os, socket
from pbspy.ifl import authenticate, connect, connection, load_conf, protocol
from pbspy.ifl.channel import PacketChannel
def open_tcp(host, port, timeout):
    return PacketChannel(socket.create_connection(("{head}", port), 60, ("{source}", 0)))
def vouch(channel, user, conf):
    authenticate.vouch(channel.socket.getpeername(), channel.socket.getsockname(), user)
connection.open_tcp, connection.user_name, authenticate.authenticate = open_tcp, lambda: "{user}", vouch
with connect(conf=load_conf() | dict(PBS_HOME="/nonexistent")) as client:
    print(client.status(protocol.STATUS_JOB, client.submit(dict(Hold_Types="u")))[0].as_dict()["Job_Owner"])
"""
SQUAT = """
import socket, sys
from pbspy.ifl import protocol
listener = socket.create_server(("", 15001))
print("listening", flush=True)
for _ in range({calls}):
    caller = listener.accept()[0]
    while data := caller.recv(100000):
        print(protocol.decode_request(data[protocol.HEADER_SIZE :]).type)
        caller.sendall(protocol.reply_none())
"""


def a_low_port_proves_only_its_owner(head):
    def claim(user, source):
        return CLAIM.format(head=head.address, source=source, user=user)

    head.run("ip address add 10.99.1.1/32 dev lo; qmgr -c 'set server resvport_hosts = *'")
    assert "ip_unprivileged_port_start" not in head.attempt("pbspy doctor").stdout
    head.run("echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start")
    assert "ip_unprivileged_port_start" in head.attempt("pbspy doctor").stdout
    for source, host in (head.address, "head"), ("10.99.1.1", "10.99.1.1"):
        assert head.run("python -", "root", claim("alice", source)) == f"alice@{host}"
        assert head.run("python -", "bob", claim("bob", source)) == f"bob@{host}"
        for victim in "alice", "root":
            done = head.attempt("python -", "bob", claim(victim, source))
            assert (done.stdout, "errno=15019" in done.stderr) == ("", True)


def nobody_is_fooled_by_bob_on_the_servers_port(head, login):
    head.stop("server")
    head.run("sed /PBSPY_AUTHORITY/d /etc/pbs.conf > /run/old.conf")
    victims = [(login, "alice", ""), (head, "root", ""), (head, "alice", "PBS_CONF_FILE=/run/old.conf")]
    command = head.command(f"python -c '{SQUAT.format(calls=len(victims))}'", "bob")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as squatter:
        assert squatter.stdout.readline() == "listening\n"
        for host, user, setting in victims:
            assert "An impostor may be at" in host.refusal(f"{setting} qsub", user, "echo swordfish")
        assert squatter.stdout.read().split() == ["0"] * len(victims)
    assert "lacks PBSPY_AUTHORITY" in head.refusal("PBS_CONF_FILE=/run/old.conf pbspy doctor")


def test_a_port_is_trusted_only_as_far_as_its_holder(make_network):
    network = make_network("head", "login")
    head, login = network.hosts.values()
    network.start_munge(head, login)
    head.run("pbspy init; echo PBS_SUPPORTED_AUTH_METHODS=munge,resvport >> /etc/pbs.conf")
    head.start("server")
    until(lambda: head.attempt("qstat -B").returncode == 0, "the server")
    login.run("cat > /etc/pbs.conf", input=head.run("cat /etc/pbs.conf"))
    assert login.run("qsub -h", "alice", "true")
    assert login.run("sed /PBSPY_AUTHORITY/d /etc/pbs.conf > old; PBS_CONF_FILE=old qsub -h", "alice", "true")

    a_low_port_proves_only_its_owner(head)
    nobody_is_fooled_by_bob_on_the_servers_port(head, login)
