"""Prometheus metrics, read from the server at each scrape."""

from collections.abc import Iterator
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from pbspy.ifl import Outage, connect
from pbspy.ifl.calls.web import METRICS, HistogramCounts, MetricsAnswer, StallTotals
from pbspy.web.access import Conf
from pbspy.web.health import PATIENCE

_RESOURCES = {"ncpus": "cpus", "mem": "memory_bytes", "ngpus": "gpus"}
_HOOK_COUNTS: dict[Literal["calls", "seconds", "rejections", "failures"], str] = {
    "calls": "Calls of hooks",
    "seconds": "Time spent in hooks",
    "rejections": "Requests that hooks rejected",
    "failures": "Calls of hooks that failed or timed out",
}

router = APIRouter(tags=["health"])


class Scrape(Collector):
    def __init__(self, found: MetricsAnswer | None) -> None:
        self._found = found

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("pbspy_up", "Whether the server answers", value=bool(self._found))
        if self._found:
            yield from _levels(self._found)
            yield from _times(self._found)
            yield from _faults(self._found)
            yield from _stalls(self._found.get("stalls", {}))


def _levels(found: MetricsAnswer) -> Iterator[Metric]:
    yield GaugeMetricFamily("pbspy_scheduler_up", "Whether it is connected", value=found["scheduler"])
    works = found.get("scheduler_works", found["scheduler"])
    yield GaugeMetricFamily(
        "pbspy_scheduler_working", "Whether it neither hangs nor keeps failing", value=works
    )
    jobs = GaugeMetricFamily("pbspy_jobs", "Live jobs, arrays and started subjobs", labels=["queue", "state"])
    for queue, census in found["jobs"].items():
        for state, count in census.items():
            jobs.add_metric([queue, state], count)
    yield jobs
    nodes = GaugeMetricFamily("pbspy_nodes", "Nodes", labels=["state"])
    for state in "idle", "busy", "offline", "down":
        nodes.add_metric([state], found["nodes"].get(state, 0))
    yield nodes
    for resource, name in _RESOURCES.items():
        usage = found["resources"][resource]
        yield GaugeMetricFamily(f"pbspy_node_{name}", f"{resource} of all nodes", usage["total"])
        yield GaugeMetricFamily(f"pbspy_used_{name}", f"{resource} that jobs hold", usage["used"])


def _times(found: MetricsAnswer) -> Iterator[Metric]:
    waits = HistogramMetricFamily("pbspy_job_wait_seconds", "From eligible to first start", labels=["queue"])
    for queue, report in found["waits"].items():
        waits.add_metric([queue], _buckets(report), report["sum"])
    yield waits
    for name, text, report in (
        ("pbspy_scheduler_cycle_seconds", "Cycles, until the server has acted on them", found["cycles"]),
        ("pbspy_commit_seconds", "Commits to the store", found["commits"]),
    ):
        yield HistogramMetricFamily(name, text, _buckets(report), report["sum"])
    for figure, text in _HOOK_COUNTS.items():
        counter = CounterMetricFamily(f"pbspy_hook_{figure}", text, labels=["event"])
        for event, tally in found["hooks"].items():
            counter.add_metric([event], tally[figure])
        yield counter


def _faults(found: MetricsAnswer) -> Iterator[Metric]:
    aside = GaugeMetricFamily("pbspy_quarantined", "Records that are set aside", labels=["kind"])
    for kind, count in ({"job": 0} | found.get("quarantined", {})).items():
        aside.add_metric([kind], count)
    yield aside
    faults = CounterMetricFamily("pbspy_faults", "Internal errors and damaged rows", labels=["kind"])
    for kind, count in ({"job": 0} | found.get("faults", {})).items():
        faults.add_metric([kind], count)
    yield faults


def _stalls(by_daemon: dict[str, StallTotals]) -> Iterator[Metric]:
    counts = CounterMetricFamily("pbspy_stalls", "Times that a daemon answered nobody", labels=["daemon"])
    longest = GaugeMetricFamily("pbspy_longest_stall_seconds", "Since the daemon started", labels=["daemon"])
    for daemon, stalls in by_daemon.items():
        counts.add_metric([daemon], stalls["count"])
        longest.add_metric([daemon], stalls["longest"])
    yield counts
    yield longest


def _buckets(report: HistogramCounts) -> list[tuple[str, float]]:
    bounds = [floatToGoString(bound) for bound in report["bounds"]]  # type: ignore[no-untyped-call]
    return list(zip([*bounds, "+Inf"], report["counts"], strict=True))


@router.get("/metrics", response_class=PlainTextResponse)
def scrape(conf: Conf) -> Response:
    """For Prometheus. It needs no token, and names no user or job."""
    try:
        with connect(conf=conf, timeout=PATIENCE) as client:
            found = METRICS.make(client, None)
    except Outage:
        found = None
    return Response(generate_latest(Scrape(found)), media_type="text/plain; version=0.0.4; charset=utf-8")
