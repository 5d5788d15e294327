"""What a native hook is given. Every `set` is checked at once, and raises BadValue or PbsError."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NoReturn

from pbspy.hooks.changes.draft import Rejected, VerdictDraft
from pbspy.hooks.messages.calls import ManagerRequest, node_state
from pbspy.model.attributes import UNSET, Change
from pbspy.model.chunks import Chunk, format_select
from pbspy.model.environment import parse_variables
from pbspy.model.hook import Read
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.resources import find_resource
from pbspy.model.site import Queue, Server
from pbspy.model.values import Resources, Size, Value, format_value

Settable = Value | Sequence[str] | Sequence[Chunk] | None


def _text(value: Settable) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool | int | float | str | Size):
        return format_value(value)
    if isinstance(value, list | tuple):
        if all(isinstance(item, str) for item in value):
            return ",".join(map(str, value))
        if len(chunks := [item for item in value if isinstance(item, Chunk)]) == len(value):
            return format_select(chunks)
    raise TypeError(f"{value!r} is not the value of any attribute or resource")


def _decoded(variables: dict[bytes, bytes]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}


class HookSite:
    """The server's state as it is at each call."""

    def __init__(self, draft: VerdictDraft) -> None:
        self._read = draft.read

    def server(self) -> Server:
        (server,) = (found.server for found in self._read(Read("server")) if found.server)
        return server

    def queues(self) -> Iterator[Queue]:
        return (queue for found in self._read(Read("queue")) for queue in found.queues)

    def queue(self, name: str) -> Queue | None:
        return next((queue for found in self._read(Read("queue", name)) for queue in found.queues), None)

    def nodes(self, mom: str | None = None) -> Iterator[Node]:
        return (node for found in self._read(Read("node", within=mom)) for node in found.nodes)

    def node(self, name: str) -> Node | None:
        return next((node for found in self._read(Read("node", name)) for node in found.nodes), None)

    def jobs(self, queue: str | None = None) -> Iterator[Job]:
        """Those that have not finished, without their variables and arguments."""
        return (job for found in self._read(Read("job", within=queue)) for job in found.jobs)

    def job(self, job_id: str) -> Job | None:
        return next((job for found in self._read(Read("job", job_id)) for job in found.jobs), None)

    def reservations(self) -> Iterator[dict[str, str]]:
        """As text, by PBS's `name` or `name.resource`."""
        for found in self._read(Read("reservation")):
            for attributes in found.texts.values():
                yield {
                    f"{name}.{resource}".rstrip("."): os.fsdecode(raw) for name, resource, raw in attributes
                }


class Event:
    def __init__(self, draft: VerdictDraft) -> None:
        self._draft = draft
        self.name = draft.call.event
        self.requestor = draft.call.requestor
        self.requestor_host = draft.call.requestor_host
        self.local_node = draft.context.node
        self.site = HookSite(draft)

    def reject(self, message: str) -> NoReturn:
        """Ends the hook. The user sees the message."""
        raise Rejected(str(message))

    def log(self, text: str, level: int = logging.INFO) -> None:
        self._draft.log(str(text), level)

    def set_node(self, node: str, attribute: str, value: Settable) -> None:
        """As `qmgr` would; None unsets."""
        name, _, resource = attribute.partition(".")
        self._draft.change_node(node, name, resource, _text(value))


class JobEvent(Event):
    @property
    def job(self) -> Job:
        """With the changes of this hook and those before it."""
        return self._draft.job

    @property
    def variables(self) -> dict[str, str]:
        return _decoded(parse_variables(self.job.variables))

    def set(self, attribute: str, value: Settable) -> None:
        """By PBS's name, such as `Account_Name`; None unsets."""
        name, _, resource = attribute.partition(".")
        self._draft.change_job(name, resource, _text(value))

    def set_resource(self, name: str, value: Settable) -> None:
        self._draft.change_job("Resource_List", name, _text(value))

    def set_variable(self, name: str, value: str | None) -> None:
        self._draft.change_variable(os.fsencode(name), None if value is None else os.fsencode(value))


class SubmitEvent(JobEvent):
    @property
    def script(self) -> bytes:
        """Empty at `queuejob`, and for a job that names an executable."""
        return self._draft.call.script

    @property
    def queue(self) -> str:
        """Where the job is going; empty at `queuejob` if the user named no queue."""
        return (
            self._draft.verdict.destination
            or self._draft.call.destination.partition("@")[0]
            or self.job.queue
        )

    def route(self, queue: str) -> None:
        self._draft.route(queue)


class ModifyEvent(JobEvent):
    @property
    def before(self) -> Job:
        return self._draft.given_job()


class MoveEvent(JobEvent):
    @property
    def destination(self) -> str:
        return self._draft.call.destination.partition("@")[0]


class ExecEvent(JobEvent):
    @property
    def on_first_node(self) -> bool:
        return bool(self.job.run and self.job.run.first_mom == self.local_node)

    def set_usage(self, resource: str, value: Value) -> None:
        """This node's share of `resources_used`."""
        self._draft.set_usage(resource, _text(value))

    def rerun(self) -> None:
        self._draft.set_fate("rerun")

    def delete(self) -> None:
        self._draft.set_fate("delete")


class LaunchEvent(ExecEvent):
    @property
    def program(self) -> str:
        return os.fsdecode(self._draft.launch.program)

    @property
    def argv(self) -> list[str]:
        return [os.fsdecode(word) for word in self._draft.launch.argv]

    @property
    def environment(self) -> dict[str, str]:
        return _decoded(self._draft.launch.environment)

    def set_program(self, program: str, argv: Iterable[str]) -> None:
        words = tuple(map(os.fsencode, argv))
        self._draft.set_launch(replace(self._draft.launch, program=os.fsencode(program), argv=words))

    def set_environment(self, name: str, value: str | None) -> None:
        environment = dict(self._draft.launch.environment)
        environment.pop(os.fsencode(name), None)
        if value is not None:
            environment[os.fsencode(name)] = os.fsencode(value)
        self._draft.set_launch(replace(self._draft.launch, environment=environment))


class AttachEvent(ExecEvent):
    @property
    def pid(self) -> int:
        return self._draft.call.pid


class HostEvent(Event):
    @property
    def jobs(self) -> tuple[Job, ...]:
        """Those running on this node."""
        return self._draft.call.jobs

    def set_usage(self, job_id: str, resource: str, value: Value) -> None:
        self._draft.set_usage(resource, _text(value), job_id)

    def rerun(self, job_id: str) -> None:
        self._draft.set_fate("rerun", job_id)

    def delete(self, job_id: str) -> None:
        self._draft.set_fate("delete", job_id)


class ReservationEvent(Event):
    """The reservation with the request, if there is one, and the hooks' changes."""

    @property
    def id(self) -> str:
        return self._draft.call.reservation_id

    @property
    def attributes(self) -> dict[str, str | int]:
        """By PBS's name. `reserve_start`, `reserve_end` and `reserve_duration` are seconds."""
        times = ("reserve_start", "reserve_end", "reserve_duration")
        texts = {name: text for (name, resource), text in self._texts().items() if not resource}
        return {name: int(text) if name in times and text.isdigit() else text for name, text in texts.items()}

    @property
    def resources(self) -> Resources:
        texts = {
            resource: text for (name, resource), text in self._texts().items() if name == "Resource_List"
        }
        return {name: find_resource(self._draft.catalog, name).parse(text) for name, text in texts.items()}

    def set(self, attribute: str, value: Settable) -> None:
        name, _, resource = attribute.partition(".")
        self._draft.change_reservation(name, resource, _text(value))

    def _texts(self) -> dict[tuple[str, str], str]:
        call = self._draft.call
        return overlaid(call.reservation, call.requested, self._draft.verdict.changes)


class ManagementEvent(Event):
    @property
    def request(self) -> ManagerRequest:
        assert self._draft.call.request
        return self._draft.call.request

    @property
    def changes(self) -> Sequence[Change]:
        return self._draft.call.requested


class NodeEvent(Event):
    @property
    def node(self) -> Node:
        assert self._draft.call.node
        return self._draft.call.node

    @property
    def before(self) -> Node:
        return self._draft.call.node_before or self.node

    @property
    def state(self) -> tuple[str, ...]:
        """In the words of `pbsnodes`, such as `offline` and `job-busy`."""
        return node_state(self.node, self._draft.call.node_use)

    @property
    def state_before(self) -> tuple[str, ...]:
        return node_state(self.before, self._draft.call.node_use_before)


class ProvisionEvent(NodeEvent):
    @property
    def aoe(self) -> str:
        return self._draft.call.aoe

    def expect_restart(self) -> None:
        """The job then waits until the node's MOM has gone and come back."""
        self._draft.verdict = replace(self._draft.verdict, restarts=True)


def overlaid(*layers: Iterable[Change]) -> dict[tuple[str, str], str]:
    """The text of each attribute, later layers winning."""
    texts = {
        (name, resource): None if op == UNSET else text
        for layer in layers
        for name, resource, text, op in layer
    }
    return {key: text for key, text in texts.items() if text}
