"""`pbspy wait JOB...`: the server answers when a job is over, so nothing is polled."""

import signal
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NoReturn

from pbspy.cli.submit.interactive import as_exit_code
from pbspy.ifl import Client, Outage, PbsError, errors
from pbspy.ifl.calls.submission import WAIT
from pbspy.ifl.conf import load_conf
from pbspy.ifl.connection import Connection, default_server
from pbspy.insight.server import RETRY_SECONDS, Json, failure, parser_for, positive
from pbspy.insight.text import print_json, printable

TIMED_OUT = 124
AT_ONCE = 100  # each takes a connection
DID_NOT_END = 3  # as `qsub -W block=true` has it, for a job that was deleted or never ran


class _TimeIsUp(Exception):
    pass


def _time_is_up(*_: object) -> NoReturn:
    raise _TimeIsUp


def main(argv: list[str]) -> int:
    parser = parser_for(
        "wait", "Wait until jobs are over. The exit status is that of the first one that failed."
    )
    parser.add_argument("jobs", nargs="+", metavar="JOB")
    parser.add_argument(
        "--timeout", type=positive, default=0, metavar="SECONDS", help=f"give up with {TIMED_OUT}"
    )
    options = parser.parse_args(argv)
    outcomes = _watch(options.jobs, load_conf())
    signal.signal(signal.SIGALRM, _time_is_up)
    with suppress(_TimeIsUp):
        signal.alarm(options.timeout)
        try:
            for outcome in outcomes:
                outcome.result()
        finally:
            signal.alarm(0)
    late = {"exit_status": None, "exit_code": TIMED_OUT, "message": f"not seen to end in {options.timeout} s"}
    results = [
        outcome.result() if outcome.done() else {"job": job} | late
        for job, outcome in zip(options.jobs, outcomes, strict=True)
    ]
    if options.json:
        print_json(results)
    else:
        for each in results:
            if each["exit_code"]:
                text = each["message"] or f"exit status {each['exit_status']}"
                print(printable(f"pbspy wait: {each['job']}: {text}"), file=sys.stderr)
    return next((int(each["exit_code"]) for each in results if each["exit_code"]), 0)


def _watch(jobs: list[str], conf: dict[str, str]) -> list[Future[Json]]:
    """Side by side: with the history off, a job that has ended can no longer be asked about."""
    outcomes = [Future[Json]() for _ in jobs]
    left = SimpleQueue[tuple[str, Future[Json]]]()
    for each in zip(jobs, outcomes, strict=True):
        left.put(each)
    server = default_server(conf)
    untold = threading.Lock()

    def work() -> None:
        # Not `connect`, which would fail if the server were restarting just now.
        with Client(Connection(server, conf, None)) as client, suppress(Empty):
            while True:
                job, outcome = left.get_nowait()
                try:
                    outcome.set_result(_outcome(client, job, untold))
                except Exception as error:
                    outcome.set_exception(error)

    # Not an executor, whose threads would keep the command from ending at a timeout.
    for _ in jobs[:AT_ONCE]:
        threading.Thread(target=work, daemon=True).start()
    return outcomes


def _outcome(client: Client, job: str, untold: threading.Lock) -> Json:
    """Whoever gets `untold` reports the outage."""
    while True:
        try:
            status, message = WAIT.make(client, job)
            break
        except Outage as outage:
            if outage.code in (errors.BAD_CREDENTIAL, errors.UNAUTHORIZED):
                raise
            if untold.acquire(blocking=False):
                print(f"pbspy wait: no server ({outage.reason}); trying until it is back", file=sys.stderr)
            time.sleep(RETRY_SECONDS)
        except PbsError as error:
            raise failure(f"{error.text} {job}", error.code) from None
    return {
        "job": job,
        "exit_status": None if message else status,
        "exit_code": DID_NOT_END if message else as_exit_code(status),
        "message": message,
    }
