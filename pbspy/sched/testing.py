"""For tests of policies: the scheduler, a stand-in for the server, and a clock that the test moves."""

from collections import defaultdict
from collections.abc import Mapping
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any

from pbspy.model.chunks import Placement, charged, format_placement, sum_of
from pbspy.model.decisions import (
    Answer,
    Changes,
    Decision,
    Estimate,
    Explain,
    Preempt,
    Question,
    Resume,
    StartJob,
)
from pbspy.model.grammar import parse_place, parse_select
from pbspy.model.indices import IndexSet
from pbspy.model.job import Array, Job, JobState
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.resources import BUILT_IN, Resource
from pbspy.model.run import Phase, Run, Seat
from pbspy.model.site import Queue, Scheduler, Server
from pbspy.model.stages.job import READY
from pbspy.model.values import Resources, amount, plus
from pbspy.sched.capacity.nodes import UNLIMITED_IF_UNSET
from pbspy.sched.core import Core
from pbspy.sched.policies.config import RESOURCES, read_config
from pbspy.sched.policies.loader import load_policies
from pbspy.sched.why import answer_inquiries

NOON = 1_781_092_800  # Wednesday 10 June 2026, UTC
BUNDLED = (
    "fifo",
    "backfill",
    "node_limits",
    "node_sort",
    "placement_sets",
    "preemption",
    "shrink_to_fit",
    "soft_walltime",
)


class Site:
    """Nodes n1, n2... of 4 cpus and 8gb, and the queue workq. Changes reach the scheduler at the next
    `cycle`, which each query below runs first. `policies` adds modules or classes by name."""

    def __init__(
        self,
        nodes: int = 3,
        config: str = "",
        policies: Mapping[str, object] | None = None,
        folder: Path | None = None,
        now: int = NOON,
    ) -> None:
        self.now = now
        self.folder = folder
        self.catalog = dict(BUILT_IN)
        self.server = Server(name="svr")
        self.scheduler = Scheduler()
        self.queues: dict[str, Queue] = {}
        self.nodes: dict[str, Node] = {}
        self.jobs: dict[str, Job] = {}
        self.decisions: list[Decision] = []
        self.refusing: set[str] = set()  # jobs that the server will not start, preempt or resume
        self._numbers = count(1)
        self._text = config
        self._comments: dict[int, str] = {}
        self._groups: dict[str, int] = {}
        self._answers: dict[int, Answer] = {}
        self._refused: dict[str, str] = {}
        self._questions: list[Question] = []
        self._extra = {
            **{name: import_module(f"pbspy_plugins.{name}") for name in BUNDLED},
            **(policies or {}),
        }
        self.restart()
        self.queue("workq")
        for number in range(1, nodes + 1):
            self.node(f"n{number}")

    def restart(self) -> None:
        """A new scheduler, which is sent everything."""
        self.policies = load_policies(self.folder, self._extra, installed=False)
        self.core = Core(
            self.policies, read_config(self.folder, self.policies.declared, self._text), self.folder
        )
        self._site: dict[str, Any] = {
            "server": self.server,
            "scheduler": self.scheduler,
            "resources": tuple(self.catalog.values()),
        }
        self._queues = dict(self.queues)
        self._nodes = dict(self.nodes)
        self._jobs = {job.id: job for job in self.jobs.values() if not job.finished}

    # What a manager does

    def configure(self, text: str) -> None:
        self._text = text
        self.core.configure(read_config(self.folder, self.policies.declared, text, self.core.view.config))

    def parse(self, resources: Mapping[str, object]) -> Resources:
        return {name: self.catalog[name].parse(str(value)) for name, value in resources.items()}

    def resource(self, name: str, type: str = "long", flags: str = "nh") -> None:
        self.catalog[name] = Resource(name, type, flags)
        self._site["resources"] = tuple(self.catalog.values())

    def set_server(self, **fields: Any) -> None:
        self._site["server"] = self.server = replace(self.server, **fields)

    def set_scheduler(self, **fields: Any) -> None:
        self._site["scheduler"] = self.scheduler = replace(self.scheduler, **fields)

    def queue(self, name: str, **fields: Any) -> None:
        queue = self.queues.get(name) or Queue(
            name=name, position=len(self.queues), kind="Execution", started=True
        )
        self._queues[name] = self.queues[name] = replace(queue, **fields)

    def node(self, name: str, **settings: Any) -> None:
        """Each setting is a field of the node, or else a resource that it has."""
        usual = self.parse({"ncpus": 4, "mem": "8gb", "host": name, "vnode": name})
        node = self.nodes.get(name) or Node(name=name, position=len(self.nodes), down=False, available=usual)
        fields = {key: settings.pop(key) for key in list(settings) if key in Node.__struct_fields__}
        node = replace(node, available=node.available | self.parse(settings), **fields)
        self._nodes[name] = self.nodes[name] = node

    # What users do

    def submit(
        self, select: str = "1:ncpus=1", place: str = "free", indices: str = "", **settings: Any
    ) -> str:
        """Each setting is a field of the job, or else a job-wide resource. Returns the id."""
        number = next(self._numbers)
        fields = {key: settings.pop(key) for key in list(settings) if key in Job.__struct_fields__}
        fields = {
            "rank": number,
            "queue": "workq",
            "user": "alice",
            "group": "staff",
            "queued": self.now,
            **fields,
        }
        chunks = parse_select(select, self.catalog)
        totals = sum_of(
            {name: plus(None, value, chunk.count)}
            for chunk in chunks
            for name, value in chunk.resources.items()
            if self.catalog[name].counted_on_server
        )
        job = Job(
            id=f"{number}[].svr" if indices else f"{number}.svr",
            number=number,
            chunks=chunks,
            place=parse_place(place, self.catalog),
            resources=totals | self.parse(settings),
            array=Array(indices, IndexSet.parse(indices), IndexSet.parse(indices)) if indices else None,
            **fields,
        )
        self.put(job)
        return job.id

    def put(self, job: Job) -> None:
        self._jobs[job.id] = self.jobs[job.id] = job

    def alter(self, job_id: str, **fields: Any) -> None:
        self._groups.pop(job_id, None)
        self.put(replace(self.jobs[job_id], version=self.jobs[job_id].version + 1, **fields))

    def finish(self, *job_ids: str) -> None:
        for job_id in job_ids:
            self.put(replace(self.jobs[job_id], state="F", ended=self.now))

    def let_go(self, job_id: str) -> None:
        """The processes of a job that is being requeued or deleted have ended."""
        job = self.jobs[job_id]
        self.put(
            replace(job, state="F") if _run(job).stopping == "delete" else replace(job, state="Q", run=None)
        )

    def ask(self, kind: str, job_id: str) -> Answer:
        number = next(self._numbers)
        self._questions.append(Question(number, kind, job_id))
        self.cycle()
        return self._answers[number]

    # Time

    def cycle(self) -> None:
        """Until the scheduler has nothing more to say."""
        for _ in range(200):
            self.core.apply(self.changes(), self.now)
            decisions = list(self.core.cycle(self.now))
            for decision in decisions:
                self.act(decision)
            self.decisions += decisions
            answer_inquiries(self.core)
            if not (self.core.run_background() or self._jobs or self._refused):
                return
        raise AssertionError("the scheduler never comes to rest")

    def advance(self, seconds: int) -> None:
        """With a cycle at each time that the scheduler asks for on the way."""
        self.cycle()
        until = self.now + seconds
        while self.now < until:
            assert self.core.next_wake > self.now
            self.now = min(until, self.core.next_wake)
            self.cycle()

    def changes(self) -> Changes:
        changes = Changes(
            **self._site,
            queues=tuple(self._queues.values()),
            nodes=tuple(self._nodes.values()),
            jobs=tuple(job for job in self._jobs.values() if not job.finished),
            ended_jobs=tuple(job for job in self._jobs.values() if job.finished),
            questions=tuple(self._questions),
            refused=self._refused,
        )
        self._site = {}
        self._queues = {}
        self._nodes = {}
        self._jobs = {}
        self._questions = []
        self._refused = {}
        return changes

    # The server's part

    def act(self, decision: Decision) -> None:
        match decision:
            case StartJob():
                self._start(decision)
            case Answer(number, _, start):
                self._answers[number] = decision
                if start:
                    self._start(start)
            case Explain(group, comment, joined):
                self._comments[group] = comment
                self._groups |= dict.fromkeys(joined, group)
            case Estimate(job_id, values):
                self.jobs[job_id] = replace(self.jobs[job_id], estimated=values)
            case Preempt(job_id) | Resume(job_id) if job_id in self.refusing:
                self.put(self.jobs[job_id])
            case Preempt(job_id, _, "suspend"):
                self._change_run(job_id, "S", _run(self.jobs[job_id]).suspended("scheduler", self.now))
            case Preempt(job_id, _, how):
                self._change_run(job_id, "R", replace(_run(self.jobs[job_id]), stopping=how))
            case Resume(job_id):
                self._change_run(job_id, "R", _run(self.jobs[job_id]).resumed(self.now))
                self._check_room(_run(self.jobs[job_id]).placement)

    def _change_run(self, job_id: str, state: JobState, run: Run) -> None:
        self.put(replace(self.jobs[job_id], state=state, run=run))

    def _start(self, start: StartJob) -> None:
        number, _, rest = start.job_id.partition("[")
        job = self.jobs.get(start.job_id) or self.jobs[f"{number}[].svr"]
        assert job.version == start.version and job.state in READY
        if job.id in self.refusing:
            self._refused[start.job_id] = "refused"
            self.put(job)
            return
        if job.array:
            index = int(rest.partition("]")[0])
            assert index in job.array.ready
            self.put(
                replace(
                    job, state="B", array=replace(job.array, pending=job.array.pending - IndexSet.of(index))
                )
            )
            job = replace(job, id=start.job_id, index=index, array=None)
        first = start.placement[0][0].node
        seats = (Seat(first, first, 0, 1, 1, 1),)
        run = Run(job.attempts + 1, self.now, start.placement, seats, {first: Phase.RUNNING})
        resources = job.resources | ({} if start.walltime is None else {"walltime": start.walltime})
        self.put(replace(job, state="R", run=run, attempts=run.attempt, resources=resources, estimated={}))
        self._groups.pop(job.id, None)
        self._check_room(start.placement)

    def _check_room(self, placement: Placement) -> None:
        """No resource is handed out twice."""
        nodes = {share.node for chunk in placement for share in chunk}
        assert all(self.nodes[name].usable for name in nodes)
        used: dict[tuple[str, str], float] = defaultdict(float)
        for job in self.running():
            for number, chunk in enumerate(_run(job).placement):
                for share in chunk:
                    for name, value in charged(share.resources, self.catalog, first=number == 0).items():
                        used[self._target_of(share.node, name), name] += amount(value)
        listed = self.core.view.config.value(RESOURCES)
        for (name, resource), total in used.items():
            is_scheduled = listed is None or resource.lower() in listed
            is_zero_if_unset = is_scheduled and resource not in UNLIMITED_IF_UNSET
            if name in nodes and (is_zero_if_unset or resource in self.nodes[name].available):
                assert total <= amount(self.nodes[name].available.get(resource)) + 1e-9, (name, resource)

    def _target_of(self, node: str, resource: str) -> str:
        return self.nodes[node].indirect.get(resource, node) if node in self.nodes else node

    # What users see

    def running(self) -> list[Job]:
        return [job for job in self.jobs.values() if job.state == "R"]

    def job(self, job_id: str) -> Job:
        self.cycle()
        return self.jobs[job_id]

    def states(self, *job_ids: str) -> str:
        return "".join(self.job(job_id).state for job_id in job_ids)

    def comment(self, job_id: str) -> str | None:
        self.cycle()
        return self._comments.get(self._groups.get(job_id, 0))

    def exec_vnode(self, job_id: str) -> str | None:
        job = self.job(job_id)
        return format_placement(_run(job).placement) if job.state == "R" else None

    def where(self, job_id: str) -> str | None:
        """The node of each share, or None while it does not run."""
        job = self.job(job_id)
        return " ".join(s.node for chunk in _run(job).placement for s in chunk) if job.state == "R" else None

    def estimate(self, job_id: str) -> int | None:
        """Seconds from now."""
        start = self.job(job_id).estimated.get("start_time")
        return None if start is None else int(amount(start)) - self.now


def _run(job: Job) -> Run:
    assert job.run, f"{job.id} has not run"
    return job.run
