"""A server that has been replaced, by a standby or from a backup."""

from contextlib import closing

from pbspy.server.store import connect, open_store
from pbspy.server.store.accounting import AccountingFiles
from pbspy.server.store.copy import copy_store


def test_a_leader_that_wakes_between_its_commit_and_its_write_repeats_no_line(tmp_path):
    old, new = AccountingFiles(tmp_path), AccountingFiles(tmp_path)
    old.append(old.place("20300101", b"first\n"))
    committed = old.place("20300101", b"second\n")

    assert new.repair(committed)
    new.append(new.place("20300101", b"third\n"))
    old.append(committed)

    for files in old, new:
        files.sync(files.take_unsynced())
    assert (tmp_path / "20300101").read_text() == "first\nsecond\nthird\n"


def test_a_restored_store_has_a_later_epoch_than_any_that_the_moms_have_seen(tmp_path):
    live, backup = tmp_path / "live", tmp_path / "backup"
    for folder in live, backup:
        folder.mkdir()
    open_store(live, None).close()
    with closing(connect(live, None)) as source, closing(connect(backup, None)) as target:
        copy_store(source, target)
    for _ in range(3):
        (latest := open_store(live, None)).close()
    with closing(open_store(backup, None)) as restored:
        assert restored.epoch > latest.epoch
