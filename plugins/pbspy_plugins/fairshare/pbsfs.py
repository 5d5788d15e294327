"""`pbsfs`: show and change fairshare usage. It works on the files, whether or not the scheduler runs."""

import argparse
import signal
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from pbspy.ifl.conf import load_conf
from pbspy.ifl.errors import PbsError
from pbspy.model.values import parse_float
from pbspy.sched.policies.config import SchedConfig, read_config
from pbspy_plugins.fairshare import ledger, settings
from pbspy_plugins.fairshare.tree import Standings, Vertex

PBS_VERSION = "23.06.06"


class Refused(Exception):
    """Ends the command with this line."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("pbsfs", description="Show or change fairshare usage.")
    parser.add_argument("--version", action="version", version=f"pbs_version = {PBS_VERSION}")
    parser.add_argument("-I", metavar="SCHEDULER", default="default", help="the only one is `default`")
    add = parser.add_mutually_exclusive_group().add_argument
    add("-p", action="store_true", help="print the tree as a table (the default)")
    add("-t", action="store_true", help="print the tree as an outline")
    add("-g", metavar="ENTITY", help="print all about one entity")
    add("-c", nargs=2, metavar="ENTITY", help="print which of two goes first")
    add("-s", nargs=2, metavar=("ENTITY", "USAGE"), help="set an entity's usage")
    add("-d", action="store_true", help="decay all usage once")
    add("-e", action="store_true", help="forget the entities that resource_group does not list")
    return parser


def main(argv: list[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    if argv is None:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        if options.I != "default":
            raise Refused(f"Scheduler {options.I} does not exist")
        _run(options, _folder())
    except Refused as error:
        print(error, file=sys.stderr)
    except PbsError as error:
        print(f"pbsfs: {error.hint or error.text}", file=sys.stderr)
    except OSError as error:
        print(f"Unable to access fairshare data: {error}", file=sys.stderr)
    else:
        return 0
    return 1


def _folder() -> Path:
    conf = load_conf()
    if "PBS_HOME" not in conf:
        raise Refused(f"pbsfs: {conf['PBS_CONF_FILE']} sets no PBS_HOME; run pbsfs on the scheduler's host")
    return Path(conf["PBS_HOME"], "sched_priv")


def _read_config(folder: Path) -> SchedConfig:
    config = read_config(folder, settings.DECLARED)
    # The keys of other policies are unknown here, and no mistake.
    ours = [f": {each.key}" for each in settings.DECLARED if hasattr(each, "key")]
    for problem in config.problems:
        if problem.startswith(settings.TREE.name) or any(key in problem for key in ours):
            raise Refused(f"pbsfs: {problem}")
    return config


def _run(options: argparse.Namespace, folder: Path) -> None:
    changes = options.s or options.d or options.e
    # The file is replaced whole, so reading it needs no lock.
    with ledger.locked(folder, wait=True) if changes else nullcontext():
        config = _read_config(folder)
        book = ledger.load(folder)
        tree = config.file(settings.TREE)
        standings = Standings(tree, config.value(settings.UNKNOWN_SHARES), book.usage)
        if changes:
            _change(options, book, standings, config)
            ledger.save(folder, book)
            return
    units = (config.value(settings.USAGE) or settings.default_usage(tree))[0]
    print("\n".join(_show(options, standings, units)))


def _change(
    options: argparse.Namespace, book: ledger.UsageLedger, standings: Standings, config: SchedConfig
) -> None:
    if options.d:
        book.decay(config.value(settings.DECAY_FACTOR))
    elif options.e:
        listed = {entry.name for entry in config.file(settings.TREE)}
        book.usage = {name: used for name, used in book.usage.items() if name in listed}
    else:
        vertex = _find(standings, options.s[0])
        used = parse_float(options.s[1])
        if vertex.children:
            raise Refused(f"pbsfs: {vertex.name} is a group, whose usage is the sum of its members'")
        if not 0 <= used <= 1e30:
            raise Refused("pbsfs: usage must lie between 0 and 1e30")
        book.usage[vertex.name] = used


def _show(options: argparse.Namespace, standings: Standings, units: str) -> Iterator[str]:
    if options.g is not None:
        yield from _details(_find(standings, options.g), units)
    elif options.c:
        one, other = (_find(standings, name) for name in options.c)
        first = min(one, other, key=lambda vertex: vertex.rank)
        yield f"{one.name} == {other.name}" if one.rank == other.rank else first.name
    elif options.t:
        yield from (
            f"{'':{5 * len(each.path) - 5 or 1}}{each.name}({each.number})" for each in standings.root.walk()
        )
    else:
        yield f"Fairshare usage units are in: {units}"
        yield from map(_row, standings.root.walk())


def _find(standings: Standings, name: str) -> Vertex:
    if name not in standings.vertices:
        raise Refused(f"Fairshare Entity {name} does not exist.")
    return standings.vertices[name]


def _row(vertex: Vertex) -> str:
    return (
        f"{vertex.name:<10}: Grp: {_group(vertex):<5}  cgrp: {vertex.number:<4} Shares: {vertex.shares:<6}"
        f" Usage: {vertex.usage:<6.0f} Perc: {100 * vertex.fraction:6.3f}%"
    )


def _details(vertex: Vertex, units: str) -> Iterator[str]:
    yield f"fairshare entity: {vertex.name}"
    yield f"Resgroup\t\t: {_group(vertex)}"
    yield f"cresgroup\t\t: {vertex.number}"
    yield f"Shares\t\t\t: {vertex.shares}"
    yield f"Percentage\t\t: {100 * vertex.fraction:f}%"
    yield f"fairshare_tree_usage\t: {vertex.tree_usage:f}"
    yield f"usage\t\t\t: {vertex.usage:.0f} ({units})"
    yield f"usage/perc\t\t: {_usage_for_share(vertex):.0f}"
    yield "Path from root: "
    if vertex.parent is None:
        return
    for each in vertex.path:
        division = f"{each.usage:10.0f} / {each.fraction:5.3f} = {_usage_for_share(each):.0f}"
        yield f"{each.name:<10}: {each.number:5} {division}"


def _group(vertex: Vertex) -> int:
    return vertex.parent.number if vertex.parent else -1


def _usage_for_share(vertex: Vertex) -> float:
    return vertex.usage / vertex.fraction if vertex.fraction else -1
