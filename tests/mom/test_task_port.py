"""Both ends of TM know who the other is, and no user takes more than a share of the MOM."""

import asyncio
import fcntl
import os
import resource
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import uvloop

from pbspy.ifl import dis, protocol, tm
from pbspy.model import orders
from pbspy.model.run import Phase
from pbspy.mom.tm import port
from tests.support.accounts import acting_as
from tests.support.machine import unavailable
from tests.support.waiting import until

NOTE_AND_WAIT = "env > $PBS_JOBID.new; mv $PBS_JOBID.new $PBS_JOBID; exec sleep 100"


def start(rig, **fields):
    """A running job, and its environment."""
    job = rig.start(NOTE_AND_WAIT, **fields)
    until((rig.work / job.id).exists)
    lines = (rig.work / job.id).read_text().splitlines()
    return job, dict(line.split("=", 1) for line in lines if line.startswith("PBS_"))


def session_in(variables):
    return tm.TmSession(int(variables["PBS_MOMPORT"]), variables["PBS_JOBID"], variables["PBS_JOBCOOKIE"], 1)


def test_a_cookie_works_for_the_jobs_owner_and_for_no_other_user(public_rig):
    _, variables = start(public_rig, user="nobody", group="")
    with acting_as("nobody"):
        assert session_in(variables).nodes() == [0]
    with acting_as("daemon"):
        session = session_in(variables)
        with pytest.raises(tm.TmError, match="belongs to another user"):
            session.wait(session.spawn(0, ["touch", "proof"], {}))
    session = session_in(variables)
    session.wait(session.obit(0, session.wait(session.spawn(0, ["true"], {})).unsigned()))
    assert not (public_rig.work / "proof").exists()


def test_a_user_on_the_task_port_is_told_nothing_and_the_job_finds_the_moms_new_port(public_rig):
    _, variables = start(public_rig)
    public_rig.kill_mom()
    commands = Path(sys.executable).parent
    with acting_as("nobody"):
        impostor = socket.create_server(("127.0.0.1", int(variables["PBS_MOMPORT"])))

    def overhear():
        with acting_as("nobody"):
            caller = impostor.accept()[0]
        with caller:
            return caller.recv(4096)

    with impostor:
        attach = [commands / "pbs_attach", "-m", variables["PBS_MOMPORT"], "true"]
        with subprocess.Popen(attach, stderr=subprocess.PIPE, text=True) as attaching:
            assert overhear() == b""
            assert "a process of uid 65534 has taken its port" in attaching.stderr.read()
        with subprocess.Popen([commands / "pbsdsh", "touch", "ran"], env=variables) as pbsdsh:
            assert overhear() == b""
            public_rig.start_mom()
            impostor.close()
    assert pbsdsh.returncode == 0
    assert (public_rig.work / "ran").exists()


def test_a_sites_mom_takes_a_port_that_no_user_can_once_its_runs_allow():
    if os.getuid():
        unavailable("only root has ports below 1024")
    with port.bind(0, reserved=False, in_use=False) as listener:
        last = listener.getsockname()[1]
    with port.bind(last, reserved=True, in_use=False) as listener:
        assert listener.getsockname()[1] < 1024
    with port.bind(last, reserved=True, in_use=True) as listener:
        assert listener.getsockname()[1] >= 1024


def test_all_who_wait_for_one_task_hear_of_its_end(rig):
    _, variables = start(rig)
    first, second, leaving = (session_in(variables) for _ in range(3))
    task = first.wait(first.spawn(0, ["sleep", "100"], {})).unsigned()
    leaving.obit(0, task)
    leaving._disconnect()
    asked = {session: {session.obit(0, task) for _ in range(1500)} for session in (first, second)}
    killer = session_in(variables)
    killer.wait(killer.signal(0, task, signal.SIGKILL))
    for session, events in asked.items():
        assert {event: reply.integer() for event, reply in session.results()} == dict.fromkeys(events, 265)


def test_a_process_is_one_task_however_often_it_is_attached(rig):
    _, variables = start(rig)
    session = session_in(variables)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as outsider:
        assert session.attach(outsider.pid) == session.attach(outsider.pid)


def test_a_lease_on_a_sisters_spool_holds_up_nothing(rig):
    rig.start_mom("n2")
    job, variables = start(rig, moms=("n1", "n2"))
    lease = (
        f"signal.signal(signal.SIGIO, signal.SIG_IGN); fcntl.fcntl(1, {fcntl.F_SETLEASE}, {fcntl.F_WRLCK})"
    )
    session = session_in(variables)
    program = [sys.executable, "-Sc", f"import fcntl, signal; {lease}; print('leased')"]
    assert (
        session.wait(session.obit(1, session.wait(session.spawn(1, program, {})).unsigned())).integer() == 0
    )
    # Had the MOM waited for the lease to be broken, it would have relayed the line by now.
    assert (rig.home / f"n1/spool/{job.id}.OU").read_text() == ""
    rig.send(orders.Stop(job.run_id))
    assert rig.finish(job).phase == Phase.DELIVERED


@pytest.mark.parametrize("count", [0, 1, 10, 11, 12_345])
def test_a_run_of_numbers_is_encoded_as_each_alone_would_be(count):
    numbers = b"".join(map(dis.integer, range(count)))
    assert b"".join(port._portions([b"a", range(count), b"z"])) == protocol.packet(b"a" + numbers + b"z")


class Door:
    """A port whose answer to `echo` is the caller's uid, and to a number that many bytes."""

    def __init__(self, stack):
        listener = socket.create_server(("127.0.0.1", 0))
        self._stack, self._address = stack, listener.getsockname()
        self.heard = []
        stack.callback(port.TmPort(listener, self._answer).close)

    async def _answer(self, connection, request):
        self.heard.append(connection.uid)
        if request.startswith(b"hang"):
            await asyncio.Event().wait()
        connection.send([bytes(int(request))])

    def call(self, user, *requests):
        with acting_as(user):
            caller = self._stack.enter_context(socket.create_connection(self._address))
        caller.sendall(b"".join(map(protocol.packet, requests)))
        caller.setblocking(False)
        return caller

    async def serves(self, caller):
        try:
            caller.send(protocol.packet(b"1"))
            return bool(await asyncio.get_running_loop().sock_recv(caller, 100))
        except ConnectionError:
            return False


def at_a_door(story):
    async def run():
        with ExitStack() as stack:
            await asyncio.wait_for(story(Door(stack)), 60)

    uvloop.run(run())


def test_a_users_connections_end_at_the_limit_and_anothers_do_not(monkeypatch):
    async def story(door):
        assert [await door.serves(door.call("nobody")) for _ in range(4)] == [True, True, True, False]
        assert await door.serves(door.call("daemon"))

    monkeypatch.setattr(port, "MAX_CONNECTIONS", 3)
    at_a_door(story)


def test_when_descriptors_run_short_the_user_with_the_most_gives_way(monkeypatch):
    async def story(door):
        callers = [door.call("nobody") for _ in range(5)]
        assert [await door.serves(caller) for caller in callers] == [True] * 4 + [False]
        assert [await door.serves(door.call("daemon")) for _ in range(3)] == [True, True, False]
        assert [await door.serves(caller) for caller in callers[:4]] == [True, True, False, False]

    monkeypatch.setattr(resource, "getrlimit", lambda _: (8, 8))
    at_a_door(story)


def test_a_user_whose_requests_pile_up_waits_and_another_does_not():
    async def story(door):
        door.call("nobody", *[b"hang"] * 300)
        while len(door.heard) < 256:
            await asyncio.sleep(0)
        other = door.call("daemon")
        for _ in range(20):
            assert await door.serves(other)
        assert door.heard.count(65534) == 256

    at_a_door(story)


def test_a_user_who_reads_no_replies_loses_the_connection_and_gets_the_share_back(caplog):
    async def story(door):
        door.call("nobody", *[b"%d" % (30 << 20)] * 3)
        while "too many replies due" not in caplog.text:
            await asyncio.sleep(0)
        assert await door.serves(door.call("nobody"))

    at_a_door(story)
