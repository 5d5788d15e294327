"""The commit path with a real store: an error in one part of it stays there."""

import asyncio
import os
import subprocess
import sys
import threading

import pytest

from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.values import Size
from pbspy.server.commits import loading
from pbspy.server.core.stored import startup
from pbspy.server.site import Site
from pbspy.server.status import unshowable
from pbspy.server.store import open_store
from pbspy.server.store.interface import HistorySearch


@pytest.fixture
def with_site(tmp_path):
    async def around(test):
        (tmp_path / "server_priv").mkdir()
        site = Site(
            tmp_path, loading.load_state([], "head", "root"), open_store(tmp_path / "server_priv", None)
        )
        site.apply(startup.on_start)
        try:
            await test(site)
        finally:
            await site.close()

    return lambda test: asyncio.run(around(test))


def test_a_job_that_cannot_be_encoded_is_set_aside_and_the_rest_is_stored(with_site):
    async def test(site):
        odd = Job(id="1.head", number=1, comment="\udcff", resources={"mem": Size(1 << 70)})
        for job in odd, Job(id="2.head", number=2):
            site.apply(lambda txn, job=job: txn.put(job))
        await site.durable()
        await site.durable()

        stored = loading.load_state(site.archive.store.load(), "head", "root")
        assert [job.state for job in stored.jobs.values()] == ["H", "Q"]
        assert stored.jobs["1.head"] == site.state.jobs["1.head"]
        assert "could not be stored" in stored.quarantine_of("job", "1.head").cause
        assert site.faults.counts == {"job": 1}

    with_site(test)


def test_a_listener_that_raises_is_logged_once_and_the_others_are_told(with_site, caplog):
    def broken(_):
        raise KeyError("a secret")

    async def test(site):
        told = []
        await site.durable()
        for listeners in site.on_change, site.on_durable:
            listeners += [broken, told.append]
        for number in range(3):
            site.apply(lambda txn, number=number: txn.put(Job(id=f"{number}.head", number=number)))
        await site.durable()

        assert len(told) == site.faults.counts["task"] == 6
        [problem] = site.faults.problems()
        assert "broken" in problem
        assert "secret" not in problem

    with_site(test)
    assert len([record for record in caplog.records if record.exc_info]) == 1


def test_a_search_of_the_history_holds_up_neither_a_script_nor_a_lookup(with_site):
    async def test(site):
        site.apply(lambda txn: (txn.put(Job(id="1.head", number=1)), txn.scripts.update({1: b"true"})))
        await site.durable()
        over = threading.Event()
        site.archive.scans.submit(over.wait)
        search = asyncio.create_task(site.archive.search(HistorySearch(0, (1 << 62, 0, 0))))
        try:
            assert await site.archive.script(site.state.jobs["1.head"]) == b"true"
            assert await site.archive.finished([(5, -1)]) == {}
            assert not search.done()
        finally:
            over.set()
        assert await search == []

    with_site(test)


def test_only_a_record_that_fails_a_plain_listing_is_set_aside_for_it(with_site):
    async def test(site):
        sound, odd = (
            Node(name="sound", mom="a"),
            Node(name="odd", mom="b", available={"mem": Size(1, "furlongs")}),
        )
        for node in sound, odd:
            site.apply(lambda txn, node=node: txn.put(node))
            unshowable.report(site, node, KeyError())
        assert list(site.state.quarantined) == ["node odd"]

    with_site(test)


HALT = "from pbspy.server.commits import halt; halt.LAST_WORDS_SECONDS = 0.1; halt.halt('x' * 1_000_000)"


def test_a_server_that_must_exit_does_so_whatever_has_become_of_its_stderr():
    unread, pipe = os.pipe()
    with open("/dev/full", "wb") as full, open(unread), open(pipe, "wb") as blocked:
        for stderr in full, blocked:
            assert subprocess.run([sys.executable, "-c", HALT], stderr=stderr, timeout=60).returncode == 1
