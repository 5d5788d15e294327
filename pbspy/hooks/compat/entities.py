"""Jobs, reservations, vnodes, queues and the server as classic hooks see them."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NoReturn

from pbspy.hooks.changes.draft import VerdictDraft
from pbspy.hooks.compat import errors, values
from pbspy.hooks.compat.attributes import Attributes, Texts, writing
from pbspy.hooks.compat.constants import NODE_STATES, NUMBERS, REVERSED, SHARING
from pbspy.hooks.compat.moments import job_as_shown
from pbspy.hooks.compat.schema import JOB, NODE, QUEUE, RESERVATION, RESOURCE_LIST, SERVER
from pbspy.hooks.compat.variables import pbs_env, plain_variables
from pbspy.hooks.events import overlaid
from pbspy.model.environment import format_variables, parse_variables
from pbspy.model.grammar import parse_placement
from pbspy.model.hook import Read
from pbspy.model.hook_events import MODIFY_EVENTS, MOM_EVENTS
from pbspy.model.resources import format_resource

_LAST_EVENTS = ("jobobit", "execjob_abort", "execjob_epilogue", "execjob_end")
# PBS lets a MOM's hook assign to these without an exception, so its other changes still count.
_NOT_FOR_MOMS = ("Mom", "Port", "pbs_version", "jobs", "last_state_change_time", "last_used_time")


class Entity(Attributes):
    """Some of its attributes lead to other objects."""

    def _value(self, kind: str, text: str) -> object:
        if kind == "_queue":
            return _queue.lazy(self._draft, text)
        if kind == "_server":
            return _server(self._draft)
        return exec_vnode(text, self._draft) if kind == "exec_vnode" else super()._value(kind, text)


class vchunk(Entity):
    _schema = {"chunk_resources": RESOURCE_LIST}

    @property
    def vnode_name(self) -> str:
        return self._name


class exec_vnode(values.Opaque):
    def __init__(self, text: str, draft: VerdictDraft) -> None:
        super().__init__(text)
        self._draft = draft

    @property
    def chunks(self) -> list[vchunk]:
        shares = [share for chunk in parse_placement(self._text, self._draft.catalog) for share in chunk]
        return [
            vchunk(
                self._draft,
                s.node,
                {("chunk_resources", n): format_resource(n, v) for n, v in s.resources.items()}.copy,
            )
            for s in shares
        ]


class _job(Entity):
    _schema, _key = JOB, "id"

    @property
    def id(self) -> str:
        return self._name

    @property
    def queue(self) -> Any:
        name = self._get("queue")
        if name:
            return _queue.lazy(self._draft, name)
        # Hooks read the empty string as the default queue.
        return None if self._draft.call.event in MODIFY_EVENTS else ""

    @property
    def resv(self) -> Any:
        """A reservation's queue has its name. PBS tells only the server's hooks."""
        queue = self._get("queue") or ""
        if self._draft.call.event in MOM_EVENTS or not re.fullmatch(r"[RSM]\d+", queue):
            return None
        return _server(self._draft).resv(queue)

    @property
    def failed_mom_list(self) -> list[str] | None:
        """PBS fills it only for a job that tolerates node failures."""
        return [] if self._draft.call.event in ("execjob_prologue", "execjob_launch") else None

    succeeded_mom_list = failed_mom_list

    @cached_property
    def Variable_List(self) -> pbs_env:
        return pbs_env(self._variables(), self._keep_variables)

    def _variables(self) -> dict[bytes, bytes]:
        return parse_variables(os.fsencode(self._get("Variable_List") or ""))

    def _keep_variables(self, variables: pbs_env) -> None:
        if (plain := plain_variables(variables)) != self._variables() or None in variables.values():
            self._set("Variable_List", "", os.fsdecode(format_variables(plain)))

    def _assign(self, name: str, value: object) -> None:
        if name == "Variable_List" and isinstance(value, dict):
            self._keep_variables(pbs_env(plain_variables(value)))
        else:
            super()._assign(name, value)
        if name == "Variable_List":
            self.__dict__.pop(name, None)

    def in_ms_mom(self) -> bool:
        jobs = (self._draft.call.job, *self._draft.call.jobs)
        runs = (job.run for job in jobs if job and job.id == self._name)
        return any(run and run.first_mom == self._draft.context.node for run in runs)

    def is_checkpointed(self) -> bool:
        return False

    def rerun(self) -> None:
        with writing(self._draft):
            self._draft.set_fate("rerun", self._name)

    def delete(self) -> None:
        with writing(self._draft):
            self._draft.set_fate("delete", self._name)

    def stdout_file(self) -> str | None:
        return self._if_of_this_job(self._draft.call.stdout_file)

    def stderr_file(self) -> str | None:
        return self._if_of_this_job(self._draft.call.stderr_file)

    def _if_of_this_job(self, path: str) -> str | None:
        """The call knows the files of its own job only, and those only on a MOM."""
        return path if path and self._name == self._draft.call.job_id else None

    # Private in PBS, but published hooks read them.
    _stdout_file = property(stdout_file)
    _stderr_file = property(stderr_file)

    def release_nodes(self, keep_select: object = None) -> NoReturn:
        raise NotImplementedError(
            "job.release_nodes() is not supported: it needs tolerate_node_failures, which pbspy refuses; "
            "run pbs_release_nodes in the job instead"
        )


class _resv(Entity):
    _schema, _key = RESERVATION, "resvid"

    @property
    def resvid(self) -> str:
        return self._name


class _vnode(Entity):
    _schema, _key = NODE, "name"

    def __init__(self, draft: VerdictDraft, name: str, load: Callable[[], Texts]) -> None:
        super().__init__(draft, name, load, lambda *change: draft.change_node(name, *change))

    @property
    def name(self) -> str:
        return self._name

    def _assign(self, name: str, value: object) -> None:
        if name in _NOT_FOR_MOMS and self._draft.call.event in MOM_EVENTS:
            self._draft.log(f"{name} of {self._name} is left as it is: a hook cannot set it", logging.WARNING)
            return
        if name == "ntype" and value == NUMBERS["ND_PBS"]:
            return  # every vnode has this one
        if name == "state" and isinstance(value, int):
            value = self._state_word(value)
        elif name == "sharing" and isinstance(value, int):
            value = next((word.lower() for word, number in SHARING.items() if number == value), value)
        super()._assign(name, value)

    def _state_word(self, bits: int) -> str:
        """Other bits may come back as they were read, as in `state |= pbs.ND_OFFLINE`."""
        others = bits & ~NODE_STATES["OFFLINE"]
        if others and (new := others & ~(self.state or 0)):
            names = ", ".join(f"ND_{name}" for name, bit in NODE_STATES.items() if bit & new)
            raise errors.BadAttributeValueError(f"a hook may set ND_OFFLINE or ND_FREE, not {names or new}")
        return "offline" if bits & NODE_STATES["OFFLINE"] else "free"

    def extract_state_ints(self) -> list[int]:
        return [bit for bit in sorted(REVERSED["REVERSE_NODE_STATE"]) if bit & (self.state or 0)] or [0]

    def extract_state_strs(self) -> list[str]:
        return [REVERSED["REVERSE_NODE_STATE"][bit] for bit in self.extract_state_ints()]


def read_texts(draft: VerdictDraft, question: Read) -> Iterator[tuple[str, Callable[[], Texts]]]:
    for found in draft.read(question):
        for name, attributes in found.texts.items():
            yield (
                name,
                {(attribute, resource): os.fsdecode(raw) for attribute, resource, raw in attributes}.copy,
            )


def texts_of(draft: VerdictDraft, question: Read) -> Texts:
    return next((load() for _, load in read_texts(draft, question)), {})


def _first(found: Iterable[Any]) -> Any:
    return next(iter(found), None)


class _queue(Entity):
    _schema, _key = QUEUE, "name"

    @staticmethod
    def lazy(draft: VerdictDraft, name: str) -> "_queue":
        return _queue(draft, name, lambda: texts_of(draft, Read("queue", name, as_text=True)))

    @property
    def name(self) -> str:
        return self._name

    def jobs(self) -> Iterator[_job]:
        return _server(self._draft).jobs(qname=self._name)

    def job(self, job_id: str) -> Any:
        job = _server(self._draft).job(job_id)
        return job if job and str(job.queue) == self._name else None


class _server(Entity):
    _schema, _key = SERVER, "name"

    def __init__(self, draft: VerdictDraft) -> None:
        name = draft.context.conf.get("PBS_SERVER", "")
        super().__init__(draft, name, lambda: texts_of(draft, Read("server", as_text=True)))

    @property
    def name(self) -> str:
        return self._name

    def _all(self, make: Any, kind: Any, name: object = None, within: str | None = None) -> Iterator[Any]:
        question = Read(kind, None if name is None else str(name), within, as_text=True)
        return (make(self._draft, *found) for found in read_texts(self._draft, question))

    def job(self, job_id: str) -> Any:
        """PBS's server waits for these events' hooks. This one may have routed or finished the job since."""
        return (
            self._events_job(job_id, ["postqueuejob"])
            or _first(self._all(_job, "job", job_id))
            or self._events_job(job_id, _LAST_EVENTS)
        )

    def _events_job(self, job_id: str, events: Sequence[str]) -> _job | None:
        job = self._draft.call.job
        if job and job.id == str(job_id) and self._draft.call.event in events:
            return _job(self._draft, job.id, lambda: overlaid(job_as_shown(job, self._draft.call)))
        return None

    def jobs(self, qname: str | None = None, username: str | None = None) -> Iterator[_job]:
        return (job for job in self._all(_job, "job", within=qname) if username in (None, job.euser))

    def queue(self, name: str) -> Any:
        return _first(self._all(_queue, "queue", str(name).partition("@")[0]))

    def queues(self) -> Iterator[_queue]:
        return self._all(_queue, "queue")

    def vnode(self, name: str) -> Any:
        return _first(self._all(_vnode, "node", name))

    def vnodes(self) -> Iterator[_vnode]:
        return self._all(_vnode, "node")

    def resv(self, name: str) -> Any:
        return _first(self._all(_resv, "reservation", name))

    def resvs(self) -> Iterator[_resv]:
        return self._all(_resv, "reservation")

    def scheduler_restart_cycle(self) -> None:
        """Always so: every change reaches the scheduler and starts a cycle."""
