"""`pbspy history`: finished jobs, newest first."""

import argparse
import csv
import json
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from pbspy.ifl import Client, connect
from pbspy.ifl.calls.insight import HISTORY, SUMMARY, AboutJob, HistoryQuery
from pbspy.insight.columns import COLUMNS, TOTALS, USUAL, WORDS, completed, totals
from pbspy.insight.server import Json, answer_to, parser_for, positive
from pbspy.insight.text import Table, moment, printable

PAGE = 500
USUAL_LIMIT = 50
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_FILTERS = ("since", "until", "user", "project", "queue", "failed")
_COLOURS = {"failed": "red", "deleted": "yellow"}

Pages = Iterable[list[Json]]


def point_in_time(text: str) -> int:
    word = text.strip().lower()
    if re.fullmatch(r"(\d{1,9}[smhdw]){1,5}", word, re.ASCII):
        ago = sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+)(.)", word))
        return max(0, int(time.time()) - ago)
    try:
        return max(0, int(datetime.fromisoformat(word.upper()).timestamp()))
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not like 7d, 12h, 2026-03-01 or '2026-03-01 14:00'"
        ) from None


def _columns(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    if names == ["all"]:
        return list(COLUMNS)
    for name in names or [text]:
        if name not in COLUMNS:
            raise argparse.ArgumentTypeError(f"there is no column {name!r}; there are: {', '.join(COLUMNS)}")
    return list(dict.fromkeys(names))


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = parser_for("history", "List finished jobs, newest first, with what they asked for and used.")
    add = parser.add_argument
    add("jobs", nargs="*", metavar="JOB", help="only these; an array is followed by its failed subjobs")
    add("--since", type=point_in_time, metavar="WHEN", help="ended since: 7d, 12h, 2026-03-01")
    add("--until", type=point_in_time, metavar="WHEN", help="ended before")
    add("--failed", action="store_true", help="only jobs that did not exit with 0")
    add("-u", "--user", help="only this user's")
    add("-P", "--project", help="only this project's")
    add("-q", "--queue", help="only this queue's")
    add("-t", "--subjobs", action="store_true", help="list subjobs in place of their arrays")
    add(
        "-n",
        "--limit",
        type=positive,
        metavar="N",
        help=f"at most N; {USUAL_LIMIT} on a terminal without --since",
    )
    add("-o", "--columns", type=_columns, metavar="A,B", help=f"all, or some of: {', '.join(COLUMNS)}")
    add(
        "--totals",
        nargs="?",
        const="user",
        choices=("user", "project", "account", "queue"),
        help="add them up",
    )
    add("--csv", action="store_true", help="print CSV")
    options = parser.parse_args(argv)
    if options.csv and options.json:
        parser.error("give --csv or --json, not both")
    if options.totals and options.columns:
        parser.error("--totals has columns of its own")
    given = [
        name
        for name in (*_FILTERS, "subjobs", "limit", "totals")
        if getattr(options, name) not in (None, False)
    ]
    if options.jobs and given:
        parser.error(f"--{given[0]} does not go with a JOB")
    return options


def main(argv: list[str]) -> int:
    options = _parse(argv)
    for_a_person = not (options.csv or options.json)
    cut_short = (
        for_a_person
        and sys.stdout.isatty()
        and not (options.limit or options.totals)
        and options.since is None
    )
    with connect() as client:
        pages = _named(client, options) if options.jobs else _found(client, options, cut_short)
        if options.totals:
            rows = totals(chain.from_iterable(pages), options.totals)
            _print(
                [rows],
                [options.totals, *TOTALS],
                {options.totals: COLUMNS[options.totals], **TOTALS},
                options,
            )
        else:
            _print(pages, options.columns or (USUAL if for_a_person else list(COLUMNS)), COLUMNS, options)
    return 0


def _query(options: argparse.Namespace) -> HistoryQuery:
    query = HistoryQuery(
        user=options.user or "",
        project=options.project or "",
        queue=options.queue or "",
        failed=options.failed,
        arrays="subjobs" if options.subjobs or options.totals else "whole",
    )
    if options.since is not None:
        query["since"] = options.since
    if options.until is not None:
        query["until"] = options.until
    return query


def _found(client: Client, options: argparse.Namespace, cut_short: bool) -> Pages:
    query = _query(options)
    left = USUAL_LIMIT if cut_short else options.limit or sys.maxsize
    while left:
        query["limit"] = min(PAGE, left)
        page = answer_to(client, HISTORY, query)
        yield list(map(completed, page["jobs"]))
        if page["next"] is None:
            return
        left -= len(page["jobs"])
        query["after"] = page["next"]
    if cut_short:
        print(f"These are the last {USUAL_LIMIT}; --since or --limit shows more.", file=sys.stderr)


def _named(client: Client, options: argparse.Namespace) -> Pages:
    rows = [answer_to(client, SUMMARY, AboutJob(job=job)) for job in options.jobs]
    yield [completed(each) for row in rows for each in (row, *row.pop("failures", ()))]
    if not sys.stderr.isatty():
        return
    for row in rows:
        if row["array"] and row["array"]["failed"]:
            print(f"To run the failed subjobs again: pbspy retry {shlex.quote(row['id'])}", file=sys.stderr)


def _print(
    pages: Pages,
    names: Sequence[str],
    formats: Mapping[str, Callable[[Any], str]],
    options: argparse.Namespace,
) -> None:
    if options.json:
        whole = not options.columns
        _print_json(row if whole else {name: row[name] for name in names} for page in pages for row in page)
    elif options.csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(names)
        writer.writerows(
            [_cell(row[name], formats[name]) for name in names] for page in pages for row in page
        )
    else:
        table = Table(names, [at for at, name in enumerate(names) if name not in WORDS])
        count = 0
        for page in pages:
            rows = (
                ([formats[name](row[name]) for name in names], _COLOURS.get(row.get("outcome", ""), ""))
                for row in page
            )
            print("".join(f"{line}\n" for line in table.lines(rows)), end="", flush=True)
            count += len(page)
        if not count:
            print("No finished job matches.", file=sys.stderr)


def _print_json(rows: Iterator[Json]) -> None:
    """One array, written as the rows arrive."""
    separator = "["
    for row in rows:
        print(separator, json.dumps(row), sep="\n", end="")
        separator = ","
    print("[]" if separator == "[" else "\n]")


def _cell(value: object, format: Callable[[Any], str]) -> object:
    if format is moment and isinstance(value, int):
        return datetime.fromtimestamp(value, UTC).astimezone().isoformat()
    if not isinstance(value, str):
        return value
    # A spreadsheet takes these for the start of a formula, also after a semicolon that it splits at.
    return re.sub(r"(^|;)(?=[\s\"]*[-=+@])", r"\1'", printable(value))
