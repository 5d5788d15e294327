"""No letter stops the mail, and no user's letters hold up another's."""

import email
import email.policy
import os

import pytest

from pbspy.server.notify import mailer
from pbspy.server.notify.mailer import Letter, Mailer, OutgoingMail
from tests.support.waiting import until


class Box:
    """Its program keeps each letter. One to `slow` waits until `open` is called."""

    def __init__(self, folder):
        self.folder, self.mailer = folder, Mailer()
        self.program = folder / "sendmail"
        self.program.write_text(
            f"#!/bin/sh\ncd {folder}; cat >letter.$$\n"
            'if [ "$3" = slow ]; then touch waiting; while [ ! -e opened ]; do sleep 0.05; done; fi\n'
            'mv letter.$$ "to.$3"; shift 2; echo "$*" >>sent\n'
        )
        self.program.chmod(0o755)
        (folder / "sent").touch()

    def post(self, owner, *recipients, lines=("text",)):
        self.mailer.post(
            OutgoingMail(str(self.program), "adm", Letter(owner, recipients, "news", tuple(lines)))
        )

    def open(self):
        (self.folder / "opened").touch()

    def sent(self, count):
        def lines():
            return (self.folder / "sent").read_text().splitlines()

        until(lambda: len(lines()) >= count, f"{count} letters")
        return lines()


@pytest.fixture
def box(tmp_path):
    box = Box(tmp_path)
    yield box
    box.open()


def test_an_odd_address_loses_at_most_its_own_mail(box):
    box.post("alice", "-oQ/tmp", "|sh", "a\nBcc:b", "\udcff")
    box.post("alice", "alice@", '"', "/etc/passwd", "é@example.org")
    box.post("alice", *["a"] * 16_000)
    assert box.sent(2) == ['alice@ " é@example.org', " ".join(["a"] * 100)]


def test_a_users_text_stays_in_the_body(box):
    box.post("alice", "one", "two", lines=["a\r\n.\nTo: all", "é" * 2000, os.fsdecode(b"\xff\0")])
    box.sent(1)
    data = (box.folder / "to.one").read_bytes()
    letter = email.message_from_bytes(data, policy=email.policy.default)
    assert (letter.get_all("To"), letter["Subject"]) == (["one, two"], "news")
    assert letter.get_content().count("é") == 2000
    assert b"." not in data.splitlines()
    assert max(map(len, data.splitlines())) < 998


def test_one_users_backlog_neither_delays_nor_pushes_out_anothers(box, monkeypatch):
    monkeypatch.setattr(mailer, "MAX_UNSENT", 4)
    box.post("alice", "slow")
    until((box.folder / "waiting").exists, "the mailer to hang")
    for number in range(10):
        box.post("alice", f"alice{number}")
    box.post("bob", "bob")

    assert box.sent(1) == ["bob"]
    box.open()
    assert box.sent(5) == ["bob", "slow", "alice0", "alice1", "alice2"]


def test_a_mailer_that_hangs_is_ended_and_the_next_letter_goes(box, monkeypatch):
    monkeypatch.setattr(mailer, "MAILER_SECONDS", 0.1)
    box.post("alice", "slow")
    until(lambda: not box.mailer._unsent, "the letter to be given up")
    monkeypatch.undo()
    box.post("alice", "next")
    assert box.sent(1) == ["next"]
