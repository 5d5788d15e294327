import random
import subprocess
import sys
import time
from contextlib import closing

import pytest

from pbspy.server.store import Batch, connect, open_store
from tests.support.waiting import until

DAY = "20300101"
WRITER = """
import itertools, pathlib, sys
from pbspy.server.store import Batch, open_store, sql
sql.SETTLE_SECONDS = 0.002
store = open_store(pathlib.Path(sys.argv[1]), sys.argv[2] or None)
for n in itertools.count(len(store.load())):
    lines = [("20300101", f"Q {n}"), ("20300102", f"E {n}")]
    store.commit(Batch({("job", str(n)): b"%d" % n}, accounting=lines))
    print(n, flush=True)
"""


def account(store, *lines):
    store.commit(Batch(accounting=[(DAY, line) for line in lines]))


def test_kill_9_at_any_moment_leaves_each_line_once(tmp_path, database_url):
    chance = random.Random(1)
    for _ in range(5):
        command = [sys.executable, "-c", WRITER, tmp_path, database_url or ""]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            first = writer.stdout.readline()
            time.sleep(chance.uniform(0, 0.03))
            writer.kill()
            acknowledged = int([first, *writer.stdout][-1])
    with closing(open_store(tmp_path, database_url)) as store:
        numbers = sorted(int(body) for _, _, body in store.load())
    assert numbers == list(range(len(numbers)))
    assert acknowledged in numbers
    for day, kind in (DAY, "Q"), ("20300102", "E"):
        assert (tmp_path / "accounting" / day).read_text().splitlines() == [f"{kind} {n}" for n in numbers]


@pytest.mark.parametrize(
    ("left", "repaired"),
    [
        pytest.param({DAY: b"old\none\ntwo\n"}, {DAY: b"old\none\ntwo\n"}, id="all written"),
        pytest.param({DAY: b"old\n"}, {DAY: b"old\none\ntwo\n"}, id="none written"),
        pytest.param({DAY: b"old\none\ntw"}, {DAY: b"old\none\ntwo\n"}, id="torn line"),
        pytest.param({DAY: b"old\n\0\0\0\0two\n"}, {DAY: b"old\none\ntwo\n"}, id="hole"),
        pytest.param({}, {DAY: b"one\ntwo\n"}, id="removed"),
        pytest.param({DAY: b""}, {DAY: b"one\ntwo\n"}, id="emptied"),
        pytest.param({DAY: b"old\nnote"}, {DAY: b"old\nnote\none\ntwo\n"}, id="edited"),
        pytest.param(
            {f"{DAY}.1": b"old\none\n"}, {f"{DAY}.1": b"old\none\n", DAY: b"two\n"}, id="rotated between"
        ),
    ],
)
def test_recovery_writes_only_what_is_missing(tmp_path, database_url, left, repaired):
    folder = tmp_path / "accounting"
    folder.mkdir()
    open_store(tmp_path, database_url).close()
    with closing(connect(tmp_path, database_url)) as database:
        database.run_on_rows("INSERT INTO outbox {rows}", [(1, DAY, 4, b"one\n"), (2, DAY, 8, b"two\n")])
    for name, content in left.items():
        (folder / name).write_bytes(content)
    for _ in range(2):
        open_store(tmp_path, database_url).close()
        assert {path.name: path.read_bytes() for path in folder.iterdir()} == repaired


def test_a_file_may_be_rotated_under_a_running_server(tmp_path, database_url):
    current = tmp_path / "accounting" / DAY
    with closing(open_store(tmp_path, database_url)) as store:
        account(store, "one", "twö")
        rotated = current.rename(tmp_path / "rotated")
        account(store, "three")
        assert current.read_text() == "three\n"
        current.write_text("")
        account(store, "four")
    assert (rotated.read_bytes(), current.read_text()) == ("one\ntwö\n".encode(), "four\n")


def test_an_idle_server_empties_its_outbox(tmp_path, database_url):
    with (
        closing(open_store(tmp_path, database_url)) as store,
        closing(connect(tmp_path, database_url)) as other,
    ):
        account(store, "one")
        until(lambda: not other.run("SELECT * FROM outbox"))


def test_a_file_removed_after_a_clean_stop_stays_away(tmp_path, database_url):
    with closing(open_store(tmp_path, database_url)) as store:
        account(store, "one")
    (tmp_path / "accounting" / DAY).unlink()
    open_store(tmp_path, database_url).close()
    assert not list((tmp_path / "accounting").iterdir())
