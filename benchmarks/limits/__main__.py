"""Try each documented limit, and print the longest stall of a daemon's loop and the growth in cpu time."""

import argparse
import pkgutil
from importlib import import_module

from benchmarks import rig
from benchmarks.limits import scenarios
from benchmarks.limits.measure import SCENARIOS, Cost, Meter, Scenario


def cost_of(scenario: Scenario, size: int) -> Cost:
    with rig.cluster("--ncpus", 4, "--mem", "8gb") as cluster, cluster.connect() as client:
        meter = Meter(cluster)
        scenario.run(cluster, client, size, meter)
        return meter.cost


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.limits", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the rows that have one of these in their title")
    words = parser.parse_args().words
    for module in pkgutil.iter_modules(scenarios.__path__):
        import_module(f"{scenarios.__name__}.{module.name}")
    print("| What | Limit | Server's longest stall | MOM's | Cpu time at a tenth | At the limit | Growth |")
    print("|---|---|---|---|---|---|---|")
    for scenario in SCENARIOS:
        if words and not any(word in scenario.title for word in words):
            continue
        small, large = cost_of(scenario, scenario.limit // 10), cost_of(scenario, scenario.limit)
        times = large.server_stall, large.mom_stall, small.cpu, large.cpu
        cells = [f"{1000 * seconds:,.0f} ms" for seconds in times]
        growth = f"{large.cpu / small.cpu:.1f}"
        print(rig.markdown_row(scenario.title, f"{scenario.limit:,}", *cells, growth), flush=True)


main()
