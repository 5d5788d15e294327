"""`pbs.event()`: a view of the same draft that native hooks work on."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, NoReturn

from pbspy.hooks.changes.draft import VerdictDraft
from pbspy.hooks.changes.tables import NODE_VIEW
from pbspy.hooks.compat import entities
from pbspy.hooks.compat.attributes import Texts, writing
from pbspy.hooks.compat.constants import EVENT_TYPES, NUMBERS
from pbspy.hooks.compat.entities import _job, _queue, _resv, _vnode
from pbspy.hooks.compat.errors import BadAttributeValueError, EventIncompatibleError
from pbspy.hooks.compat.moments import job_as_shown
from pbspy.hooks.compat.variables import pbs_env, plain_variables
from pbspy.hooks.events import overlaid
from pbspy.hooks.messages.calls import Launch, node_state
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import ADD, REMOVE, SET, Change, Role
from pbspy.model.hook import Read
from pbspy.model.hook_events import MODIFY_EVENTS, MOM_EVENTS, SUBMIT_EVENTS
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.node import Node
from pbspy.model.resources import find_resource, format_resource

_JOB_VIEW = JOB_ATTRIBUTES.view(Role.SERVER)
_EXEC_EVENTS = tuple(event for event in MOM_EVENTS if event.startswith("execjob"))
_LAUNCH = ("execjob_launch",)
# The events at which each member exists.
MEMBERS = {
    "job": (*SUBMIT_EVENTS, *MODIFY_EVENTS, "postqueuejob", "movejob", "runjob", "jobobit", *_EXEC_EVENTS),
    "job_o": MODIFY_EVENTS,
    "src_queue": ("movejob",),
    "script": ("job_submit",),
    "resv": ("resvsub", "modifyresv", "resv_confirm", "resv_begin", "resv_end"),
    "resv_o": ("modifyresv",),
    "management": ("management",),
    "vnode": ("modifyvnode", "provision"),
    "vnode_o": ("modifyvnode",),
    "aoe": ("provision",),
    "vnode_list": (*MOM_EVENTS, "periodic"),
    "vnode_list_fail": ("execjob_prologue", "execjob_launch"),
    "job_list": ("exechost_periodic",),
    "resv_list": ("periodic",),
    "progname": _LAUNCH,
    "argv": _LAUNCH,
    "env": _LAUNCH,
    "pid": ("execjob_attach",),
    "freq": ("periodic", "exechost_periodic"),
}


class _Facts(SimpleNamespace):
    def __setattr__(self, name: str, value: object) -> None:
        raise BadAttributeValueError(f"{name} is read-only: the request has been answered")


class _server_attribute(_Facts):
    def __str__(self) -> str:
        return ":".join(f"{name}={value}" for name, value in vars(self).items())


class _event:
    def __init__(self, draft: VerdictDraft) -> None:
        call = draft.call
        hook = draft.hook
        self.__dict__.update(
            _draft=draft,
            _members=_Members(draft),
            _rejection=None,
            _code=0,
            type=EVENT_TYPES[call.event.upper()],
            hook_name=hook.name,
            hook_type="site",
            user=hook.user,
            alarm=hook.alarm,
            debug=hook.debug,
            requestor=call.requestor,
            requestor_host=call.requestor_host,
        )

    def __getattr__(self, name: str) -> Any:
        if self._draft.call.event not in MEMBERS.get(name, ()):
            raise EventIncompatibleError(f"{name!r} is not part of a {self._draft.call.event} event")
        return getattr(self._members, name)

    def __setattr__(self, name: str, value: object) -> None:
        getattr(self, name)
        if name not in ("progname", "argv", "env"):
            raise BadAttributeValueError(f"the event's {name} is read-only")
        setattr(self._members, name, value)

    @property
    def attributes(self) -> dict[str, None]:
        return dict.fromkeys(("type", "hook_name", "hook_type", "requestor", "requestor_host"))

    def accept(self, ecode: int = 0) -> NoReturn:
        self.__dict__["_code"] = ecode
        self._answer(None)

    def reject(self, emsg: object = "", ecode: int = 255) -> NoReturn:
        """The code means something at `provision` only, where it is reported with the message."""
        reported = self._draft.call.event == "provision" and ecode != 255
        self._answer(f"{emsg} (code {ecode})" if reported else str(emsg))

    def _answer(self, rejection: str | None) -> NoReturn:
        """The script may catch the exit and answer again; its last answer stands."""
        self.__dict__["_rejection"] = rejection
        self._draft.answered = True
        raise SystemExit(0 if rejection is None else 255)


class _Members:
    """Each is made when the script first asks for it."""

    def __init__(self, draft: VerdictDraft) -> None:
        self._draft = draft
        self._call = draft.call

    def finish(self) -> None:
        """Keep what the script has changed of the program, whose arguments are a plain list."""
        if self.__dict__.keys() & {"progname", "argv", "env"}:
            words = tuple(os.fsencode(str(word)) for word in self.argv)
            with writing(self._draft):
                self._draft.set_launch(Launch(os.fsencode(self.progname), words, plain_variables(self.env)))

    def _writable(self, job: Job, name: str, load: Callable[[], Texts]) -> _job:
        return _job(self._draft, name, load, partial(self._change_job, job.id))

    def _change_job(self, job_id: str, name: str, resource: str, text: str | None) -> None:
        if name == "queue":
            self._draft.route(text or "")
        elif name == "resources_used":
            self._draft.set_usage(resource, text, job_id)
        else:
            self._draft.change_job(name, resource, text, job_id)

    def _used(self, job: Job) -> Iterable[Change]:
        usage = self._draft.verdict.usage.get(job.id, {})
        return [("resources_used", name, format_resource(name, value), SET) for name, value in usage.items()]

    @cached_property
    def job(self) -> _job:
        call = self._call
        verdict = self._draft.verdict
        job = self._draft.given_job()
        queue = verdict.destination or call.destination.partition("@")[0]
        changes = [*verdict.changes, *self._used(job), *([("queue", "", queue, SET)] if queue else [])]
        # At these events PBS shows only what the client has sent.
        if call.event == "queuejob":
            return self._writable(job, "", lambda: overlaid(self._requested(), changes))
        if call.event in MODIFY_EVENTS:
            variables = ("Variable_List", "", os.fsdecode(self._draft.job.variables), SET)
            return self._writable(job, job.id, lambda: overlaid(self._requested(), [*changes, variables]))
        return self._writable(job, job.id, lambda: overlaid(job_as_shown(job, call), changes))

    def _requested(self) -> Iterable[Change]:
        """A client may write a name in any letter case, or add to a value; neither may slip past the hook."""
        for name, resource, text, op in self._call.requested:
            with suppress(PbsError):
                key = (
                    JOB_ATTRIBUTES.find(name).name,
                    resource and find_resource(self._draft.catalog, resource).name,
                )
                yield *key, self._outcome.get(key, "") if op in (ADD, REMOVE) else text, op

    @cached_property
    def _outcome(self) -> Texts:
        return overlaid(_JOB_VIEW.show(self._draft.job))

    @cached_property
    def job_o(self) -> _job:
        job = self._draft.given_job()
        return _job(self._draft, job.id, lambda: overlaid(_JOB_VIEW.show(job)))

    @cached_property
    def job_list(self) -> dict[str, _job]:
        def texts(job: Job) -> Texts:
            return overlaid(job_as_shown(job, self._call), self._used(job))

        return {job.id: self._writable(job, job.id, partial(texts, job)) for job in self._call.jobs}

    @property
    def src_queue(self) -> _queue:
        return _queue.lazy(self._draft, self._draft.given_job().queue)

    @property
    def script(self) -> str:
        return os.fsdecode(self._call.script)

    @cached_property
    def resv(self) -> _resv:
        call = self._call
        shown = call.requested if call.event in ("resvsub", "modifyresv") else call.reservation
        texts = overlaid(shown, self._draft.verdict.changes)
        return _resv(self._draft, call.reservation_id, texts.copy, self._draft.change_reservation)

    @cached_property
    def resv_o(self) -> _resv:
        return _resv(self._draft, self._call.reservation_id, overlaid(self._call.reservation).copy)

    @cached_property
    def resv_list(self) -> dict[str, _resv]:
        return {resv.resvid: resv for resv in entities._server(self._draft).resvs()}

    @cached_property
    def management(self) -> _Facts:
        request = self._call.request
        assert request
        return _Facts(
            cmd=request.command,
            objtype=request.kind,
            objname=request.name,
            request_time=request.time,
            reply_code=request.code,
            reply_auxcode=0,
            reply_choice=NUMBERS["BRP_CHOICE_Text" if request.text else "BRP_CHOICE_NULL"],
            reply_text=request.text or None,
            attribs=[
                _server_attribute(
                    name=name, resource=resource or None, value=text, op=op, flags=0, sisters=[]
                )
                for name, resource, text, op in self._call.requested
            ],
        )

    def _snapshot(self, node: Node | None, use: tuple[str, ...]) -> _vnode:
        assert node
        state = ("state", "", ",".join(node_state(node, use)), SET)
        return _vnode(self._draft, node.name, overlaid(NODE_VIEW.show(node), [state]).copy)

    @cached_property
    def vnode(self) -> _vnode | str:
        """At `provision`, PBS gives only the name."""
        vnode = self._snapshot(self._call.node, self._call.node_use)
        return vnode.name if self._call.event == "provision" else vnode

    @cached_property
    def vnode_o(self) -> _vnode:
        return self._snapshot(self._call.node_before, self._call.node_use_before)

    @cached_property
    def vnode_list(self) -> dict[str, _vnode]:
        draft = self._draft
        job = self._call.job
        here = self._draft.context.node
        if self._call.event == "periodic":
            return {vnode.name: vnode for vnode in entities._server(draft).vnodes()}
        names = (
            [here, *(share.node for chunk in job.run.placement for share in chunk)]
            if job and job.run
            else [here]
        )
        vnodes = {name: _vnode(draft, name, partial(self._node_texts, name)) for name in names}
        # A node's hooks must go on working while the server is away.
        with suppress(ConnectionError):
            own = () if job else entities.read_texts(draft, Read("node", within=here, as_text=True))
            vnodes |= {name: _vnode(draft, name, load) for name, load in own}
        return vnodes

    def _node_texts(self, name: str) -> Texts:
        with suppress(ConnectionError):
            return entities.texts_of(self._draft, Read("node", name, as_text=True))
        return {}

    @property
    def vnode_list_fail(self) -> dict[str, _vnode]:
        """A job never starts without all of its nodes."""
        return {}

    @cached_property
    def progname(self) -> str:
        return os.fsdecode(self._draft.launch.program)

    @cached_property
    def argv(self) -> list[str]:
        return [os.fsdecode(word) for word in self._draft.launch.argv]

    @cached_property
    def env(self) -> pbs_env:
        return pbs_env(self._draft.launch.environment, quoted=False)

    @property
    def aoe(self) -> str:
        return self._call.aoe

    @property
    def pid(self) -> int:
        return self._call.pid

    @property
    def freq(self) -> int:
        return self._draft.hook.freq
