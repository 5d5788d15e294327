"""Running the mailer. Each user has a line of their own, so one user's letters never wait for another's."""

import logging
import os
import re
import signal
import subprocess
import threading
from collections import deque

from pbspy.model.job_attributes import MAX_RECIPIENTS
from pbspy.model.record import Record

MAX_UNSENT_PER_USER = 10_000
MAX_UNSENT = 100_000
MAX_MAILERS = 32
MAILER_SECONDS = 30
MAX_SUBJECT = 120
_LINE_CHARACTERS = 240  # SMTP's 998 bytes, in any script
# To a mailer that runs as root, anything else could be an option, a program or a file.
_ADDRESS = re.compile(r"[^-\s|/<>][^\s|<>]{0,319}")

log = logging.getLogger(__name__)


class Letter(Record, frozen=True):
    """A record with tuples, so that those which wait give the garbage collector nothing to look at."""

    owner: str  # of the job or the reservation
    recipients: tuple[str, ...]
    subject: str
    lines: tuple[str, ...]


class OutgoingMail(Record, frozen=True):
    program: str
    sender: str
    letter: Letter


class Mailer:
    """A user's letters go one at a time, in order. Users take turns once MAX_MAILERS are busy."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unsent: dict[str, deque[OutgoingMail]] = {}  # by owner, for as long as one is under way
        self._next_up: deque[str] = deque()
        self._count = 0
        self._threads = 0
        self._losing: set[str] = set()  # the log has said so

    def post(self, envelope: OutgoingMail) -> None:
        """Never waits."""
        owner = envelope.letter.owner
        with self._lock:
            if not self._make_room(owner):
                return
            if owner not in self._unsent:
                self._unsent[owner] = deque()
                self._next_up.append(owner)
            self._unsent[owner].append(envelope)
            self._count += 1
            if self._threads < min(MAX_MAILERS, len(self._unsent)):
                threading.Thread(target=self._work, name="mail", daemon=True).start()
                self._threads += 1

    def _make_room(self, owner: str) -> bool:
        """When there is none, whoever has the most letters waiting loses one."""
        own = len(self._unsent.get(owner, ()))
        if own < MAX_UNSENT_PER_USER and self._count < MAX_UNSENT:
            return True
        loser = owner
        if own < MAX_UNSENT_PER_USER:
            loser = max(self._unsent, key=lambda each: len(self._unsent[each]))
        if loser not in self._losing:
            self._losing.add(loser)
            log.warning("some mail of %s is dropped: too much of it is waiting for the mailer", loser)
        if len(self._unsent[loser]) <= own + 1:
            return False
        self._unsent[loser].pop()
        self._count -= 1
        return True

    def _work(self) -> None:
        envelope = self._take(None)
        while envelope:
            try:
                _send(envelope)
            except Exception as error:
                log.warning("could not send %r: %.300r", envelope.letter.subject, error)
            envelope = self._take(envelope.letter.owner)

    def _take(self, served: str | None) -> OutgoingMail | None:
        with self._lock:
            if served is not None and self._unsent[served]:
                self._next_up.append(served)
            elif served is not None:
                del self._unsent[served]
                self._losing.discard(served)
            if not self._next_up:
                self._threads -= 1
                return None
            self._count -= 1
            return self._unsent[self._next_up.popleft()].popleft()


def _send(envelope: OutgoingMail) -> None:
    program, sender, letter = envelope.program, envelope.sender, envelope.letter
    recipients = [each for each in letter.recipients[:MAX_RECIPIENTS] if _is_address(each)]
    if left_out := len(letter.recipients) - len(recipients):
        log.warning("%d address(es) of %r are unfit or too many, and get no mail", left_out, letter.subject)
    if not recipients:
        return
    with subprocess.Popen(
        [program, "-f", sender, *recipients],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as mailer:
        try:
            mailer.communicate(_message(recipients, letter), MAILER_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(mailer.pid, signal.SIGKILL)
            raise TimeoutError(f"{program} took over {MAILER_SECONDS} s") from None
    if mailer.returncode:
        raise ChildProcessError(f"{program} ended with status {mailer.returncode}")


def _is_address(text: str) -> bool:
    return bool(_ADDRESS.fullmatch(text)) and text.isprintable()


def _message(recipients: list[str], letter: Letter) -> bytes:
    """By hand, because the `email` package parses each address: slowly, and not without crashing."""
    header = [
        "To: " + ",\n ".join(recipients),
        "Subject: " + " ".join(letter.subject.split())[:MAX_SUBJECT],
        'Content-Type: text/plain; charset="utf-8"',
        "Content-Transfer-Encoding: 8bit",
        "MIME-Version: 1.0",
    ]
    lines = "\n".join(letter.lines).replace("\0", "").encode(errors="backslashreplace").decode().splitlines()
    body = [
        line[at : at + _LINE_CHARACTERS]
        for line in lines
        for at in range(0, len(line) or 1, _LINE_CHARACTERS)
    ]
    # The margin keeps a line of a user's text from being a lone dot, which ends a message.
    return "\n".join([*header, "", *(" ." if line == "." else line for line in body), ""]).encode()
