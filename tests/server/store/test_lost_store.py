"""A missing or empty store in a home that has been used is an error, and not a new cluster."""

from contextlib import closing

import pytest

from pbspy.server.store import Batch, StoreLost, connect, open_store
from pbspy.server.store.usage import mark_used

FIRST_RELEASE_LOG = (
    "01/01/2030 00:00:00;0004;Server@a;Svr;Server@a;started with 0 job(s) and 1 node(s), on SQLite\n"
)


@pytest.fixture
def server_priv(tmp_path):
    for name in "server_priv", "server_logs":
        (tmp_path / name).mkdir()
    return tmp_path / "server_priv"


@pytest.mark.parametrize("trace", ["mark", "reserve", "log"])
def test_an_empty_database_is_refused_and_left_empty(server_priv, database_url, trace):
    if trace == "mark":
        mark_used(server_priv)
    elif trace == "reserve":
        (server_priv / "reserve").touch()
    else:
        (server_priv.parent / "server_logs/20300101").write_text(FIRST_RELEASE_LOG)

    with pytest.raises(StoreLost, match="pbspy restore"):
        open_store(server_priv, database_url)

    assert not (server_priv / "pbspy.db").exists()
    with closing(connect(server_priv, database_url)) as database:
        assert not database.has_table("pbspy")


def test_tables_without_rows_are_refused(server_priv, database_url):
    open_store(server_priv, database_url).close()
    mark_used(server_priv)
    with pytest.raises(StoreLost, match="is empty"):
        open_store(server_priv, database_url)


def test_the_write_ahead_log_of_an_emptied_file_is_kept(server_priv):
    mark_used(server_priv)
    (server_priv / "pbspy.db").touch()
    (server_priv / "pbspy.db-wal").write_bytes(b"the last commits")
    with pytest.raises(StoreLost, match=r"pbspy\.db is empty"):
        open_store(server_priv, None)
    assert (server_priv / "pbspy.db-wal").exists()


def test_the_files_of_another_batch_system_do_not_make_a_home_used(server_priv):
    (server_priv / "accounting").mkdir()
    (server_priv / "accounting/20300101").write_text("01/01/2030 00:00:00;Q;1.old;queue=workq\n")
    (server_priv.parent / "server_logs/20300101").write_text(
        "01/01/2030 00:00:00;0002;Server@a;Svr;Log;opened\n"
    )
    with closing(open_store(server_priv, None)) as store:
        store.commit(Batch({("server", "a"): b""}))
        assert store.load() == [("server", "a", b"")]
