"""`pbspy hook`: try a hook without a cluster, or list a cluster's hooks with their timings."""

import argparse
import asyncio
import json
import logging
import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pbspy.cli.lib import command as cli
from pbspy.cli.lib.options import UsageError
from pbspy.cli.submit.job_options import Origin
from pbspy.cli.submit.submission import prepare, read_script
from pbspy.hooks.daemon.runner import HookRunner
from pbspy.hooks.messages.calls import Call
from pbspy.hooks.messages.protocol import HookStep, Log, RunRequest
from pbspy.hooks.testing import SERVER, HookResult, MadeUpSite, as_changes, hook_from
from pbspy.hooks.worker.pipeline import Pipeline
from pbspy.ifl.calls.admin import HOOKS, EventTally
from pbspy.model.hook import Found, Hook, Read
from pbspy.model.hook_events import EVENTS, SUBMIT_EVENTS
from pbspy.model.record import replace
from pbspy.model.resources import format_resource
from pbspy.tool.failure import SubcommandFailure
from pbspy.tool.host.home import add_home_option, find_home

_PATIENCE = 10
_NO_CALLS = EventTally(calls=0, rejections=0, failures=0, seconds=0, longest=0, last_failure="")
_RESOURCE_TYPES = ("long", "float", "size", "boolean", "string", "string_array")


def _call(
    site: MadeUpSite, event: str, qsub: Sequence[str], read: Callable[[str], bytes], change: Mapping[str, str]
) -> Call:
    try:
        job = prepare(qsub, Origin(dict(os.environ), {"PBS_SERVER": SERVER}), read=read)
    except (UsageError, cli.Failure) as error:
        raise SubcommandFailure("qsub: " + "; ".join(filter(None, [error.message, error.hint]))) from None
    ports = {name: "1" for name, given in (("interactive", job.interactive), ("block", job.block)) if given}
    return site.call(event, as_changes(job.attributes | ports), job.script, job.queue, as_changes(change))


def _event_of(hook: Hook, event: str | None) -> str:
    if event and event not in hook.events:
        raise SubcommandFailure(f"{hook.name} has no {event} hook; it has {', '.join(hook.events)}")
    return event or next(name for name in (*SUBMIT_EVENTS, *EVENTS) if name in hook.events)


def try_hook(
    hook: str | Path,
    qsub: str | Sequence[str] = (),
    *,
    event: str | None = None,
    script: str = "",
    config: str | None = None,
    change: Mapping[str, str] | None = None,
    **site: Any,
) -> HookResult:
    """The `pbs_hook` fixture. `site` has the fields of a `MadeUpSite`."""
    if event not in (None, *EVENTS):
        raise SubcommandFailure(f"there is no event {event!r}")
    made_up = MadeUpSite(**site)
    pipeline = Pipeline(made_up.context)
    loaded = pipeline.load(hook_from(hook, event, None if config is None else config.encode()))
    if loaded.problem or not loaded.hook:
        raise SubcommandFailure(loaded.problem or f"{hook} is not a site hook")
    pipeline.register()
    words = shlex.split(qsub) if isinstance(qsub, str) else qsub
    call = _call(
        made_up,
        _event_of(loaded.hook, event),
        words,
        lambda path: script.encode() if path == "-" else read_script(path),
        change or {},
    )
    told: list[Log | HookStep] = []
    verdict = pipeline.run(RunRequest(call, (loaded.hook.name,)), made_up.read, told.append)
    failed = any(isinstance(step, HookStep) and step.tally.failures for step in told)
    return HookResult(made_up, call, verdict, [line for line in told if isinstance(line, Log)], failed)


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[Log] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(Log(record.levelno, record.getMessage()))


def _read_script(path: str) -> bytes:
    """With no script named and nothing piped in, the job has an empty one."""
    return b"" if path == "-" and os.isatty(0) else read_script(path)


async def _try_in_worker(options: argparse.Namespace, qsub: list[str]) -> tuple[str, HookResult]:
    """As a daemon would, so that a hook that hangs or exits is seen to."""
    site = MadeUpSite(queues=options.queue, resources=dict(options.resource))
    hook = hook_from(options.file, options.event, options.config and options.config.read_bytes())

    async def source(question: Read) -> Found:
        return site.read(question)

    collector = _Collector()
    logging.basicConfig(level=logging.INFO, handlers=[collector], force=True)
    runner = HookRunner(None, node=site.context.node, conf=site.context.conf, source=source)
    try:
        runner.configure([replace(hook, alarm=options.alarm, debug=True)], site.context.resources)
        await runner.ready()
        if runner.problems or not runner.hooks:
            raise SubcommandFailure(
                runner.problems.get(hook.name, f"{options.file} is empty, or not a site hook")
            )
        event = _event_of(runner.hooks[0], options.event)
        call = _call(site, event, qsub, _read_script, dict(options.change))
        verdict = await runner.run(call)
    finally:
        runner.close()
    failed = any(tally.failures for tally in runner.tallies.get(hook.name, {}).values())
    lines = [
        line
        for line in collector.lines
        if line.level > logging.INFO or not line.text.startswith(f"{event} hook '{hook.name}' ")
    ]
    return event, HookResult(site, call, verdict, lines, failed)


def _changes(result: HookResult) -> Iterator[tuple[str, object]]:
    if result.queue:
        yield "queue", result.queue
    yield from result.changes.items()
    yield from ((f"${name}", value) for name, value in result.variables.items())
    yield from (
        (f"resources_used.{name}", format_resource(name, value)) for name, value in result.usage.items()
    )
    for node, changes in result.nodes.items():
        yield from ((f"node {node}: {name}", value) for name, value in changes.items())
    if result.argv:
        yield "program", shlex.join(result.argv)
    if result.reboot:
        yield "reboot", result.reboot
    if result.fate:
        yield "fate", result.fate


def _test(options: argparse.Namespace, qsub: list[str]) -> int:
    event, result = asyncio.run(_try_in_worker(options, qsub))
    if result.traceback:
        verdict = "failed"
    elif result.accepted:
        verdict = "accepted"
    else:
        verdict = "rejected"
    print(f"{event}: {verdict}" + (f": {result.rejection}" if result.rejection else ""))
    sections = {
        "changes": [
            f"{name} unset" if value is None else f"{name} = {value}" for name, value in _changes(result)
        ],
        "log": result.log,
        "error": (result.traceback or "").splitlines(),
    }
    for title, lines in sections.items():
        if lines:
            print("\n  ".join([f"{title}:", *lines]).encode(errors="backslashreplace").decode())
    return {"accepted": 0, "rejected": 1, "failed": 2}[verdict]


def _list(options: argparse.Namespace) -> int:
    with find_home(options.home).connect(_PATIENCE) as client:
        report = HOOKS.make(client, None)
    if options.json:
        print(json.dumps(report, indent=2))
        return 0
    rows = [["HOOK", "KIND", "MODE", "EVENT", "CALLS", "REJECTED", "FAILED", "MEAN MS", "MAX MS"]]
    notes = [f"{name}: cannot be loaded: {problem}" for name, problem in report["problems"].items()]
    for hook in report["hooks"]:
        for event, tally in hook["events"].items() or [("-", _NO_CALLS)]:
            calls = tally["calls"]
            rejected = tally["rejections"]
            failed = tally["failures"]
            times = (tally["seconds"] / calls, tally["longest"]) if calls else ()
            row = [hook["name"], hook["kind"], hook["mode"], event, str(calls), str(rejected), str(failed)]
            rows.append([*row, *([f"{each * 1000:.2f}" for each in times] or "--")])
            if failed:
                notes.append(f"{hook['name']}: last failure at {event}: {tally['last_failure']}")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(
            "  ".join(
                c.ljust(w) if i < 4 else c.rjust(w) for i, (c, w) in enumerate(zip(row, widths, strict=True))
            )
        )
    print("".join(f"\n{note}" for note in notes), end="\n" if notes else "")
    return 0


def _seconds(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < len(text.lstrip("0")) < 10):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return int(text)


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _resource(text: str) -> tuple[str, str]:
    name, definition = _assignment(text)
    if definition.partition(":")[0] not in _RESOURCE_TYPES:
        raise argparse.ArgumentTypeError(f"the type must be one of {', '.join(_RESOURCE_TYPES)}")
    return name, definition


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pbspy hook", description="Test a site hook, or list a cluster's.")
    verbs = parser.add_subparsers(dest="verb", required=True)
    test = verbs.add_parser(
        "test",
        usage="pbspy hook test FILE [options] [-- QSUB-ARGUMENTS]",
        help="run a hook on a made-up job; needs no cluster",
        description="The hook really runs, as you. Exit status: 0 accepted, 1 rejected or not run, 2 failed.",
    )
    test.add_argument(
        "file", metavar="FILE", help="a classic script, a plugin, or an installed plugin's name"
    )
    test.add_argument(
        "--event", choices=EVENTS, metavar="E", help="default: queuejob; for a plugin, one that it has"
    )
    test.add_argument("--config", type=Path, help="default: the .json or .toml file beside FILE")
    test.add_argument(
        "--alarm", type=_seconds, default=30, metavar="SECONDS", help="a classic script's time limit"
    )
    for flag, kind, metavar, text in (
        ("--change", _assignment, "ATTRIBUTE=VALUE", "what a modify event asks for"),
        ("--queue", str, "NAME", "a queue that exists besides workq"),
        ("--resource", _resource, "NAME=TYPE[:FLAGS]", "a resource that the site has defined"),
    ):
        test.add_argument(flag, type=kind, action="append", default=[], metavar=metavar, help=text)
    listing = verbs.add_parser("list", help="show each hook's calls, rejections, failures and timings")
    add_home_option(listing)
    listing.add_argument("--json", action="store_true", help="print JSON")
    return parser


def main(argv: list[str]) -> int:
    end = argv.index("--") if "--" in argv else len(argv)
    options = _parser().parse_args(argv[:end])
    return _test(options, argv[end + 1 :]) if options.verb == "test" else _list(options)
