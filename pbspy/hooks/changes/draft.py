"""One event while its hooks run: what they have asked for so far, each change checked as it is made."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal

from pbspy.hooks.changes import tables
from pbspy.hooks.messages.calls import Call, HookVerdict, Launch
from pbspy.hooks.messages.protocol import HookContext, Log
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import SET, UNSET, Change
from pbspy.model.environment import format_variables, parse_variables
from pbspy.model.hook import Found, Hook, Read
from pbspy.model.hook_events import AS_USER_EVENTS, MODIFY_EVENTS, MOM_EVENTS, SUBMIT_EVENTS
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.record import replace
from pbspy.model.resources import Catalog, Resource, find_resource
from pbspy.model.site_attributes import NODE_ATTRIBUTES
from pbspy.model.values import parse_text

MAX_LOG_LINES = 1000
MAX_LINE = 4096
_NO_HOOK = Hook(name="")
_JOB_IS_WRITABLE = frozenset((*SUBMIT_EVENTS, *MODIFY_EVENTS, "postqueuejob", "runjob", *MOM_EVENTS))


class Rejected(BaseException):
    """Not an Exception, so that a hook's own `except Exception` lets it pass."""


class VerdictDraft:
    def __init__(
        self,
        call: Call,
        so_far: HookVerdict,
        context: HookContext,
        catalog: Catalog,
        ask: Callable[[Read], Found],
        write: Callable[[Log], None],
    ) -> None:
        self.call = call
        self.verdict = so_far
        self.context = context
        self._defined = catalog
        self._ask = ask
        self._write = write
        self._applied: tuple[tuple[Change, ...], Job] | None = None
        self.begin(_NO_HOOK)

    @property
    def catalog(self) -> Catalog:
        if not self.verdict.new_resources:
            return self._defined
        return {**{each.name: each for each in self.verdict.new_resources}, **self._defined}

    def introduce(self, name: str, kind: str) -> None:
        """As in PBS, a MOM's hook defines a resource by giving a vnode some of it."""
        tables.check_resource_name(name)
        added = (*self.verdict.new_resources, Resource(name, kind, "hm"))
        self.verdict = replace(self.verdict, new_resources=added)

    def begin(self, hook: Hook) -> None:
        self.hook = hook
        self.answered = False  # a classic script has called accept or reject
        self._lines_left = MAX_LOG_LINES
        self.answers: list[tuple[str, Found]] = []  # with `debug`: each kind asked for, and the reply

    def log(self, text: str, level: int = logging.INFO, job: str | None = None) -> None:
        """The hook's own words, of which only so many are kept. With an empty `job`, they are about none."""
        if self._lines_left <= 0 or (level < logging.INFO and not self.hook.debug):
            return
        lines = [line[:MAX_LINE] for line in text.split("\n", self._lines_left)[: self._lines_left]]
        self._lines_left -= len(lines)
        if self._lines_left <= 0:
            lines.append(f"hook '{self.hook.name}' has written {MAX_LOG_LINES} lines; the rest is dropped")
        self._write(Log(max(level, logging.INFO), "\n".join(lines), self.call.job_id if job is None else job))

    def report(self, text: str, level: int) -> None:
        """Our words about the hook."""
        self._write(Log(level, f"{self.call.event} hook '{self.hook.name}' {text}", self.call.job_id))

    @property
    def bare_rejection(self) -> str:
        return f"{self.call.event} request rejected by '{self.hook.name}'"

    def report_rejection(self) -> None:
        """As PBS logs it: who has rejected, and then the message on a line of its own."""
        lines = dict.fromkeys([self.bare_rejection, self.verdict.rejection or self.bare_rejection])
        self._write(Log(logging.INFO, "\n".join(lines), self.call.job_id))

    def read(self, question: Read) -> Iterator[Found]:
        while True:
            found = self._ask(question)
            if found.problem:
                raise ConnectionError(found.problem)
            if self.hook.debug:
                self.answers.append((question.kind, found))
            yield found
            if found.more is None:
                return
            question = replace(question, after=found.more)

    def given_job(self, job_id: str | None = None) -> Job:
        for job in (self.call.job, *self.call.jobs):
            if job and job_id in (None, job.id):
                return job
        raise BadValue(f"job {job_id} is not part of this {self.call.event} event")

    @property
    def job(self) -> Job:
        """With the request, if it is being altered, and the hooks' changes."""
        changes = self.verdict.changes
        if self._applied is None or self._applied[0] is not changes:
            job = self.given_job()
            every = (*(self.call.requested if self.call.event in MODIFY_EVENTS else ()), *changes)
            for change in every:
                # A bad request is for the server to refuse, in its own words.
                with suppress(PbsError):
                    job = tables.change_job(job, change, self.catalog)
            touched = {resource.lower() for name, resource, _, _ in every if name == "Resource_List"}
            job = replace(job, derived=tuple(name for name in job.derived if name not in touched))
            if not job.chunks or any(self._shapes_chunks(name) for name in touched):
                job = tables.with_chunks(job, self.catalog)
            self._applied = changes, job
        return self._applied[1]

    def _shapes_chunks(self, name: str) -> bool:
        return name in ("select", "place", "nodes", "procs") or (
            name in self.catalog and self.catalog[name].in_chunk
        )

    def change_job(self, name: str, resource: str, text: str | None, job_id: str | None = None) -> None:
        if self.call.event not in _JOB_IS_WRITABLE:
            raise BadValue(f"a job cannot be changed at {self.call.event}")
        change = self._change(JOB_ATTRIBUTES.find(name).name, resource, text)
        job = self.given_job(job_id)
        tables.change_job(job, change, self.catalog)
        if job is self.call.job:
            self.verdict = replace(self.verdict, changes=_with(self.verdict.changes, change))
        else:
            changes = _with(self.verdict.job_changes.get(job.id, ()), change)
            self.verdict = replace(self.verdict, job_changes=self.verdict.job_changes | {job.id: changes})

    def change_variable(self, name: bytes, value: bytes | None) -> None:
        variables = parse_variables(self.job.variables)
        if value is None:
            variables.pop(name, None)
        else:
            _check_variable(name, value)
            variables[name] = value
        self.change_job("Variable_List", "", format_variables(variables).decode(errors="surrogateescape"))

    def route(self, queue: str) -> None:
        if self.call.event not in SUBMIT_EVENTS:
            raise BadValue(f"a job's queue cannot be changed at {self.call.event}")
        self.verdict = replace(self.verdict, destination=parse_text(queue))

    def change_reservation(self, name: str, resource: str, text: str | None) -> None:
        if self.call.event not in ("resvsub", "modifyresv"):
            raise BadValue(f"a reservation cannot be changed at {self.call.event}")
        change = self._change(name, resource, text)
        tables.check_reservation(change, self.catalog)
        self.verdict = replace(self.verdict, changes=_with(self.verdict.changes, change))

    def change_node(self, node: str, name: str, resource: str, text: str | None) -> None:
        change = self._change(NODE_ATTRIBUTES.find(name).name, resource, text)
        tables.check_node(change, self.catalog)
        changes = _with(self.verdict.node_changes.get(parse_text(node), ()), change)
        self.verdict = replace(self.verdict, node_changes=self.verdict.node_changes | {node: changes})

    def set_usage(self, name: str, text: str | None, job_id: str | None = None) -> None:
        job = self._job_on_node(job_id)
        resource = find_resource(self.catalog, name)
        if resource.name in ("walltime", "ncpus"):
            raise BadValue(f"resources_used.{resource.name} is worked out by the server, and cannot be set")
        usage = {
            name: value for name, value in self.verdict.usage.get(job.id, {}).items() if name != resource.name
        }
        if text:
            usage[resource.name] = resource.parse(text)
        self.verdict = replace(self.verdict, usage=self.verdict.usage | {job.id: usage})

    def set_fate(self, fate: Literal["rerun", "delete"], job_id: str | None = None) -> None:
        job = self._job_on_node(job_id)
        self.verdict = replace(self.verdict, fates=self.verdict.fates | {job.id: fate})

    def reboot(self, command: str) -> None:
        if self.call.event not in MOM_EVENTS:
            raise BadValue(f"only a hook on a node can reboot it; {self.call.event} runs on the server")
        if self.hook.user == "pbsuser" and self.call.event in AS_USER_EVENTS:
            raise BadValue("a hook that runs as the job's owner cannot reboot the node")
        self.verdict = replace(self.verdict, reboot=parse_text(command))

    @property
    def launch(self) -> Launch:
        if launch := self.verdict.launch or self.call.launch:
            return launch
        raise BadValue(f"nothing is launched at {self.call.event}")

    def set_launch(self, launch: Launch) -> None:
        for name, value in launch.environment.items():
            _check_variable(name, value)
        if not launch.program or any(b"\0" in word for word in (launch.program, *launch.argv)):
            raise BadValue("a program needs a name, and neither it nor an argument may hold a NUL")
        self.verdict = replace(self.verdict, launch=launch)

    def _job_on_node(self, job_id: str | None) -> Job:
        if self.call.event not in MOM_EVENTS:
            raise BadValue(f"only a hook on a node can do this; {self.call.event} runs on the server")
        return self.given_job(job_id)

    def _change(self, name: str, resource: str, text: str | None) -> Change:
        if resource:
            resource = find_resource(self.catalog, resource).name
        return (name, resource, text, SET) if text else (name, resource, "", UNSET)


def _check_variable(name: bytes, value: bytes) -> None:
    if not name or b"=" in name or b"\0" in name + value:
        raise BadValue(
            f"{name.decode(errors='replace')!r} is no name for a variable, or its value holds a NUL"
        )


def _with(changes: tuple[Change, ...], change: Change) -> tuple[Change, ...]:
    return (*(earlier for earlier in changes if earlier[:2] != change[:2]), change)
