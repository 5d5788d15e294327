#!/usr/bin/env python3
"""Run pbsbench.py on pbspy and, with --openpbs, on an installed OpenPBS. Print the ratios and the targets.

The OpenPBS must be on this host, fresh and disposable: its settings change, and it gains vnodes.
"""

import argparse
import getpass
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pbsbench
import rig
import submit

from pbspy.ifl.conf import read_conf

Results = dict[str, dict[str, Any]]


class Row(NamedTuple):
    title: str
    figure: Callable[[Results], float]
    unit: str
    target: float | None  # how many times better than OpenPBS


def field(name: str, key: str, scale: float = 1) -> Callable[[Results], float]:
    return lambda results: results[name][key] * scale


def median_row(name: str, target: float | None) -> Row:
    return Row(f"`{name}`", field(name, "median_ms"), "ms", target)


def wall_row(name: str, target: float, key: str = "wall_s") -> Row:
    return Row(f"`{name}`", field(name, key, 1000), "ms", target)


def rate_row(name: str, target: float | None) -> Row:
    return Row(f"`{name}`", field(name, "jobs_per_s"), "jobs/s", target)


def worst_bystander(results: Results) -> float:
    return max(figures["bystander"]["max_ms"] for figures in results.values() if "bystander" in figures)


def server_rss(name: str) -> Callable[[Results], float]:
    return lambda results: results[name]["daemon_rss_mb"]["pbs_server"]


def peak_server_rss(results: Results) -> float:
    return max(figures["daemon_rss_mb"]["pbs_server"] for figures in results.values())


def best_submission_rate(results: Results) -> float:
    return max(figures["jobs_per_s"] for name, figures in results.items() if name.startswith("submit."))


ROWS = (
    rate_row("throughput.separate", 2),
    rate_row("throughput.array", 2),
    median_row("turnaround.start", 1),
    median_row("turnaround.block", 10),
    wall_row("cycle.first", 20, "sentinel_start_s"),
    median_row("cycle.new_job", 70),
    wall_row("resv.daily", 5),
    wall_row("resv.hourly", 10),
    median_row("qstat.plain", 1),
    median_row("qstat.full", 2),
    median_row("qstat.json", 2),
    wall_row("qdel", 20),
    wall_row("restart", 4),
    Row("Worst wait of a bystander", worst_bystander, "ms", 100),
    Row("Server RSS, backlog queued", server_rss("backlog.submit"), "MB", 1 / 0.7),
    Row("Server RSS, largest", peak_server_rss, "MB", 1 / 0.7),
    Row("Best submission rate (pbspy: API, 8 clients)", best_submission_rate, "jobs/s", 10),
    median_row("submit.serial", None),
    median_row("qstat.one", None),
    median_row("submit.foreground", None),
    rate_row("submit.parallel8", None),
)
# Their target is to be this close to `python -c pass`.
ONE_COMMAND, OVER_PYTHON_MS = ("`submit.serial`", "`qstat.one`"), 10


def run_pbsbench(options: argparse.Namespace, env: dict[str, str], *flags: object) -> dict[str, Any]:
    with rig.scratch() as folder:
        argv = [sys.executable, pbsbench.__file__, "--json", "--size", options.size, "--workdir", folder]
        argv += [*flags, *options.workloads]
        return json.loads(subprocess.run(list(map(str, argv)), env=env, stdout=subprocess.PIPE).stdout)


def on_pbspy(options: argparse.Namespace) -> dict[str, Any]:
    with rig.cluster() as cluster:
        cluster.configure_scheduler("strict_ordering: true all")
        with cluster.connect() as client:
            rig.set_server(client, job_history_enable=False)
        run = run_pbsbench(
            options,
            cluster.env,
            *("--daemons", rig.DAEMONS, "--restart", cluster.restart_command()),
            *("--make-nodes", f"{shlex.quote(str(rig.HERE / 'make_nodes'))} {{n}}"),
        )
    if {"all", "submit"} & set(options.workloads):
        with rig.cluster() as cluster:
            rate = submit.through_api(cluster, 8, pbsbench.SIZES[options.size].backlog)
            memory = {"pbs_server": round(cluster.usage("server").rss_mb)}
            run["results"]["submit.api8"] = {"jobs_per_s": rate, "daemon_rss_mb": memory}
    return run


def on_openpbs(options: argparse.Namespace) -> dict[str, Any]:
    installed = read_conf(options.openpbs)["PBS_EXEC"]
    env = os.environ | {"PBS_CONF_FILE": options.openpbs, "PATH": f"{installed}/bin:{os.environ['PATH']}"}
    admin = f"{options.as_root} {shlex.quote(str(rig.HERE / 'openpbs_admin'))}"
    subprocess.run(f"{admin} prepare {getpass.getuser()}", shell=True, env=env, check=True)
    return run_pbsbench(
        options,
        env,
        *("--daemons", f"(?<={re.escape(installed)}/sbin/)pbs_(server|sched|mom|comm)|postgres"),
        *("--restart", f"{admin} restart", "--make-nodes", f"{admin} nodes {{n}}"),
    )


def python_start_ms() -> float:
    argv = [sys.executable, "-c", "pass"]
    return 1000 * statistics.median(pbsbench.timed(subprocess.run, argv) for _ in range(101))


def figure_of(row: Row, run: dict[str, Any] | None) -> float | None:
    """None if that side, or the row's workload, did not run."""
    try:
        return row.figure(run["results"]) if run else None
    except (KeyError, ValueError):
        return None


def shown(figure: float | None, unit: str) -> str:
    return "-" if figure is None else f"{figure:,.{1 if figure < 100 else 0}f} {unit}"


def print_table(runs: dict[str, Any]) -> None:
    print("| Row | pbspy | OpenPBS | Times better | Target | |\n|---|---|---|---|---|---|")
    for row in ROWS:
        ours, theirs = figure_of(row, runs["pbspy"]), figure_of(row, runs.get("openpbs"))
        ratio = ours and theirs and (ours / theirs if row.unit == "jobs/s" else theirs / ours)
        target, met = "", None
        if row.title in ONE_COMMAND:
            most = runs["python_ms"] + OVER_PYTHON_MS
            target, met = shown(most, "ms"), ours and ours <= most
        elif row.target:
            target, met = f"{row.target:.3g}x", ratio and ratio >= row.target
        verdict = [] if met is None else ["met" if met else "**missed**"]
        verdict += ["**lost**"] if ratio and ratio < 1 else []
        figures = shown(ours, row.unit), shown(theirs, row.unit), f"{ratio:.2f}" if ratio else "-"
        print(rig.markdown_row(row.title, *figures, target, ", ".join(verdict)))
    print(f"\n`python -c pass` takes {runs['python_ms']:.1f} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", default=["all"], help="those of pbsbench.py; default: all")
    add("--size", choices=pbsbench.SIZES, default="full")
    add("--openpbs", metavar="PBS_CONF", help="the pbs.conf of a running OpenPBS")
    add(
        "--as-root",
        default="sudo -n --preserve-env=PBS_CONF_FILE",
        metavar="PREFIX",
        help="put before openpbs_admin; default: %(default)s",
    )
    add("--json", type=Path, metavar="FILE", help="also save every figure here")
    options = parser.parse_args()
    runs = {"python_ms": python_start_ms(), "pbspy": on_pbspy(options)}
    if options.openpbs:
        runs["openpbs"] = on_openpbs(options)
    if options.json:
        options.json.write_text(json.dumps(runs, indent=1))
    print_table(runs)
    if failed := [side for side in ("pbspy", "openpbs") if runs.get(side, {}).get("errors")]:
        sys.exit(f"workloads failed on {' and '.join(failed)}")


if __name__ == "__main__":
    main()
