import random
import stat
from contextlib import closing

import pytest

from pbspy.server.store import NO_INDEX, Batch, Finished, StoreError, StoreInUse, connect, open_store
from pbspy.server.store.schema import MIGRATIONS, migrate, stored_format
from tests.support.waiting import until

START = (0, NO_INDEX)


def ended_at(time, body=b"", owner="ann"):
    return Finished(owner, "project", "workq", time, 0, body)


@pytest.fixture
def store(tmp_path, database_url):
    with closing(open_store(tmp_path, database_url)) as opened:
        yield opened


def test_what_is_committed_is_there_at_the_next_opening(tmp_path, database_url):
    awkward = "x'); DROP TABLE records; -- %s ? {rows} é \0 \udcff"
    with closing(open_store(tmp_path, database_url)) as first:
        first.commit(Batch({("job", "1"): b"old", ("job", "2"): b"gone", ("node", "2"): b"\0\xff"}, {1: b""}))
        first.commit(Batch({("job", "1"): b"new", ("job", "2"): None, ("queue", awkward): b"q"}))
        first.commit(Batch(history={(1 << 40, 0): ended_at(1 << 40, b"h", owner=awkward)}))
    with closing(open_store(tmp_path, database_url)) as second:
        assert sorted(second.load()) == [
            ("job", "1", b"new"),
            ("node", "2", b"\0\xff"),
            ("queue", ascii(awkward), b"q"),
        ]
        assert (second.script(1), second.script(2)) == (b"", None)
        assert second.finished([(1 << 40, 0), (10**30, 0)]) == {(1 << 40, 0): b"h"}
        assert second.history_counts == {"workq": 1}
        assert second.epoch > first.epoch


def test_a_batch_may_have_more_rows_than_a_statement(store):
    keys = [(1, index) for index in range(5000)]
    store.commit(Batch({("job", str(key)): b"" for key in keys}, history=dict.fromkeys(keys, ended_at(1))))
    assert len(store.load()) == len(store.finished(keys)) == 5000


def test_a_failed_commit_leaves_nothing_and_ends_the_writing(tmp_path, database_url):
    unstorable = Batch({("job", "1"): b""}, history={(1, 0): ended_at(None)}, accounting=[("20300101", "Q")])
    with closing(open_store(tmp_path, database_url)) as store:
        for batch in unstorable, Batch({("job", "2"): b""}):
            with pytest.raises(StoreError, match="ended"):
                store.commit(batch)
    with closing(open_store(tmp_path, database_url)) as store:
        assert store.load() == []
    assert not list(tmp_path.glob("accounting/*"))


def test_history_agrees_with_a_dictionary(store):
    chance, history, scripts, clock = random.Random(1), {}, {}, iter(range(10**6))

    def any_key():
        return chance.randrange(1, 9), chance.randrange(NO_INDEX, 3)

    for _ in range(150):
        batch = Batch(
            scripts={any_key()[0]: chance.randbytes(2)},
            history={any_key(): ended_at(next(clock), chance.randbytes(2)) for _ in range(4)},
            erased=[any_key() for _ in range(chance.randrange(3))],
        )
        store.commit(batch)
        history |= batch.history
        scripts |= batch.scripts
        for number, index in batch.erased:
            history = {k: v for k, v in history.items() if k[0] != number or index not in (NO_INDEX, k[1])}
            scripts |= {number: None} if index == NO_INDEX else {}
        before = next(clock) - 25
        old = sorted((job.ended, key) for key, job in history.items() if job.ended < before)[:2]
        assert store.purge(before, 2) == len(old)
        for _, (number, index) in old:
            del history[number, index]
            scripts |= {number: None} if index == NO_INDEX else {}

        after, subjobs, number = any_key(), chance.random() < 0.5, chance.choice([None, any_key()[0]])
        page = [
            (key, job.body)
            for key, job in sorted(history.items())
            if key > after and (subjobs or key[1] == NO_INDEX) and number in (None, key[0])
        ]
        assert store.history(after, 3, subjobs=subjobs, number=number) == page[:3]
        assert store.finished([*history, (99, 0)]) == {key: job.body for key, job in history.items()}
        assert {number: store.script(number) for number in scripts} == scripts
        assert store.history_counts == ({"workq": len(history)} if history else {})


def test_there_is_one_writer(tmp_path, database_url):
    with closing(open_store(tmp_path, database_url)) as store:
        with pytest.raises(StoreInUse, match="another server"):
            open_store(tmp_path, database_url)
        store.commit(Batch({("job", "1"): b""}))
    with closing(open_store(tmp_path, database_url)) as store:
        assert store.load() == [("job", "1", b"")]


def test_a_deposed_leader_writes_nothing(tmp_path, postgres_url):
    with closing(open_store(tmp_path, postgres_url)) as old, closing(connect(tmp_path, postgres_url)) as new:
        new.run("UPDATE pbspy SET epoch = epoch + 1")
        with pytest.raises(StoreError, match="taken over"):
            old.commit(Batch({("job", "1"): b""}, accounting=[("20300101", "Q")]))
        assert new.run("SELECT * FROM records") == []
    assert not list(tmp_path.glob("accounting/*"))


def test_reading_goes_on_when_its_idle_session_has_been_ended(tmp_path, postgres_url):
    end_the_reader = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = 'pbspy' AND pid <> pg_backend_pid()
        AND pid NOT IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')"""
    with (
        closing(open_store(tmp_path, postgres_url)) as store,
        closing(connect(tmp_path, postgres_url)) as admin,
    ):
        store.commit(Batch(scripts={1: b"true"}, history={(1, NO_INDEX): ended_at(5, b"job")}))
        for read, wanted in (
            (lambda: store.script(1), b"true"),
            (lambda: store.finished([(1, NO_INDEX)]), {(1, NO_INDEX): b"job"}),
            (lambda: store.history(START, 10, subjobs=True), [((1, NO_INDEX), b"job")]),
        ):
            assert admin.run(end_the_reader)
            until(lambda: not admin.run(end_the_reader), "the session to end")
            assert read() == wanted


def test_a_newer_format_is_refused_and_left_alone(tmp_path, database_url):
    with closing(connect(tmp_path, database_url)) as database:
        migrate(database, [*MIGRATIONS, lambda _: None])
        with pytest.raises(StoreError, match="newer pbspy"):
            open_store(tmp_path, database_url)
        assert database.run("SELECT * FROM pbspy") == [(len(MIGRATIONS) + 1, 0)]


def test_migrations_apply_once_and_all_or_none(tmp_path, database_url):
    steps = [*MIGRATIONS, lambda database: database.run("CREATE TABLE later (x INTEGER)")]
    with closing(connect(tmp_path, database_url)) as database:
        migrate(database)
        with pytest.raises(StoreError):
            migrate(database, [*steps, lambda database: database.run("nonsense")])
        assert stored_format(database) == len(MIGRATIONS)
        assert not database.has_table("later")
        migrate(database, steps)
        migrate(database, steps)
        assert database.has_table("later")


def test_only_the_owner_can_read_sqlite_files(tmp_path):
    with closing(open_store(tmp_path, None)):
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("pbspy.db*")} == {0o600}


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "pbspy.db").write_text("not a database" * 100)
    with pytest.raises(StoreError, match=r"pbspy\.db: file is not a database"):
        open_store(tmp_path, None)


@pytest.mark.parametrize(
    "url", ["postgresql://me:secret@/db?host={}", "postgresql://me:secret%zz@/db?host={}"]
)
def test_a_bad_url_is_explained_without_its_password(tmp_path, url):
    with pytest.raises(StoreError, match=r"No such file|not like postgresql://") as refusal:
        open_store(tmp_path, url.format(tmp_path))
    assert "secret" not in str(refusal.value)
