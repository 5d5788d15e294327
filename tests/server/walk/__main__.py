"""A long run of the random walk. It prints its step count, and each seed that fails."""

import argparse
import logging
import os
import sys
import time
import traceback
from collections import Counter
from multiprocessing import Pool

from tests.server.walk.walk import STEPS, Walk


def outcome_of(seed):
    """The report of a failure, which is empty if the walk went well, and the count of what it has seen."""
    walk = Walk(seed)
    try:
        walk.run()
    except Exception:
        steps = "".join(f"{' '.join(map(str, line))[:400]}\n" for line in walk.recent)
        return steps + traceback.format_exc(), walk.auditor.seen
    return "", walk.auditor.seen


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.server.walk", description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000, help=f"in all; each seed has {STEPS}")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seed", type=int, help="repeat one seed, and show its last steps if it fails")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes")
    parser.add_argument("--counts", action="store_true", help="print how often each thing happened")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    if options.seed is not None:
        sys.exit(outcome_of(options.seed)[0] or None)
    seeds = range(options.first, options.first + -(-options.steps // STEPS))
    began, failed, seen = time.monotonic(), 0, Counter()
    with Pool(options.jobs) as pool:
        for seed, (report, counts) in zip(seeds, pool.imap(outcome_of, seeds), strict=True):
            seen += counts
            if report:
                failed += 1
                print(f"--seed {seed} fails: {report.splitlines()[-1][:200]}", flush=True)
    if options.counts:
        print(*(f"{count} {what}" for what, count in sorted(seen.items())), sep="\n")
    passed, seconds = len(seeds) - failed, time.monotonic() - began
    print(f"{passed * STEPS:,} steps in {passed:,} good seeds; {failed} failed; {seconds:.0f} s")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    # The order of a set of names is then the same in each run, and so is the walk of a seed.
    if os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    main()
