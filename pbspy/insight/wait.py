"""`pbspy wait JOB...`: the server answers when a job is over, so nothing is polled."""

import signal
import sys
import time
from typing import NoReturn

from pbspy.cli.interactive import as_exit_code
from pbspy.ifl import Client, Outage, PbsError, errors
from pbspy.ifl.conf import load_conf
from pbspy.ifl.connection import Connection, default_server
from pbspy.insight.server import RETRY_SECONDS, Json, failure, parser_for, positive
from pbspy.insight.text import print_json, printable

TIMED_OUT = 124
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
    conf, results = load_conf(), list[Json]()
    signal.signal(signal.SIGALRM, _time_is_up)
    signal.alarm(options.timeout)
    try:
        # Not `connect`, which would fail if the server were restarting just now.
        with Client(Connection(default_server(conf), conf, None)) as client:
            for job in options.jobs:
                results.append(_outcome(client, job))
        signal.alarm(0)
    except _TimeIsUp:
        late = {
            "exit_status": None,
            "exit_code": TIMED_OUT,
            "message": f"not seen to end in {options.timeout} s",
        }
        results += [{"job": job} | late for job in options.jobs[len(results) :]]
    if options.json:
        print_json(results)
    for each in () if options.json else results:
        if each["exit_code"]:
            text = each["message"] or f"exit status {each['exit_status']}"
            print(printable(f"pbspy wait: {each['job']}: {text}"), file=sys.stderr)
    return next((int(each["exit_code"]) for each in results if each["exit_code"]), 0)


def _outcome(client: Client, job: str) -> Json:
    told = False
    while True:
        try:
            status, _, message = client.call("wait", job).partition("\n")
            break
        except Outage as outage:
            if outage.code in (errors.BAD_CREDENTIAL, errors.UNAUTHORIZED):
                raise
            if not told:
                print(f"pbspy wait: no server ({outage.reason}); trying until it is back", file=sys.stderr)
            told = True
            time.sleep(RETRY_SECONDS)
        except PbsError as error:
            raise failure(f"{error.text} {job}", error.code) from None
    return {
        "job": job,
        "exit_status": None if message else int(status),
        "exit_code": DID_NOT_END if message else as_exit_code(int(status)),
        "message": message,
    }
