from pbspy.server.store.accounting import AccountingFiles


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
