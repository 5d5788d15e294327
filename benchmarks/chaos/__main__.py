"""Run jobs through seeded faults on hosts in namespaces, and check what came of them. It needs root."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.chaos.attempts import pair_attempts
from benchmarks.chaos.checks import violations
from benchmarks.chaos.cluster import host_names
from benchmarks.chaos.evidence import Evidence, read_evidence
from benchmarks.chaos.run import Plan, run
from tests.site.hosts import Network

SHOWN = 10


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="default: %(default)s")
    add("--jobs", type=int, default=5000, help="each subjob is one (default: %(default)s)")
    add("--faults", type=int, default=200, help="default: %(default)s")
    add("--nodes", type=int, default=4, choices=range(2, 17), metavar="2-16", help="default: %(default)s")
    add("--sqlite", action="store_true", help="one server on SQLite, not two on PostgreSQL")
    add("--keep", action="store_true", help="keep the run's folder even if all checks pass")
    add("--check", type=Path, metavar="FOLDER", help="only check a folder that was kept")
    options = parser.parse_args()
    if options.jobs < 1 or options.faults < 0:
        parser.error("--jobs must be at least 1, and --faults at least 0")
    if options.check and not (options.check / "run.json").exists():
        parser.error(f"{options.check} is not the folder of a finished run")
    if not options.check and os.geteuid() != 0:
        parser.error("hosts in namespaces need root")
    return options


def _run(options: argparse.Namespace) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="pbspy-chaos-"))
    print(f"Running in {folder}", flush=True)
    network = Network(folder, host_names(options.nodes, not options.sqlite))
    try:
        network.boot()
        plan = Plan(options.seed, options.jobs, options.faults, float("inf"))
        run(network, plan, lambda line: print(time.strftime("%T"), line, flush=True))
    finally:
        network.power_off()
    return folder


def _describe(evidence: Evidence) -> None:
    attempts = pair_attempts(evidence)[0]
    ends = [attempt.end for attempt in attempts if attempt.end]
    outcomes = Counter(f"{end.kind} {end.status if end.status < 0 else 'own status'}" for end in ends)
    print(f"\n{len(evidence.blows)} faults")
    for kind, times in Counter(blow.kind for blow in evidence.blows).most_common():
        print(f"{times:7} {kind}")
    print(f"{len({attempt.start.subject for attempt in attempts})} jobs, {len(attempts)} attempts")
    for outcome, times in sorted(outcomes.items()):
        print(f"{times:7} {outcome}")
    print(f"{sum(map(len, evidence.records.values()))} accounting records")
    print(f"{sum(map(len, evidence.usage_shown.values()))} readings of usage\n")


def main() -> int:
    options = _parse()
    folder = options.check or _run(options)
    evidence = read_evidence(folder)
    _describe(evidence)
    found = violations(evidence)
    for check, sentences in found.items():
        print(f"{check.replace('_', ' ')}: {f'{len(sentences)} VIOLATION(S)' if sentences else 'ok'}")
        for sentence in sentences[:SHOWN]:
            print(f"    {sentence}")
    failed = any(found.values())
    if failed or options.keep or options.check:
        print(f"The evidence is in {folder}")
    else:
        shutil.rmtree(folder)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
