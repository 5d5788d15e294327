"""Try each documented limit, and print the longest stall of a daemon's loop and the growth in cpu time."""

import argparse
import math
import pkgutil
import sys
from importlib import import_module

from benchmarks import rig
from benchmarks.limits import scenarios
from benchmarks.limits.measure import SCENARIOS, Cost, Meter, Scenario
from tests.support.machine import hide_login_profile

LONGEST_STALL = 0.1


def cost_of(scenario: Scenario, size: int) -> Cost:
    with rig.cluster("--ncpus", 4, "--mem", "8gb") as cluster, cluster.connect() as client:
        meter = Meter(cluster)
        scenario.run(cluster, client, size, meter)
        return meter.cost


def cells_of(scenario: Scenario) -> list[str]:
    """A stall over `LONGEST_STALL`, and growth faster than n log n, are bold."""
    tenth = scenario.limit // 10
    small, large = cost_of(scenario, tenth), cost_of(scenario, scenario.limit)
    stalls = max(small.server_stall, large.server_stall), max(small.mom_stall, large.mom_stall)
    growth = large.cpu / small.cpu
    allowed = scenario.limit * math.log(scenario.limit) / (tenth * math.log(tenth))
    return [
        *(bold_if(stall > LONGEST_STALL, milliseconds(stall)) for stall in stalls),
        milliseconds(small.cpu),
        milliseconds(large.cpu),
        bold_if(growth > allowed, f"{growth:.1f}"),
    ]


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.0f}"


def bold_if(condition: bool, text: str) -> str:
    return f"**{text}**" if condition else text


def is_chosen(scenario: Scenario, words: list[str]) -> bool:
    file = scenario.run.__module__.rpartition(".")[2] + ".py"
    return not words or any(word in scenario.title or word == file for word in words)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.limits", description=__doc__)
    parser.add_argument("words", nargs="*", help="a part of a row's title, or a file such as port.py")
    words = parser.parse_args().words
    for module in pkgutil.iter_modules(scenarios.__path__):
        import_module(f"{scenarios.__name__}.{module.name}")
    chosen = [scenario for scenario in SCENARIOS if is_chosen(scenario, words)]
    if not chosen:
        parser.error("no row matches")
    hide_login_profile()
    print(
        "| What | Limit | Server's stall, ms | MOM's, ms | Cpu at a tenth, ms | At the limit, ms | Growth |"
    )
    print("|---|---|---|---|---|---|---|")
    failed = 0
    for scenario in chosen:
        try:
            cells = cells_of(scenario)
        except (Exception, SystemExit) as error:  # the other rows are still worth their time
            cells = [f"failed: {error!r}"]
            failed += 1
        print(rig.markdown_row(scenario.title, f"{scenario.limit:,}", *cells), flush=True)
    sys.exit(f"{failed} of the rows failed" if failed else 0)


main()
