"""The call that tells OpenPBS's `qsub -W block=true` of its job's end, from both sides."""

import asyncio
import os
import pwd
import socket
import threading
from contextlib import ExitStack

import pytest

from pbspy.cli.submit.blocking import Waiter
from pbspy.ifl import PbsError, Status, errors, protocol
from pbspy.ifl.channel import PacketChannel
from pbspy.model.job import Job
from pbspy.server.names.users import Accounts
from pbspy.server.notify import callbacks
from pbspy.server.notify.endings import REMEMBERED, Recent
from tests.support.accounts import acting_as

ME = pwd.getpwuid(os.getuid()).pw_name


def job_of(owner, port=0, number=1):
    return Job(id=f"{number}.srv", number=number, owner=owner, owner_host="srv", block=port, exit_status=0)


def call_back(*jobs):
    async def run():
        callers = []
        calls = callbacks.Callbacks(callers.append, Accounts())
        for job in jobs:
            calls.add(job, b"notice")
        await asyncio.gather(*callers)

    asyncio.run(run())


def test_stock_qsub_hears_of_the_end(cluster):
    with socket.create_server(("127.0.0.1", 0)) as qsub, cluster.connect() as client:
        job_id = client.submit({"block": str(qsub.getsockname()[1])}, b"exit 3")
        with qsub.accept()[0] as server:
            assert protocol.decode_block_notice(PacketChannel(server).receive()[1]) == (job_id, "", 3)


def test_another_user_on_the_port_is_told_nothing():
    with acting_as("nobody"):
        impostor = socket.create_server(("127.0.0.1", 0))
    with impostor:
        call_back(job_of(ME, impostor.getsockname()[1]))
        with impostor.accept()[0] as server:
            assert server.recv(100) == b""


def test_a_closed_port_is_tried_once_and_leaves_no_trace_in_the_log(caplog):
    caplog.set_level("DEBUG", "pbspy")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        call_back(job_of(ME, closed.getsockname()[1]))
    assert "qsub" not in caplog.text


def test_calls_that_hang_take_only_their_users_share_and_reserved_ports_get_none(monkeypatch):
    called = []

    async def hang(_, owner, notice):
        called.append((owner, notice.address[1]))
        await asyncio.Event().wait()

    async def run():
        with ExitStack() as stack:
            calls = callbacks.Callbacks(lambda work: stack.callback(asyncio.create_task(work).cancel), None)
            for job in [*[job_of("bob", 2000)] * 1000, job_of("carol", 22), job_of("alice", 3000)]:
                calls.add(job, b"")
            await asyncio.sleep(0)

    monkeypatch.setattr(callbacks.Callbacks, "_send", hang)
    asyncio.run(run())
    assert called == [*[("bob", 2000)] * callbacks.AT_ONCE_FOR_EACH_USER, ("alice", 3000)]


def test_a_result_is_kept_for_its_owner_alone_however_many_jobs_others_end():
    recent = Recent()
    recent.add(job_of("alice"))
    for number in range(2, 3 * REMEMBERED):
        recent.add(job_of("bob", number=number))
    assert recent.find("alice", "1.srv") == (0, "")
    assert recent.find("bob", "1.srv") is None
    assert recent.find("bob", "2.srv") is None
    assert recent.find("bob", f"{3 * REMEMBERED - 1}.srv") == (0, "")


class OpenPbs:
    """As pbspy's qsub sees a server that calls back."""

    is_pbspy = False

    def __init__(self, history):
        self._history = history
        self.running = True
        self.asked = threading.Event()

    def close(self):
        pass

    def knows_job(self, job_id, finished):
        running = self.running
        self.asked.set()
        return running

    def status(self, *_):
        if not self._history:
            raise PbsError(errors.NO_HISTORY)
        return [Status(protocol.OBJECT_JOB, "1.srv", [("Exit_status", "", "3", 0)])]


@pytest.mark.parametrize("history", [True, False])
def test_a_forged_notice_does_not_end_the_wait_for_an_openpbs_job(history):
    server = OpenPbs(history)
    waiter = Waiter(server)

    def notify(status):
        with socket.create_connection(("127.0.0.1", waiter.port)) as caller:
            caller.sendall(protocol.block_notice("1.srv", "", status))
            caller.recv(1)

    def story():
        notify(0)
        server.asked.wait()
        if not history:
            notify(3)
        server.running = False

    threading.Thread(target=story, daemon=True).start()
    assert waiter._outcome("1.srv") == (3, "")
