"""Many daemons call one TLS port at once."""

import asyncio
import gc
import select
import socket
import ssl
import struct
import time
import weakref
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import pytest
import uvloop

from pbspy.link import channel, listener
from pbspy.link.listener import HANDSHAKES_AT_ONCE, TlsListener
from pbspy.link.network import Verdict
from pbspy.link.tls import SCHEDULER, SERVER, Credentials, trust_folder
from pbspy.model.orders import Report
from pbspy.model.run import Phase, RunId, Usage
from pbspy.server.core.runs import reconcile
from pbspy.server.peers.mom_links import Allowance
from pbspy.trust import certificates
from tests.server.sim import Site

PATIENCE = 60


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("head")
    certificates.create_authority(trust_folder(home), "head")
    certificates.Authority(trust_folder(home)).equip("localhost")
    return home


class Port:
    def __init__(self, home, stack):
        self.served, self.handshakes = [], 0
        self._stack, self._calling = stack, Credentials(home, SCHEDULER).calling
        listening = Credentials(home, SERVER).listening
        listening.sni_callback = self._count
        self.listener = stack.enter_context(closing(TlsListener(("127.0.0.1", 0), listening, self._serve)))

    def _count(self, *_):
        self.handshakes += 1

    async def _serve(self, link):
        await link.drain()
        self.served.append(link.role)

    def stay_silent(self):
        return self._stack.enter_context(socket.create_connection(self.listener.address))

    def stall(self):
        """Begin a handshake, and never end it."""
        caller, outgoing = self.stay_silent(), ssl.MemoryBIO()
        with suppress(ssl.SSLWantReadError):
            self._calling.wrap_bio(ssl.MemoryBIO(), outgoing).do_handshake()
        caller.sendall(outgoing.read())
        return caller

    async def call(self, role="caller"):
        link = await channel.connect_tls(self.listener.address, self._calling, role, bool, PATIENCE)
        await until(lambda: role in self.served)
        link.close()


async def until(done):
    while not done():
        await asyncio.sleep(0.01)


@pytest.fixture
def at_a_port(home, monkeypatch):
    """Runs a story at a port where nothing times out, unless the story says so."""
    monkeypatch.setattr(listener, "TURN_SECONDS", 1000)
    monkeypatch.setattr(listener, "HANDSHAKE_SECONDS", 1000)

    async def run(story):
        with ExitStack() as stack:
            await asyncio.wait_for(story(Port(home, stack)), PATIENCE)

    return lambda story: uvloop.run(run(story))


def test_a_crowd_all_gets_in_with_one_handshake_each(at_a_port):
    async def story(port):
        await asyncio.gather(*(port.call(str(number)) for number in range(3 * HANDSHAKES_AT_ONCE)))
        assert port.handshakes == len(port.served) == 3 * HANDSHAKES_AT_ONCE

    at_a_port(story)


def test_silent_callers_hold_up_nobody_and_no_verdict_on_a_node(at_a_port):
    async def story(port):
        for _ in range(3 * HANDSHAKES_AT_ONCE):
            port.stay_silent()
        await port.call()
        assert time.time() <= port.listener.heard_until()

    at_a_port(story)


def test_callers_that_stall_lose_their_turn(at_a_port, monkeypatch):
    async def story(port):
        for _ in range(2 * HANDSHAKES_AT_ONCE):
            port.stall()
        await port.call()

    monkeypatch.setattr(listener, "TURN_SECONDS", 0.05)
    at_a_port(story)


def test_the_rest_wait_and_those_that_give_up_cost_no_handshake(at_a_port):
    async def story(port):
        callers = [port.stall() for _ in range(3 * HANDSHAKES_AT_ONCE)]
        all_had_called = time.time()
        await until(lambda: port.handshakes >= HANDSHAKES_AT_ONCE)
        assert port.listener.heard_until() < all_had_called
        for caller in reversed(callers):
            caller.close()
        await port.call()
        assert port.handshakes == HANDSHAKES_AT_ONCE + 1
        await until(lambda: port.listener.heard_until() > all_had_called)

    at_a_port(story)


def test_a_link_that_was_reset_is_freed_without_a_collection(home):
    channels = weakref.WeakSet()

    async def serve(link):
        channels.add(link)
        link.send(Verdict(1))
        await link.receive(Verdict)

    def call_and_reset(address):
        with Credentials(home, SCHEDULER).calling.wrap_socket(socket.create_connection(address)) as caller:
            caller.sendall(f"{channel.VERSION} caller\n".encode())
            assert caller.recv(1)
            assert channels
            caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", True, 0))

    async def story():
        with closing(TlsListener(("127.0.0.1", 0), Credentials(home, SERVER).listening, serve)) as port:
            await asyncio.to_thread(call_and_reset, port.address)
            await asyncio.wait_for(until(lambda: not channels), PATIENCE)

    gc.disable()
    try:
        uvloop.run(story())
    finally:
        gc.enable()


@pytest.mark.parametrize("reset", [False, True])
def test_a_server_that_hangs_up_at_once_is_an_ordinary_failure(home, reset):
    def hang_up(server):
        with server.accept()[0] as caller:
            caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))

    async def story():
        with socket.create_server(("127.0.0.1", 0)) as server:
            asyncio.get_running_loop().add_reader(server.fileno(), hang_up, server)
            with pytest.raises(ConnectionError):
                await channel.connect_tls(server.getsockname(), Credentials(home, SERVER).calling, "", bool)
            asyncio.get_running_loop().remove_reader(server.fileno())

    uvloop.run(story())


def test_a_caller_backs_off_after_timeouts_but_not_after_refusals():
    pause, pauses = channel.FIRST_PAUSE, []
    for timed_out in [True] * 5 + [False] * 2:
        pauses.append(pause := channel.next_pause(pause, 1, timed_out=timed_out))
    assert pauses == [1, 2, 4, 8, 8, 1, 1]


def test_a_node_is_not_given_up_while_it_may_be_in_the_queue():
    site = Site()
    job = site.submit()
    site.start(job)
    site.restart_server(reconnect=False)
    site.state.heard_until = site.now + 309
    site.advance(1000)
    assert site.job(job).state == "R"
    site.state.heard_until += 1
    site.advance(1)
    assert site.job(job).state == "Q"


def test_only_fresh_usage_of_a_running_job_can_wait():
    site = Site()
    job = site.submit()
    site.start(job)
    site.use(job, walltime=100)
    run = site.job(job).run_id

    def can_wait(phase, walltime, run=run, mom="n1"):
        return reconcile.can_wait(site.state, mom, Report(run, phase, Usage(walltime=walltime)))

    assert can_wait(Phase.RUNNING, 159)
    assert not can_wait(Phase.RUNNING, 160)
    assert not can_wait(Phase.EXITED, 101)
    assert not can_wait(Phase.RUNNING, 101, mom="n2")
    assert not can_wait(Phase.RUNNING, 101, run=RunId(run.job_id, run.attempt + 1))


def test_the_time_for_usage_is_renewed_at_each_turn_of_the_loop(monkeypatch):
    clock = SimpleNamespace(monotonic=iter([0, 0, 0.9, 1, 5, 5]).__next__)
    monkeypatch.setattr("pbspy.server.peers.mom_links.time", clock)

    async def story():
        allowance = Allowance(1)
        assert [allowance.lasts() for _ in range(3)] == [True, True, False]
        await asyncio.sleep(0)
        assert allowance.lasts()

    asyncio.run(story())


def test_callers_without_a_certificate_have_only_a_share_of_the_descriptors(home, monkeypatch):
    monkeypatch.setattr(listener, "descriptor_limit", lambda: 40)

    async def story():
        with ExitStack() as stack:
            port = Port(home, stack)
            callers = [port.stall() if number % 2 else port.stay_silent() for number in range(30)]
            await port.call()
            await until(lambda: sum(map(has_ended, callers)) == 21)
            assert not any(map(has_ended, callers[21:]))

    def has_ended(caller):
        return listener._shows(caller, select.POLLRDHUP)

    uvloop.run(asyncio.wait_for(story(), PATIENCE))
