"""Try one hook with no cluster: a made-up site, and the call that each event would bring."""

import getpass
import logging
import os
import socket
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pbspy.hooks.changes import tables
from pbspy.hooks.changes.draft import VerdictDraft
from pbspy.hooks.discovery import GROUP
from pbspy.hooks.messages.answers import answer
from pbspy.hooks.messages.calls import Call, HookVerdict, Launch, ManagerRequest
from pbspy.hooks.messages.protocol import HookContext, Log
from pbspy.model.attributes import SET, Change, Role, View
from pbspy.model.chunks import Chunk, Share, counted, sum_of
from pbspy.model.environment import parse_variables
from pbspy.model.hook import Found, Hook, Read
from pbspy.model.hook_events import MODIFY_EVENTS, MOM_EVENTS
from pbspy.model.job import Job, Substate
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.resources import BUILT_IN, Catalog, Resource
from pbspy.model.run import Phase, Run, Seat
from pbspy.model.site import Queue, Server
from pbspy.model.site_attributes import QUEUE_ATTRIBUTES, SERVER_ATTRIBUTES
from pbspy.model.values import amount, parse_size

SERVER = "server"
QUEUE = "workq"
NODE = "node1"
_VIEWS: dict[str, View[Any]] = {
    "server": SERVER_ATTRIBUTES.view(Role.SERVER),
    "queue": QUEUE_ATTRIBUTES.view(Role.SERVER),
    "node": tables.NODE_VIEW,
    "job": JOB_ATTRIBUTES.view(Role.SERVER),
}


def hook_from(source: str | Path, event: str | None, config: bytes | None) -> Hook:
    """A file of either kind, or an installed plugin by name. By default the config lies beside the file."""
    path = Path(source)
    if not path.exists() and (point := next(iter(entry_points(group=GROUP, name=str(source))), None)):
        return Hook(
            name=point.name, kind="installed", origin=point.value, config=config or b"", config_suffix=".toml"
        )
    script = path.read_bytes()
    native = b"hookimpl" in script
    beside = path.with_suffix(".toml" if native else ".json")
    if config is None:
        config = beside.read_bytes() if beside.exists() else b""
    hook = Hook(name=path.stem, origin=str(path), script=script, config=config)
    return replace(hook, kind="file") if native else replace(hook, events=(event or "queuejob",))


def as_changes(attributes: Mapping[str, str]) -> list[Change]:
    """From `name` or `name.resource`."""
    return [(*key.partition(".")[::2], str(text), SET) for key, text in attributes.items()]


@dataclass
class MadeUpSite:
    """The site that the hook sees."""

    queues: Sequence[str] = ()  # besides workq
    nodes: Sequence[Node] = (
        Node(name=NODE, mom=NODE, down=False, available={"ncpus": 4, "mem": parse_size("8gb"), "host": NODE}),
    )
    jobs: Sequence[Job] = ()
    resources: Mapping[str, str] = field(default_factory=dict)  # the site's own: "TYPE" or "TYPE:FLAGS"
    user: str = field(default_factory=getpass.getuser)

    @property
    def context(self) -> HookContext:
        own = tuple(Resource(name, *text.split(":", 1)) for name, text in self.resources.items())
        return HookContext(node=self.nodes[0].mom, conf={"PBS_SERVER": SERVER}, resources=own)

    @property
    def catalog(self) -> Catalog:
        return {**BUILT_IN, **{resource.name: resource for resource in self.context.resources}}

    def read(self, question: Read) -> Found:
        kind = question.kind
        within = question.within
        everything: dict[str, dict[str, Any]] = {
            "server": {SERVER: Server(name=SERVER, default_queue=QUEUE)},
            "queue": {
                n: Queue(name=n, kind="Execution", enabled=True, started=True) for n in (QUEUE, *self.queues)
            },
            "node": {node.name: node for node in self.nodes if within in (None, node.mom)},
            "job": {job.id: job for job in self.jobs if within in (None, job.queue)},
            "reservation": {},
        }
        chosen = {name: record for name, record in everything[kind].items() if question.name in (None, name)}
        return answer(question, chosen, lambda record: _VIEWS[kind].show(record))

    def call(
        self, event: str, asked: Sequence[Change], script: bytes, queue: str, change: Sequence[Change]
    ) -> Call:
        """`asked` is the submission, and `change` what a modify event is to make of it."""
        call = Call(event, "pbs_mom" if event in MOM_EVENTS else self.user, socket.gethostname())
        draft = JOB_ATTRIBUTES.apply(Job(id="", number=0), asked, Role.USER, self.catalog, creating=True)
        for each in asked:
            tables.check_statement(each, self.catalog)
        if event == "queuejob":
            return replace(call, job=draft, requested=asked, destination=queue)
        job = self._accepted(draft, queue or QUEUE)
        node = self.nodes[0]
        if "resv" in event:
            return self._about_reservation(call, job, asked, change)
        match event:
            case "job_submit":
                return replace(call, job=job, script=script)
            case _ if event in (*MODIFY_EVENTS, "postqueuejob"):
                JOB_ATTRIBUTES.apply(job, change, Role.MANAGER, self.catalog)
                return replace(call, job=job, requested=change)
            case "movejob":
                return replace(call, job=replace(job, queue=QUEUE), destination=job.queue)
            case "management":
                return replace(call, request=ManagerRequest(2, 0, SERVER, int(time.time())), requested=change)
            case "modifyvnode":
                return replace(call, node=replace(node, offline=not node.offline), node_before=node)
            case "provision":
                aoe = job.chunks[0].resources.get("aoe", ())
                return replace(call, node=node, aoe=",".join(aoe) if isinstance(aoe, tuple) else "")
            case "periodic" | "exechost_startup":
                return call
            case "exechost_periodic":
                return replace(call, jobs=(self._running(job),))
        job = self._running(job)
        if event in ("jobobit", "execjob_epilogue", "execjob_end"):
            job = replace(job, state="E", substate=Substate.EXITING, exit_status=0)
        launch = Launch(b"/bin/sh", (b"-sh",), {b"PATH": b"/bin:/usr/bin"} | parse_variables(job.variables))
        return replace(call, job=job, launch=launch if event == "execjob_launch" else None, pid=os.getpid())

    def _accepted(self, draft: Job, queue: str) -> Job:
        job = tables.with_chunks(draft, self.catalog)
        chunks = tuple(Chunk(chunk.count, {"ncpus": 1} | chunk.resources) for chunk in job.chunks)
        totals = sum_of(
            counted(chunk.resources, self.catalog) for chunk in chunks for _ in range(chunk.count)
        )
        derived = totals | {"nodect": sum(chunk.count for chunk in chunks)}
        return replace(
            job,
            id=f"1[].{SERVER}" if job.array else f"1.{SERVER}",
            number=1,
            queue=queue,
            owner=self.user,
            owner_host=socket.gethostname(),
            user=self.user,
            chunks=chunks,
            resources=derived | job.resources,
            derived=tuple(derived.keys() - job.resources.keys()),
        )

    def _running(self, job: Job) -> Job:
        node = self.nodes[0]
        shares = [
            Share(node.name, counted(c.resources, self.catalog)) for c in job.chunks for _ in range(c.count)
        ]
        seats = [
            Seat(node.host, node.mom, slot, int(amount(s.resources["ncpus"])), 1, 1)
            for slot, s in enumerate(shares)
        ]
        run = Run(1, int(time.time()), tuple((s,) for s in shares), tuple(seats), {node.mom: Phase.RUNNING})
        return replace(job, state="R", substate=Substate.RUNNING, run=run, attempts=1, run_count=1)

    def _about_reservation(
        self, call: Call, job: Job, asked: Sequence[Change], change: Sequence[Change]
    ) -> Call:
        """It has the name and resources of the submission, and starts in an hour."""
        start = int(time.time()) + 3600
        times = {"reserve_start": str(start), "reserve_end": str(start + (job.walltime or 3600))}
        attributes = as_changes({"Reserve_Name": job.name} | times) + [
            c for c in asked if c[0] == "Resource_List"
        ]
        if call.event == "resvsub":
            return replace(call, requested=attributes)
        return replace(call, reservation=attributes, reservation_id=f"R1.{SERVER}", requested=change)


class HookResult:
    """What a hook did. In `changes` and `nodes`, None is a value that it unset."""

    def __init__(
        self, site: MadeUpSite, call: Call, verdict: HookVerdict, lines: Sequence[Log], failed: bool
    ) -> None:
        self.accepted = verdict.rejection is None and not failed
        self.rejection = verdict.rejection
        self.queue = verdict.destination
        self.changes = _by_name(change for change in verdict.changes if change[0] != "Variable_List")
        self.nodes = {name: _by_name(changes) for name, changes in verdict.node_changes.items()}
        self.usage = {name: value for usage in verdict.usage.values() for name, value in usage.items()}
        self.reboot = verdict.reboot or None
        self.fate = next(iter(verdict.fates.values()), None)
        errors = [line for line in lines if line.level >= logging.ERROR][-1:] if failed else []
        self.traceback = errors[0].text if errors else None
        self.log = [text for line in lines if line not in errors for text in line.text.split("\n")]
        draft = VerdictDraft(call, verdict, site.context, site.catalog, site.read, lambda _: None)
        self.job = draft.job if call.job else None
        launch = verdict.launch or call.launch
        self.argv = [os.fsdecode(word) for word in (launch.program, *launch.argv[1:])] if launch else None
        before = _environment(call.launch, call.job)
        after = _environment(launch, self.job)
        changed = sorted({name for name, _ in before.items() ^ after.items()})
        self.variables = {os.fsdecode(n): os.fsdecode(after[n]) if n in after else None for n in changed}


def _environment(launch: Launch | None, job: Job | None) -> dict[bytes, bytes]:
    if launch:
        return launch.environment
    return parse_variables(job.variables) if job else {}


def _by_name(changes: Iterable[Change]) -> dict[str, str | None]:
    return {f"{name}.{resource}".rstrip("."): text or None for name, resource, text, _ in changes}
