"""`pbspy top`: the cluster on one screen."""

import math
import os
import select
import shutil
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator

from pbspy.ifl import Client, Outage, PbsError, connect
from pbspy.ifl.calls.insight import (
    OVERVIEW,
    SHARE,
    NodeOverview,
    OverviewAnswer,
    OverviewQuery,
    QueueOverview,
    ReservationOverview,
    ResourceUse,
    ShareAnswer,
    ShareQuery,
)
from pbspy.insight.server import answer_to, parser_for, positive
from pbspy.insight.text import Table, moment, paint, percent, print_json, printable, size, span

NODES_PER_CALL = 2000
SHARE_SECONDS = 30
_BAR = 10
# The alternate screen, without a cursor or wrapping, and back.
_ENTER = "\x1b[?1049h\x1b[?25l\x1b[?7l"
_LEAVE = "\x1b[?7h\x1b[?25h\x1b[?1049l"


def main(argv: list[str]) -> int:
    parser = parser_for(
        "top", "Show nodes, queues, reservations and your fair share. On a terminal, q quits."
    )
    parser.add_argument("--once", action="store_true", help="print everything once, as without a terminal")
    parser.add_argument("-d", "--delay", type=positive, default=2, metavar="SECONDS", help="between updates")
    options = parser.parse_args(argv)
    with connect() as client:
        if options.json:
            print_json({**_everything(client), **_share(client)})
        elif options.once or not (sys.stdout.isatty() and sys.stdin.isatty()):
            print("\n".join(screen(_everything(client), _share(client), sys.maxsize)))
        else:
            _watch(client, options.delay)
    return 0


def _everything(client: Client) -> OverviewAnswer:
    view = answer_to(client, OVERVIEW, OverviewQuery(nodes=NODES_PER_CALL))
    for offset in range(NODES_PER_CALL, view["node_count"], NODES_PER_CALL):
        view["nodes"] += answer_to(client, OVERVIEW, OverviewQuery(nodes=NODES_PER_CALL, offset=offset))[
            "nodes"
        ]
    return view


def _share(client: Client) -> ShareAnswer:
    try:
        return answer_to(client, SHARE, ShareQuery())
    except Outage:
        raise
    except PbsError:  # The heading says if there is no scheduler.
        return {"user": client.connection.user, "fairshare": None}


def _watch(client: Client, delay: int) -> None:
    settings = termios.tcgetattr(0)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        tty.setcbreak(0)
        print(end=_ENTER)
        for lines in _screens(client):
            print("\x1b[H" + "\x1b[K\n".join(lines), end="\x1b[J", flush=True)
            if select.select([0], [], [], delay)[0] and os.read(0, 64)[:1] in (b"q", b"\x04", b""):
                return
    finally:
        print(end=_LEAVE, flush=True)
        termios.tcsetattr(0, termios.TCSADRAIN, settings)


def _screens(client: Client) -> Iterator[list[str]]:
    share = ShareAnswer(user="", fairshare=None)
    due = 0.0
    while True:
        height = shutil.get_terminal_size().lines
        try:
            if time.monotonic() >= due:
                share = _share(client)
                due = time.monotonic() + SHARE_SECONDS
            view = answer_to(client, OVERVIEW, OverviewQuery(nodes=min(height, NODES_PER_CALL)))
            yield screen(view, share, height)
        except Outage as outage:
            yield [paint(printable(f"No server: {outage.reason}"), "red")]


def screen(view: OverviewAnswer, share: ShareAnswer, height: int) -> list[str]:
    """Queues and reservations may each take a third of the room that the heading leaves."""
    lines = list(_heading(view, share))
    third = (height - len(lines)) // 3
    lines += _section(_queues(view["queues"]), len(view["queues"]), third)
    lines += _section(_reservations(view["reservations"], view["time"]), view["reservation_count"], third)
    lines += _section(_nodes(view["nodes"]), view["node_count"], height - len(lines))
    return lines[:height]


def _section(table: list[str], count: int, room: int) -> list[str]:
    if not count or room < 3:
        return []
    if count + 2 <= room and count < len(table):
        return ["", *table]
    shown = table[: room - 2]
    return ["", *shown, paint(f"and {count + 1 - len(shown)} more", "dim")]


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {word}" for word, count in counts.items() if count) or "none"


def _use(use: ResourceUse, resource: str) -> str:
    show = size if resource == "mem" else str
    return f"{show(use['used'])}/{show(use['total'])}" if use["total"] else "-"


def _bar(use: ResourceUse) -> str:
    filled = min(_BAR, math.ceil(use["used"] * _BAR / use["total"])) if use["total"] else 0
    return f"[{'#' * filled:{_BAR}}]"


def _heading(view: OverviewAnswer, share: ShareAnswer) -> Iterator[str]:
    trouble = "" if view["scheduling"] else "  scheduling is off"
    trouble += "" if view["scheduler"] else "  the scheduler is not running"
    yield paint(printable(f"{view['server']}  {moment(view['time'])}"), "bold") + (
        trouble and paint(trouble, "red")
    )
    yield f"Jobs    {_counts(view['jobs'])}"
    yield f"Nodes   {_counts(view['node_states'])}"
    in_use = [f"{name} {_use(use, name)}" for name, use in view["resources"].items() if use["total"]]
    yield f"In use  {', '.join(in_use) or 'nothing'}"
    if fair := share["fairshare"]:
        due = percent(fair["share"])
        used = percent(fair["usage"])
        yield printable(
            f"Share   {share['user']} is due {due} and has used {used}; factor {fair['factor']:.2f}"
        )


def _queues(queues: list[QueueOverview]) -> list[str]:
    table = Table(("queue", "state", "running", "queued", "held", "ncpus"), range(2, 6))
    rows = []
    for queue in queues:
        faults = []
        if not queue["enabled"]:
            faults.append("disabled")
        if not queue["started"]:
            faults.append("stopped")
        state = ",".join(faults) or ("routing" if queue["routes"] else "open")
        jobs = queue["jobs"]
        counts = jobs["running"], jobs["queued"] + jobs["begun"], jobs["held"] + jobs["waiting"]
        rows.append(((queue["name"], state, *counts, queue["ncpus"]), "yellow" if faults else ""))
    return table.lines(rows)


def _reservations(reservations: list[ReservationOverview], now: int) -> list[str]:
    table = Table(("reservation", "user", "state", "nodes", "ncpus", "when", "name"), (3, 4))
    return table.lines(
        (
            (
                each["id"],
                each["user"],
                each["state"],
                each["nodes"],
                each["ncpus"],
                _when(each, now),
                each["name"] or "",
            ),
            "yellow" if each["maintenance"] else "",
        )
        for each in reservations
    )


def _when(reservation: ReservationOverview, now: int) -> str:
    start = reservation["start"]
    end = reservation["end"]
    return f"in {span(start - now)}, for {span(end - start)}" if start > now else f"{span(end - now)} left"


def _nodes(nodes: list[NodeOverview]) -> list[str]:
    table = Table(("node", "state", "jobs", "", "ncpus", "mem", "ngpus", "comment"), (2, 4, 5, 6))
    rows = []
    for node in nodes:
        used = [_use(node["ncpus"], "ncpus"), _use(node["mem"], "mem"), _use(node["ngpus"], "ngpus")]
        colour = ""
        if "down" in node["state"]:
            colour = "red"
        elif "offline" in node["state"]:
            colour = "yellow"
        rows.append(
            (
                (
                    node["name"],
                    node["state"],
                    node["jobs"],
                    _bar(node["ncpus"]),
                    *used,
                    node["comment"] or "",
                ),
                colour,
            )
        )
    return table.lines(rows)
