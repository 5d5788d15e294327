"""The command line of `pbspy simulate`."""

import argparse
import json
import logging
import sys
import time
from pathlib import Path

from pbspy.simulate.plot import plot
from pbspy.simulate.results import PolicyResult, format_table, measure
from pbspy.simulate.scenario import POLICIES, SITE_POLICY, Scenario, count_of_jobs, prepare, simulate
from pbspy.simulate.workload import BadInput

_NAME = "pbspy simulate"


class Messages:
    """Notes and progress on stderr. A terminal's line is rewritten; a file gets a new one now and then."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._interval = 0.2 if self._terminal else 5
        self._due = time.monotonic() + self._interval
        self._noted: set[str] = set()

    def note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self.clear()
            print(f"{_NAME}: {text}", file=sys.stderr)

    def progress(self, policy: str, done: int, total: int) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + self._interval
            self.clear()
            line = f"{policy}: {done:,} of {total:,} jobs ({done / total:.0%})"
            print(line, end="" if self._terminal else "\n", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _policies(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    if not names or not set(names) <= set(POLICIES):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(POLICIES)}")
    return names


def _procs(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise argparse.ArgumentTypeError("give a whole number from 1 to 999999999")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        _NAME, description="Replay a workload log through the scheduler, on a fake clock."
    )
    add = parser.add_argument
    add("logs", nargs="+", type=Path, metavar="LOG", help="an SWF or PBS accounting log, or a folder of them")
    add("--procs", type=_procs, metavar="N", help="run on one pool of N processors")
    add(
        "--policy",
        type=_policies,
        action="extend",
        help=f"{', '.join(POLICIES)}; give several to compare them (default: easy, or site if one is given)",
    )
    add("--sched-priv", type=Path, metavar="FOLDER", help="a site's scheduler files and plugins")
    add("--qmgr", type=Path, metavar="FILE", help="a site's server, queues and nodes, as qmgr prints them")
    add("--json", action="store_true", help="print a line of JSON for each policy")
    add("--plot", type=Path, metavar="FILE", help="write an SVG picture that compares the policies")
    return parser


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    messages = Messages()
    # The scheduler's warnings come as notes; an error is a plugin's traceback, which its author needs.
    logging.basicConfig(level=logging.ERROR, format=f"{_NAME}: %(message)s")
    try:
        _run(options, messages)
    except BadInput as error:
        messages.note(str(error))
        return 1
    finally:
        messages.clear()
    return 0


def _run(options: argparse.Namespace, messages: Messages) -> None:
    scenario = prepare(options.logs, options.procs, options.qmgr, options.sched_priv, messages.note)
    policies = dict.fromkeys(options.policy or [SITE_POLICY if scenario.customised else "easy"])
    results = [_result(scenario, policy, messages) for policy in policies]
    messages.clear()
    if options.json:
        print("\n".join(json.dumps({"policy": result.policy, **result.figures}) for result in results))
    else:
        print(format_table(results))
    if options.plot:
        logs = options.logs[0].name
        if len(options.logs) > 1:
            logs += f" and {len(options.logs) - 1} more"
        title = f"{logs}: {count_of_jobs(len(scenario.submissions))} on {scenario.procs:,} processors"
        try:
            options.plot.write_text(plot(title, results), encoding="utf-8", errors="replace")
        except OSError as error:
            raise BadInput(f"{options.plot}: {error.strerror}") from None


def _result(scenario: Scenario, policy: str, messages: Messages) -> PolicyResult:
    total = len(scenario.submissions)
    outcome = simulate(scenario, policy, messages.note, lambda done: messages.progress(policy, done, total))
    for reason, count in outcome.unserved.most_common():
        messages.note(f"{policy}: left out {count_of_jobs(count)} {reason}")
    if not outcome.served:
        raise BadInput(f"{policy}: no job ran to its end")
    return measure(policy, outcome.served, scenario.procs)
