"""`pbspy logs [-f] JOB`: from the node's spool while the job runs, and from its file afterwards."""

import codecs
import os
import stat
import sys
import time
from base64 import b64decode

from pbspy.ifl import Client, Outage, connect
from pbspy.ifl.calls.insight import OUTPUT, OutputAnswer, OutputQuery, StreamName
from pbspy.insight.server import RETRY_SECONDS, answer_to, failure, parser_for
from pbspy.insight.text import print_json, printable

SHORTEST_PAUSE = 0.1
LONGEST_PAUSE = 1.0
_BLOCK = 1 << 18


class _Reader:
    """The job's file will hold what earlier attempts delivered and then the spool; `_shown` counts in it."""

    def __init__(self, client: Client, job: str, stream: StreamName, as_json: bool) -> None:
        self._client = client
        self._job = job
        self._stream = stream
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode if as_json else None
        self._attempt = self._shown = 0
        self._spool_begins = 0

    def step(self) -> tuple[OutputAnswer, bool]:
        """The server's answer, and whether there may be more to show at once."""
        offset = self._shown - self._spool_begins
        query = OutputQuery(job=self._job, stream=self._stream, attempt=self._attempt, offset=offset)
        reply = answer_to(self._client, OUTPUT, query)
        self._job = reply["job"]
        if reply["state"] == "finished":
            self._finish(reply)
            return reply, False
        if reply["state"] == "running" and reply["attempt"] != self._attempt:
            self._begin_attempt(reply)
            return reply, True
        if reply["in_place"] and self._spool_begins:
            self._spool_begins = 0
            return reply, True
        self._show(data := b64decode(reply["data"]))
        return reply, bool(data)

    def _begin_attempt(self, reply: OutputAnswer) -> None:
        if reply["appends"]:
            self._copy_file(reply)
        else:
            self._shown = 0
        self._attempt = reply["attempt"]
        self._spool_begins = self._shown

    def _finish(self, reply: OutputAnswer) -> None:
        if not reply["attempt"]:
            raise failure(f"{self._job} never ran" + (f": {reply['comment']}" if reply["comment"] else ""))
        if not reply["appends"] and reply["attempt"] != self._attempt:
            self._shown = 0
        if problem := self._copy_file(reply):
            raise failure(
                f"cannot read {reply['host']}:{reply['path']} here: {problem}. {reply['comment'] or ''}"
            )
        self._show(b"", last=True)

    def _copy_file(self, reply: OutputAnswer) -> str:
        """Returns the problem, if there is one."""
        home = os.path.expanduser("~")
        path = reply["path"]
        if reply["kept"] and not os.path.exists(path):
            path = os.path.basename(path)
        try:
            descriptor = os.open(os.path.join(home, path), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            return str(error.strerror)
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                return "it is not a file"
            while data := os.pread(descriptor, _BLOCK, self._shown):
                self._show(data)
        finally:
            os.close(descriptor)
        return ""

    def _show(self, data: bytes, last: bool = False) -> None:
        self._shown += len(data)
        if self._decode is None:
            sys.stdout.buffer.write(data)
        elif text := self._decode(data, last):
            print_json({"job": self._job, "stream": self._stream, "text": text})
        sys.stdout.flush()


def main(argv: list[str]) -> int:
    parser = parser_for("logs", "Show the output of one of your jobs, running or finished.")
    parser.add_argument("job", metavar="JOB")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job has finished")
    parser.add_argument(
        "-e", "--stderr", action="store_true", help="standard error in place of standard output"
    )
    options = parser.parse_args(argv)
    with connect() as client:
        reader = _Reader(client, options.job, "stderr" if options.stderr else "stdout", options.json)
        (_follow if options.follow else _show_so_far)(reader)
    return 0


def _show_so_far(reader: _Reader) -> None:
    reply, more = reader.step()
    while more:
        reply, more = reader.step()
    if reply["state"] == "waiting":
        raise failure(f"{reply['job']} has not started; -f waits for it")
    if reply["problem"]:
        raise failure(reply["problem"])


def _follow(reader: _Reader) -> None:
    pause = SHORTEST_PAUSE
    told = ""
    while True:
        try:
            reply, more = reader.step()
        except Outage as outage:
            problem = f"no server ({outage.reason})"
            more = False
            pause = RETRY_SECONDS
        else:
            if reply["state"] == "finished":
                return
            problem = reply["problem"]
        if problem not in ("", told):
            print(printable(f"pbspy logs: {problem}; trying again"), file=sys.stderr)
        told = problem
        pause = SHORTEST_PAUSE if more else min(LONGEST_PAUSE, pause * 1.5)
        time.sleep(0 if more else pause)
