"""Whatever the server accepts, both databases take."""

import random
import sqlite3
from contextlib import closing

import pytest

from pbspy.server.store import NO_INDEX, Batch, Finished, StoreError, bodies, connect, open_store, sql
from pbspy.server.store.copy import copy_store
from pbspy.server.store.interface import HistorySearch

LONG = "".join(map(chr, random.Random(1).choices(range(0x4E00, 0x9FFF), k=1000)))
NEWEST = (1 << 62, 0, 0)


@pytest.fixture
def store(tmp_path, database_url):
    with closing(open_store(tmp_path, database_url)) as opened:
        yield opened


def test_any_name_and_any_exit_status_is_stored_and_found(store):
    names = [LONG, LONG + "x", "\0", "\udcff" * 1000, "a\x7f", "'%s?"]
    for number, name in enumerate(names):
        row = Finished(name, name, name, 1, (-10) ** (30 + number), b"%d" % number)
        store.commit(Batch({("job", name): b""}, history={(number, NO_INDEX): row}))

    assert len(store.load()) == len(names)
    for number, name in enumerate(names):
        found = store.search(HistorySearch(0, NEWEST, name, name, name, failed=True), 10)
        assert [body for _, body in found] == [b"%d" % number]


def test_an_sqlite_with_999_variables_takes_a_large_batch(tmp_path, monkeypatch):
    def limited(*arguments, real=sqlite3.connect, **options):
        connection = real(*arguments, **options)
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        return connection

    monkeypatch.setattr(sqlite3, "connect", limited)
    keys = [(number, NO_INDEX) for number in range(600)]
    with closing(open_store(tmp_path, None)) as store:
        store.commit(Batch(history=dict.fromkeys(keys, Finished("ann", "p", "q", 1, 0, b""))))
        assert len(store.finished(keys)) == store.purge(2, 1000) == 600


def test_an_sqlite_that_is_too_old_is_refused_by_its_version(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    with pytest.raises(StoreError, match=r"needs 3\.24"):
        open_store(tmp_path, None)


def test_a_long_script_comes_back_whole(store):
    script = random.Random(1).randbytes((2 << 20) + 17)
    store.commit(Batch(scripts={1: b"replaced", 2: b"short"}))
    store.commit(Batch(scripts={1: script}))
    assert (store.script(1), store.script(2)) == (script, b"short")


def test_a_page_of_long_jobs_is_short(store, monkeypatch):
    monkeypatch.setattr(bodies, "PAGE_BYTES", 100_000)
    rows = {(n, NO_INDEX): Finished("ann", "p", "q", n, 0, b"%d" % n * 60_000) for n in range(5)}
    store.commit(Batch(history=rows))
    stored = [(key, row.body) for key, row in rows.items()]

    assert store.history((-1, NO_INDEX), 500, subjobs=False) == stored[:2]
    assert [body for _, body in store.search(HistorySearch(0, NEWEST), 500)] == [stored[4][1], stored[3][1]]
    assert store.finished(list(rows)) == dict(stored)


def test_a_large_array_is_erased_in_portions_even_across_a_restart(tmp_path, database_url):
    size = sql.ERASED_AT_ONCE + 700
    rows = {(7, index): Finished("ann", "p", "q", 100, 0, b"") for index in range(NO_INDEX, size)}
    with closing(open_store(tmp_path, database_url)) as store:
        store.commit(Batch(history=rows | {(8, NO_INDEX): Finished("ann", "p", "q", 100, 0, b"kept")}))
        store.commit(Batch(erased=[(7, NO_INDEX)]))
        assert not store.finished([(7, NO_INDEX)])
        found = store.search(HistorySearch(0, NEWEST, kinds="all"), 500)
        assert [body for _, body in found if body is not None] == [b"kept"]
    with closing(open_store(tmp_path, database_url)) as store:
        assert store.load() == []
        while store.purge(0, 500):
            pass
        assert (store.history_counts, store.erasing) == ({"q": 1}, set())


def test_postgresql_is_given_what_only_sqlite_could_hold(tmp_path, postgres_url):
    open_store(tmp_path, None).close()
    with closing(connect(tmp_path, None)) as source, closing(connect(tmp_path, postgres_url)) as target:
        source.run("INSERT INTO history VALUES (1, -1, 'ann', ?, 'q', 1, 0, x'01')", [LONG])
        source.run("INSERT INTO records VALUES ('job', '2.head', CAST(x'ff00' AS TEXT))")
        copy_store(source, target)
    with closing(open_store(tmp_path, postgres_url)) as store:
        assert [body for _, body in store.search(HistorySearch(0, NEWEST, project=LONG), 10)] == [b"\1"]
        assert [row[:2] for row in store.load()] == [("job", "2.head")]


def test_a_damaged_row_of_the_outbox_is_dropped_and_writes_nowhere(tmp_path, database_url):
    open_store(tmp_path, database_url).close()
    with closing(connect(tmp_path, database_url)) as database:
        rows = [(1, "../20300101", 0, b"lost\n"), (2, "20300101", 0, b"kept\n")]
        database.run_on_rows("INSERT INTO outbox {rows}", rows)
    open_store(tmp_path, database_url).close()
    assert [path.read_text() for path in tmp_path.rglob("2030*")] == ["kept\n"]
