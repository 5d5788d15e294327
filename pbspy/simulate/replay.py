"""The server's side of a simulation. At each instant: all ends, then all arrivals, then one cycle."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush

from pbspy.model.decisions import Changes, Decision, Explain, Preempt, Resume, StartJob
from pbspy.model.job import Job
from pbspy.model.preempt_order import PreemptMethod
from pbspy.model.record import replace
from pbspy.model.resources import BUILT_IN
from pbspy.model.run import Phase, Run, Seat, Usage
from pbspy.model.values import amount
from pbspy.model.wait_reason import WaitReason
from pbspy.sched.api import FOREVER
from pbspy.sched.core import Core
from pbspy.simulate.site import SimulatedSite
from pbspy.simulate.workload import LoggedJob

USAGE_INTERVAL = 600
# Jobs that have waited this long on an empty cluster, with none to come, will never start.
PATIENCE = 35 * 86400


@dataclass(frozen=True, slots=True)
class Served:
    submitted: int
    ended: int
    runtime: int
    ncpus: int

    @property
    def wait(self) -> int:
        """With any time that it spent suspended, or in runs that were preempted."""
        return self.ended - self.submitted - self.runtime


@dataclass
class ReplayOutcome:
    served: list[Served] = field(default_factory=list)
    unserved: Counter[str] = field(default_factory=Counter)  # by reason


@dataclass(slots=True)
class _LiveJob:
    submission: LoggedJob
    job: Job
    runtime: int = 0
    end: int | None = None  # while it runs
    left: int = 0  # while it is suspended
    group: int = 0


class Replay:
    """`report_usage` tells the scheduler what running jobs have used, which only a site's policies read."""

    def __init__(self, core: Core, site: SimulatedSite, *, report_usage: bool) -> None:
        self._core = core
        self._site = site
        self._outcome = ReplayOutcome()
        self._live: dict[str, _LiveJob] = {}
        self._running: dict[str, _LiveJob] = {}
        self._ends: list[tuple[int, str]] = []
        self._changed: dict[str, Job] = {}
        self._ended: list[Job] = []
        self._reasons: dict[int, WaitReason | None] = {}
        self._usage_due = 0 if report_usage else FOREVER
        self._now = 0

    def run(self, submissions: Sequence[LoggedJob], progress: Callable[[int], None]) -> ReplayOutcome:
        """`submissions` are in order of arrival. `progress` gets the number of jobs done."""
        arrivals = list(reversed(submissions))
        self._now = last_event = submissions[0].job.queued
        self._describe_site()
        while arrivals or self._live:
            event = min(arrivals[-1].job.queued if arrivals else FOREVER, self._next_end())
            waiting = len(self._live) > len(self._running)
            if not (self._changed or self._ended):
                self._now = min(event, max(self._core.next_wake, self._now + 1)) if waiting else event
            if event != FOREVER:
                last_event = self._now
            elif self._now > last_event + PATIENCE:
                break
            while self._next_end() <= self._now:
                self._finish(self._live[heappop(self._ends)[1]])
            while arrivals and arrivals[-1].job.queued <= self._now:
                self._submit(arrivals.pop())
            self._cycle()
            progress(len(self._outcome.served))
        self._outcome.unserved.update(self._why_unserved(live) for live in self._live.values())
        self._core.shut_down()
        return self._outcome

    def _describe_site(self) -> None:
        site = self._site
        changes = Changes(
            server=site.server,
            scheduler=site.scheduler,
            resources=tuple(each for name, each in site.catalog.items() if each != BUILT_IN.get(name)),
            queues=tuple(site.queues.values()),
            nodes=tuple(site.nodes.values()),
        )
        self._core.apply(changes, self._now)

    def _next_end(self) -> int:
        while self._ends:
            end, job_id = self._ends[0]
            if (live := self._running.get(job_id)) and live.end == end:
                return end
            heappop(self._ends)  # of a run that was preempted
        return FOREVER

    def _cycle(self) -> None:
        usage: tuple[Job, ...] = ()
        if self._now >= self._usage_due:
            self._usage_due = self._now + USAGE_INTERVAL
            usage = tuple(map(self._with_usage, self._running.values()))
        changes = Changes(
            jobs=tuple(self._changed.values()), ended_jobs=tuple(self._ended), usage_changed=usage
        )
        self._changed = {}
        self._ended = []
        self._core.apply(changes, self._now)
        while True:
            for decision in list(self._core.cycle(self._now)):
                self._carry_out(decision)
            if not self._core.run_background():
                break

    def _carry_out(self, decision: Decision) -> None:
        """The scheduler assumes that starts and resumptions succeed, so it is not told of them."""
        match decision:
            case Explain():
                self._reasons[decision.group] = decision.reason
                for job_id in decision.joined:
                    self._live[job_id].group = decision.group
            case StartJob():
                self._start(self._live[decision.job_id], decision)
            case Resume():
                live = self._live[decision.job_id]
                assert live.job.run
                live.job = replace(live.job, state="R", run=live.job.run.resumed(self._now))
                self._run_for(live, live.left)
            case Preempt():
                self._preempt(self._live[decision.job_id], decision.how)

    def _submit(self, submission: LoggedJob) -> None:
        job = submission.job
        if self._site.server.eligible_time_enable:
            job = replace(job, accrued=0, accruing_since=job.queued)
        self._live[job.id] = _LiveJob(submission, job)
        self._changed[job.id] = job

    def _start(self, live: _LiveJob, start: StartJob) -> None:
        job = live.job
        node = start.placement[0][0].node
        seat = Seat(node, node, 0, int(amount(job.resources["ncpus"])), 1, 1)
        run = Run(job.attempts + 1, self._now, start.placement, (seat,), {node: Phase.RUNNING})
        resources = job.resources if start.walltime is None else job.resources | {"walltime": start.walltime}
        live.job = replace(job, state="R", run=run, attempts=run.attempt, resources=resources)
        live.runtime = live.submission.runtime
        if start.walltime is not None:
            live.runtime = min(live.runtime, max(1, start.walltime))
        self._run_for(live, live.runtime)

    def _run_for(self, live: _LiveJob, seconds: int) -> None:
        live.end = self._now + seconds
        self._changed.pop(live.job.id, None)
        self._running[live.job.id] = live
        heappush(self._ends, (live.end, live.job.id))

    def _preempt(self, live: _LiveJob, how: PreemptMethod) -> None:
        job = self._with_usage(live)
        assert job.run and live.end is not None
        del self._running[job.id]
        live.left = live.end - self._now
        live.end = None
        if how == "delete":
            del self._live[job.id]
            self._ended.append(replace(job, state="F"))
            self._outcome.unserved["deleted by preemption"] += 1
            return
        if how == "suspend":
            live.job = replace(job, state="S", run=job.run.suspended("scheduler", self._now))
        else:
            live.job = replace(job, state="Q", run=None, resources=live.submission.job.resources)
        self._changed[job.id] = live.job

    def _finish(self, live: _LiveJob) -> None:
        job = live.job if self._usage_due == FOREVER else self._with_usage(live)
        del self._live[job.id], self._running[job.id]
        self._ended.append(replace(job, state="F"))
        ncpus = int(amount(job.resources["ncpus"]))
        self._outcome.served.append(Served(job.queued, self._now, live.runtime, ncpus))

    def _with_usage(self, live: _LiveJob) -> Job:
        run = live.job.run
        submission = live.submission
        assert run and live.end is not None
        walltime = live.runtime - (live.end - self._now)
        usage = Usage(walltime, submission.cput * walltime // submission.runtime)
        return replace(live.job, run=replace(run, usage={run.first_mom: usage}))

    def _why_unserved(self, live: _LiveJob) -> str:
        reason = self._reasons.get(live.group)
        if reason is None:
            return "that never started"
        # Jobs are counted by this text, so the amounts in parentheses, which differ, are left out.
        summary = replace(reason, text=reason.text.partition(" (")[0])
        return f"that never started ({summary.comment})"
