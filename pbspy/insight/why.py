"""`pbspy why JOB`, and `qsub --dry-run`."""

import shlex
import time
from collections.abc import Iterator, Mapping

from pbspy.ifl import Client, connect, protocol
from pbspy.ifl.calls.admin import HEALTH
from pbspy.ifl.calls.insight import AboutJob
from pbspy.ifl.calls.why import DRY_RUN, WHY, WhyAnswer, WhyCause, WhyNodeGroup, WhyObstacle
from pbspy.insight.server import answer_to, parser_for
from pbspy.insight.text import moment, paint, print_json, printable, span

_SCRIPT_CHUNK = 65536  # a shorter one is the last
_OBSTACLES_SHOWN = 5
_ROLE_NOTES = {"user": "", "operator": "  # needs an operator", "manager": "  # needs a manager"}
_VERDICTS = {
    "waiting": ("is waiting", "would wait", "yellow"),
    "never": ("can never run as it is", "could never run", "red"),
    "starts": ("is about to start", "would start now", "green"),
    "running": ("is running", "", "green"),
    "finished": ("has finished", "", ""),
}


def main(argv: list[str]) -> int:
    parser = parser_for("why", "Say why a job waits, when it will start, and what would start it now.")
    parser.add_argument("job", metavar="JOB")
    options = parser.parse_args(argv)
    with connect() as client:
        _show(answer_to(client, WHY, AboutJob(job=options.job)), options.json)
    return 0


def dry_run(client: Client, attributes: Mapping[str, str], script: bytes, queue: str, as_json: bool) -> int:
    """Submit a job but for its Commit. Refusals are raised; the status is 1 if it could never run."""
    settings = [(*key.partition(".")[::2], value, protocol.OP_SET) for key, value in attributes.items()]
    HEALTH.make(client, None)  # OpenPBS is refused before it hears of the job
    client.connection.ask(protocol.QUEUE_JOB, ("", queue, settings))
    for number, start in enumerate(range(0, len(script) + 1, _SCRIPT_CHUNK)):
        chunk = script[start : start + _SCRIPT_CHUNK]
        client.connection.ask(protocol.JOB_SCRIPT, (number, 0, len(chunk), "", chunk))
    report = answer_to(client, DRY_RUN, None)
    for remedy in report["remedies"]:
        remedy["commands"] = [_before_submission(command, report["job"]) for command in remedy["commands"]]
    _show(report | {"job": None, "state": None}, as_json)
    return 1 if report["verdict"] == "never" else 0


def _before_submission(command: str, job_id: str | None) -> str:
    """The job's number is never used. What qalter or qmove would do, options of qsub can."""
    match shlex.split(command):
        case ["qalter", *options, _]:
            return shlex.join(["qsub", *options]) + " ..."
        case ["qmove", queue, _]:
            return shlex.join(["qsub", "-q", queue]) + " ..."
        case words:
            return shlex.join("JOB" if word == job_id else word for word in words)


def _show(report: WhyAnswer, as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    now, would, colour = _VERDICTS[report["verdict"]]
    subject = f"Job {report['job']} {now}" if report["job"] else f"This job {would}"
    print(paint(printable(f"{subject} (queue {report['queue']})"), colour))
    sections = {
        "Cause": [_cause(cause) for cause in report["causes"]],
        "In the way": list(_obstacles(report["obstacles"])),
        "Nodes": list(_nodes(report["nodes"])),
        "Would use": [", ".join(report["placement"])] if report["placement"] else [],
        "In line": [f"{report['position']} of {report['waiting']}"] if report["position"] is not None else [],
        "Start": [_start(report)] if report["verdict"] == "waiting" else [],
        "Start it now": list(_remedies(report)),
        "Advice": report.get("advice", []),
    }
    for label, lines in sections.items():
        for at, line in enumerate(lines):
            print(" ", paint(f"{'' if at else label:13}", "bold"), printable(line))


def _cause(cause: WhyCause) -> str:
    return f"{cause['text']}: {cause['culprit']}" if cause["culprit"] else cause["text"]


def _when(seconds: int) -> str:
    return f"{moment(seconds)} (in {span(seconds - time.time())})"


def _obstacles(obstacles: list[WhyObstacle]) -> Iterator[str]:
    for each in obstacles[:_OBSTACLES_SHOWN]:
        who = (
            f"{each['kind']} {each['id']} of {each['user']}"
            if each["id"]
            else f"another user's {each['kind']}"
        )
        if each["kind"] == "running job":
            yield f"{who}, until {_when(each['end'])}" if each["end"] else f"{who}, which has no walltime"
        elif not each["start"]:
            yield who
        elif each["end"] is None:
            yield f"{who}, from {moment(each['start'])}"
        else:
            yield f"{who}, from {moment(each['start'])} until {moment(each['end'])}"
    if len(obstacles) > _OBSTACLES_SHOWN:
        yield "and more"


def _nodes(groups: list[WhyNodeGroup]) -> Iterator[str]:
    digits = max((len(str(group["count"])) for group in groups), default=0)
    for group in groups:
        more = ", ..." if group["count"] > len(group["names"]) else ""
        yield f"{group['count']:{digits}}  {group['reason']} ({', '.join(group['names'])}{more})"


def _start(report: WhyAnswer) -> str:
    if report["start"]:
        return f"about {_when(report['start'])}"
    if report["start_after"]:
        return f"later than {_when(report['start_after'])}"
    endless = any(each["kind"] == "running job" and not each["end"] for each in report["obstacles"])
    return "unknown, as jobs in its way have no walltime" if endless else "unknown"


def _remedies(report: WhyAnswer) -> Iterator[str]:
    for at, remedy in enumerate(report["remedies"]):
        line = " && ".join(remedy["commands"]) + _ROLE_NOTES[remedy["role"]]
        yield line if at == 0 else f"or {line}"
    if not report["complete"]:
        yield "not every change could be tried"
    elif not report["remedies"] and report["verdict"] in ("waiting", "never"):
        yield "no change that was tried does"
