"""What is simulated: the logs, on which machine, and under which policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pbspy.model.chunks import Chunk, Place
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.values import amount
from pbspy.sched.core import Core
from pbspy.sched.policies.config import read_config
from pbspy.sched.policies.loader import load_policies
from pbspy.simulate.accounting import RECORD, read_accounting
from pbspy.simulate.replay import PATIENCE, Replay, ReplayOutcome
from pbspy.simulate.site import SimulatedSite, read_site
from pbspy.simulate.swf import read_swf
from pbspy.simulate.workload import BadInput, LoggedJob, Workload, numbered_lines

SITE_POLICY = "site"
# Each with its `backfill_policy` and `backfill_depth`.
_TEXTBOOK = {
    "fcfs": ("easy", 0),
    "easy": ("easy", 1),
    "shortest": ("shortest", 1),
    "conservative": ("conservative", None),
}
_TEXTBOOK_PLUGINS = {"fifo", "backfill"}
POLICIES = (*_TEXTBOOK, SITE_POLICY)

Note = Callable[[str], None]


@dataclass(frozen=True)
class Scenario:
    submissions: list[LoggedJob]  # in order of arrival
    site: SimulatedSite
    procs: int
    sched_priv: Path | None
    customised: bool


def prepare(
    logs: Sequence[Path], procs: int | None, qmgr: Path | None, sched_priv: Path | None, note: Note
) -> Scenario:
    if sched_priv and not sched_priv.is_dir():
        raise BadInput(f"{sched_priv} is not a folder")
    site = read_site(qmgr) if qmgr else SimulatedSite()
    for remark in site.skipped:
        note(remark)
    workload = _read_logs(logs, site)
    pool = procs
    if pool is None and not site.nodes:
        pool = workload.procs
    if pool:
        site.nodes = {"pool": Node(name="pool", mom="pool", available={"ncpus": pool}, down=False)}
    elif not site.nodes:
        raise BadInput("the log does not say how big the machine is; give --procs, or its nodes with --qmgr")
    procs = sum(int(amount(node.available.get("ncpus"))) for node in site.nodes.values())
    submissions = _admitted(workload, procs, pooled=bool(pool))
    for reason, count in workload.dropped.items():
        note(f"dropped {count_of_jobs(count)} {reason}")
    if workload.undefined:
        note(f"ignored requests for {', '.join(sorted(workload.undefined))}; define resources with --qmgr")
    if not submissions or not procs:
        raise BadInput("there is no job to replay" if procs else "no node has resources_available.ncpus")
    for submission in submissions:
        site.add_queue(submission.job.queue)
    return Scenario(submissions, site, procs, sched_priv, customised=bool(qmgr or sched_priv))


def count_of_jobs(count: int) -> str:
    return "1 job" if count == 1 else f"{count:,} jobs"


def _read_logs(logs: Sequence[Path], site: SimulatedSite) -> Workload:
    workload = Workload()
    for log in logs:
        paths = sorted(log.glob("[!.]*")) if log.is_dir() else [log]
        for path in paths:
            _, first_line = next(numbered_lines(path), (0, ""))
            if RECORD.match(first_line):
                read_accounting(path, site.catalog, workload)
            else:
                read_swf(path, workload)
    return workload


def _admitted(workload: Workload, procs: int, *, pooled: bool) -> list[LoggedJob]:
    admitted: list[LoggedJob] = []
    for submission in sorted(workload.submissions, key=lambda each: each.job.queued):
        job = replace(submission.job, rank=len(admitted))
        ncpus = int(amount(job.resources["ncpus"]))
        if ncpus > procs:
            workload.dropped[f"larger than {procs} processors"] += 1
            continue
        if pooled:
            job = replace(job, chunks=(Chunk(1, {"ncpus": ncpus}),), place=Place())
        admitted.append(LoggedJob(job, submission.runtime, submission.cput))
    return admitted


def simulate(scenario: Scenario, policy: str, note: Note, progress: Callable[[int], None]) -> ReplayOutcome:
    site, lines = _site_under(policy, scenario)
    policies = load_policies(scenario.sched_priv)
    if not scenario.customised:
        lines += f"disabled_plugins: {' '.join(policies.names - _TEXTBOOK_PLUGINS)}"
    config = read_config(scenario.sched_priv, policies.declared, lines)
    if config.lines.pop("server_dyn_res", None):
        note("server_dyn_res programs are not run, so their resources hold no job back")
    core = Core(policies, config)
    outcome = Replay(core, site, report_usage=scenario.customised).run(scenario.submissions, progress)
    for problem in core.problems:
        note(problem)
    return outcome


def _site_under(policy: str, scenario: Scenario) -> tuple[SimulatedSite, str]:
    """With the lines that go after the site's own sched_config."""
    site = scenario.site
    server = site.server
    queues = site.queues
    lines = ""
    if policy != SITE_POLICY:
        backfill, depth = _TEXTBOOK[policy]
        server = replace(server, backfill_depth=depth)
        queues = {name: replace(queue, backfill_depth=None) for name, queue in queues.items()}
        lines = f"strict_ordering: true\nbackfill: true\nbackfill_policy: {backfill}\n"
    if not scenario.customised:
        # The order of arrival does not change with time, so timed cycles would decide nothing.
        server = replace(server, scheduler_iteration=PATIENCE)
    return SimulatedSite(server, site.scheduler, site.catalog, queues, site.nodes), lines
