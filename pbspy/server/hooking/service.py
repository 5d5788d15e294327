"""The server's hooks: request handlers call `run`; what only follows from a change is noticed here."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from pbspy.hooks.daemon.runner import HookRunner
from pbspy.hooks.daemon.timer import Timers
from pbspy.hooks.messages.calls import Call, HookVerdict, ManagerRequest, from_raw
from pbspy.hooks.messages.outcome import in_order
from pbspy.ifl import errors, protocol
from pbspy.ifl.calls.admin import HooksAnswer
from pbspy.ifl.conf import load_conf
from pbspy.ifl.errors import PbsError
from pbspy.link.channel import Channel
from pbspy.model.attributes import UNSET, Change
from pbspy.model.hook import CGROUPS_HOOK, Effects, Found, Hook, Read
from pbspy.model.hook_events import MODIFY_EVENTS, MOM_EVENTS
from pbspy.model.job import Job
from pbspy.server.core.access import Caller
from pbspy.server.core.hooks import effects, manage
from pbspy.server.core.jobs import route
from pbspy.server.core.txn import Txn
from pbspy.server.hooking import files
from pbspy.server.hooking.listing import row_of
from pbspy.server.hooking.node_states import NodeStates
from pbspy.server.hooking.notices import MAX_WAITING_NOTICES, WaitingNotices
from pbspy.server.hooking.provision import Provisioning
from pbspy.server.hooking.reads import Reads
from pbspy.server.site import Site

MAX_WORKERS = 64
# It has a limit because a management hook may itself be what changes a hook.
_MANAGEMENT_PATIENCE = 5
# And a postqueuejob hook may itself be what submits a job.
_SUBMISSION_PATIENCE = 2
# Nobody knows what a damaged hook forbade. Refusing starts stands in for the hooks on the nodes too.
_GUARDED = ("queuejob", "modifyjob", "movejob", "runjob", "resvsub", "modifyresv")

log = logging.getLogger(__name__)


class Hooking:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._state = site.state
        self._folder = site.home / "server_priv" / "hooks"
        conf = load_conf()
        self.workers = _workers(conf)
        self._runner = runner = HookRunner(
            site.home / "server_priv" / "plugins",
            config_folder=self._folder,
            node=site.state.server.name,
            conf=conf,
            source=self._read,
            workers=self.workers,
        )
        self.ready = runner.ready
        self._set_aside: list[str] = []  # the names of hooks
        self._reads = Reads(site.state)
        self._provisioning = Provisioning(site, runner, self.run)
        self._timers = Timers(self._periodic, on_mom=False)
        self._node_states: NodeStates | None = None  # only while a hook wants them
        self._notices = WaitingNotices()
        self._node_problems: dict[str, dict[str, str]] = {}
        site.on_change.append(self._changed)

    async def start(self) -> None:
        self._note_set_aside()
        await self._runner.start()
        self._configure()
        self._provisioning.resume()
        for job in self._state.jobs.values():
            if job.unvetted and job.index is None:
                self._vet(job)

    def reload(self) -> None:
        self._runner.reload()
        self._configure()

    def close(self) -> None:
        self._timers.follow(())
        self._runner.close()

    def wants(self, event: str) -> bool:
        return self._runner.wants(event) or (bool(self._set_aside) and event in _GUARDED)

    async def run(self, call: Call, only: str | None = None) -> HookVerdict:
        """The caller applies the changes to its job or reservation; those to nodes are made here."""
        if self._set_aside and call.event in _GUARDED:
            return HookVerdict(
                rejection="request rejected as a hook is set aside. Please inform Admin", failed=True
            )
        verdict = await self._runner.run(call, only)
        for node, changes in verdict.node_changes.items():
            self._attempt(f"node {node}", effects.change_node, node, changes)
        if call.job and call.event in MODIFY_EVENTS and verdict.changes and verdict.rejection is None:
            effects.require_same_size(self._state, call.job, verdict.changes)
        return verdict

    def notify(self, call: Call) -> None:
        """For events that gate nothing. Their hooks run in order, once what they tell of is stored."""
        if not self.wants(call.event):
            return
        if len(self._notices) >= MAX_WAITING_NOTICES:
            log.error(
                "skipped the %s hooks, which are too far behind", call.event, extra={"job": call.job_id}
            )
            return
        self._line_up(call)

    def _vet(self, job: Job) -> None:
        """An unvetted job is never left without a notice, for it would never be routed."""
        call = Call("postqueuejob", job.owner, job.owner_host, job)
        if job.unvetted and not self._notices.is_to_come(call.event, job.id):
            self._line_up(call)
        else:
            self.notify(call)

    def _line_up(self, call: Call) -> None:
        self._notices.add(call)
        if len(self._notices) == 1:
            self._site.spawn(self._tell())

    async def until_vetted(self, job: Job) -> None:
        """No job starts before its postqueuejob hooks, or its array's, have run."""
        await self._notices.until_told("postqueuejob", job.script_id)

    async def before_acknowledging(self, job: Job) -> None:
        """As in PBS, whoever has a new job's id sees what the postqueuejob hooks have made of the job."""
        if job.unvetted:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.until_vetted(job), _SUBMISSION_PATIENCE)

    async def manage(
        self, caller: Caller, verb: int, kind: int, name: str, changes: Sequence[Change]
    ) -> None:
        manage.require_root(self._state, caller)
        if kind != protocol.OBJECT_HOOK:
            if verb == protocol.VERB_CREATE:
                raise PbsError(errors.INVALID_REQUEST)
            raise manage.refusal(f"{name} does not exist!", "pbspy has no built-in hooks")
        if (hook := self._state.hooks.get(name)) and "management" in hook.events:
            # It must hear of the earlier directives as it is now.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._notices.until_told("management"), _MANAGEMENT_PATIENCE)
        apply = self._site.apply
        folder = self._folder / "tmp"
        changes = changes[::-1]  # qmgr sends them in the reverse of the order typed
        if name == CGROUPS_HOOK and verb in (protocol.VERB_SET, protocol.VERB_IMPORT):
            apply(manage.provide_cgroups_hook)
        match verb:
            case protocol.VERB_CREATE:
                await self.ready()
                apply(manage.create_hook, name, changes, [plugin.name for plugin in self._runner.plugins])
            case protocol.VERB_DELETE:
                apply(manage.delete_hook, name)
                self._runner.tallies.pop(name, None)
                self._runner.problems.pop(name, None)
            case protocol.VERB_SET:
                apply(manage.set_hook, name, changes)
            case protocol.VERB_UNSET:
                apply(manage.set_hook, name, [(*change[:3], UNSET) for change in changes])
            case protocol.VERB_IMPORT:
                source = files.transfer(folder, changes, "input-file")
                manage.find_hook(self._state, name)
                content = await asyncio.to_thread(files.read_content, name, source)
                apply(manage.store_content, name, content, is_script=source.is_script)
            case protocol.VERB_EXPORT:
                target = files.transfer(folder, changes, "output-file")
                await asyncio.to_thread(files.write_content, manage.find_hook(self._state, name), target)
            case _:
                raise PbsError(errors.INVALID_REQUEST)

    def managed(
        self,
        caller: Caller,
        verb: int,
        kind: int,
        name: str,
        changes: Sequence[Change],
        error: PbsError | None,
    ) -> None:
        request = ManagerRequest(
            verb, kind, name, int(time.time()), *((error.code, error.text) if error else (0, ""))
        )
        if verb == protocol.VERB_UNSET:  # clients leave the operation to the verb
            changes = [(*change[:3], UNSET) for change in changes]
        self.notify(Call("management", caller.user, caller.host, requested=changes, request=request))

    def status(
        self, caller: Caller, name: str, wanted: Sequence[Change], extension: str | None
    ) -> list[tuple[str, list[Change]]]:
        manage.require_root(self._state, caller)
        hooks = {} if extension == "pbshook" else self._state.hooks
        if name and name not in hooks:
            raise manage.refusal("hook not found")
        chosen = [hooks[name]] if name else sorted(hooks.values(), key=lambda hook: hook.position)
        return [(hook.name, manage.show_hook(hook, wanted)) for hook in chosen]

    def for_moms(self) -> tuple[Hook, ...]:
        hooks = (*self._runner.plugins, *(hook for hook in self._scripts() if hook.script))
        sent = [h for h in hooks if h.enabled and any(event in MOM_EVENTS for event in h.events)]
        if (cgroups := self._state.hooks.get(CGROUPS_HOOK)) and cgroups.enabled:
            sent.append(Hook(name=CGROUPS_HOOK, config=cgroups.config))
        return tuple(sent)

    def _scripts(self) -> list[Hook]:
        return [hook for hook in self._state.hooks.values() if hook.name != CGROUPS_HOOK]

    def note_execjob_hooks(self) -> None:
        """The rules lead a run differently where there are some."""
        hooks, state = self.for_moms(), self._state
        has_some = any(event.startswith("execjob") for hook in hooks for event in hook.events)
        # The previous release may yet take over, and would not deliver a run that keeps its nodes.
        has_end_scripts = not self._site.committer.keeps_earlier_format and any(
            hook.kind == "script" and "execjob_end" in hook.events for hook in hooks
        )
        if (has_some, has_end_scripts) != (state.has_execjob_hooks, state.has_end_scripts):
            self._site.apply(effects.note_execjob_hooks, has_some, has_end_scripts)

    def on_mom(self, mom: str, message: Read | Effects, channel: Channel) -> None:
        if isinstance(message, Read):
            self._site.spawn(self._answer_mom(mom, message, channel))
            return
        for resource in message.resources:
            self._attempt(f"the resources, from {mom}", effects.define_resource, resource)
        for job in message.jobs:
            self._attempt(f"job {job.run.job_id}", effects.affect_run, mom, job, from_raw(job.changes))
        for node, changes in message.nodes.items():
            self._attempt(f"node {node}", effects.change_node, node, from_raw(changes), mom)
        if message.failed or message.recovered:
            self._attempt(f"the nodes of {mom}", effects.take_fail_actions, mom, message)
        if message.problems is not None:
            self._node_problems[mom] = message.problems
        known = {hook.name for hook in self.for_moms()} if message.tallies else set()
        for name in message.tallies.keys() & known:
            for event, tally in message.tallies[name].items():
                self._runner.count(name, event, tally)

    @property
    def problems(self) -> list[str]:
        return [
            f"hook {name} {'fails at each event' if name in self._state.hooks else 'is not in use'}: "
            + text.splitlines()[-1]
            for name, text in self._problems().items()
        ]

    def report(self, caller: Caller) -> HooksAnswer:
        """For `pbspy hook list`. The counts are since the server started, summed over the nodes."""
        manage.require_root(self._state, caller)
        hooks = in_order([*self._runner.plugins, *self._state.hooks.values()])
        rows = [row_of(hook, self._runner.tallies.get(hook.name, {})) for hook in hooks]
        return HooksAnswer(hooks=rows, problems=self._problems())

    def _problems(self) -> dict[str, str]:
        sent = {hook.name for hook in self.for_moms()}
        on_nodes = {
            f"{name} on {mom}": text
            for mom, problems in self._node_problems.items()
            for name, text in problems.items()
            if name in sent
        }
        return self._runner.problems | on_nodes

    def _note_set_aside(self) -> None:
        self._set_aside = [aside.key for aside in self._state.quarantined.values() if aside.kind == "hook"]

    def _configure(self) -> None:
        # A script for the nodes alone needs no process here.
        own = [hook for hook in self._scripts() if not set(hook.events) <= set(MOM_EVENTS)]
        self._runner.configure(own, self._state.resources.values())
        if self.wants("modifyvnode") and not self._node_states:
            self._node_states = NodeStates(self._state)
        self._site.spawn(self._once_loaded())

    async def _once_loaded(self) -> None:
        self._note_postqueue_hooks()  # scripts are known at once, and plugins only when they have loaded
        await self.ready()
        self._note_postqueue_hooks()
        self._timers.follow(self._runner.hooks_for("periodic"))
        self.note_execjob_hooks()

    def _note_postqueue_hooks(self) -> None:
        has_some = bool(self._runner.hooks_for("postqueuejob"))
        if has_some != self._state.has_postqueue_hooks:
            self._site.apply(effects.note_postqueue_hooks, has_some)

    async def _periodic(self, name: str) -> None:
        await self.run(self._call("periodic"), name)

    def _call(self, event: str, **fields: Any) -> Call:
        return Call(event, "PBS_Server", self._state.server.name, **fields)

    def _changed(self, txn: Txn) -> None:
        for kind, key in txn.urgent:
            if kind == "quarantine" and key.startswith("hook "):
                self._note_set_aside()
            elif kind == "node":
                old = txn.before[kind, key]
                new = self._state.nodes.get(key)
                if old and new and old.down and not new.down:
                    self._provisioning.returns[key] += 1
        if not self.wants("modifyvnode"):
            self._node_states = None
        if self._node_states:
            with self._site.faults.survived("finding the nodes for modifyvnode"):
                for call in self._node_states.changes(txn):
                    self.notify(call)
        if any(kind in ("hook", "resource") for kind, _ in txn.urgent):
            self._configure()
        if self._state.has_postqueue_hooks or self.wants("postqueuejob"):
            for job in _arrivals(txn):
                self._vet(job)
        for what, job in txn.events:
            if what in ("ended", "requeued"):
                self._provisioning.abandon(job)
            if what == "started":
                self._provisioning.consider(job)
            elif self.wants("jobobit") and (what == "requeued" or (what == "ended" and _has_run(job))):
                last_run = txn.last_runs.get(job.id) if what == "requeued" else None
                self.notify(self._call("jobobit", job=job, last_run=last_run))

    async def _tell(self) -> None:
        while self._notices:
            call = self._notices.first
            with self._site.faults.survived(f"the {call.event} event"):
                await self._site.durable()
                verdict = await self.run(call)
                if verdict.changes and call.job and verdict.rejection is None:
                    self._attempt(f"job {call.job.id}", effects.change_job, call.job.id, verdict.changes)
            if call.event == "postqueuejob" and self._notices.is_last_of_its_job():
                self._attempt(f"job {call.job_id}", route.vetted, call.job_id)
            self._notices.drop_first()

    def _attempt(self, subject: str, rule: Callable[..., None], *arguments: object) -> None:
        try:
            self._site.apply(rule, *arguments)
        except PbsError as error:
            log.error(
                "refused a hook's change to %s: %s",
                subject,
                "; ".join(filter(None, [error.text, error.hint])),
            )
        except Exception as error:
            self._site.faults.about_task("making a hook's change", error)

    async def _read(self, question: Read, mom: str = "") -> Found:
        try:
            found = self._reads.answer(question, mom)
        except Exception as error:
            self._site.faults.about_task("answering a hook", error)
            found = Found(problem="the server has had an internal error", ticket=question.ticket)
        await self._site.durable()
        return found

    async def _answer_mom(self, mom: str, question: Read, channel: Channel) -> None:
        channel.send(await self._read(question, mom))


def _has_run(job: Job) -> bool:
    return job.array.started is not None if job.array else job.run is not None


def _arrivals(txn: Txn) -> Iterator[Job]:
    """Each job as it comes into a queue: by submission, routing or a move."""
    queues: dict[str, str] = {}
    for what, job in txn.events:
        if what == "queued":
            queues[job.id] = job.queue
            yield job
        elif what == "changed" and job.index is None:
            before = txn.before.get(("job", job.id))
            if queues.get(job.id, before.queue if before else job.queue) != job.queue:
                queues[job.id] = job.queue
                yield job


def _workers(conf: dict[str, str]) -> int | None:
    if (text := conf.get("PBSPY_HOOK_WORKERS")) is None:
        return None
    if not (text.isascii() and text.isdigit() and 1 <= int(text) <= MAX_WORKERS):
        raise PbsError(
            errors.BAD_VALUE, f"PBSPY_HOOK_WORKERS in pbs.conf must be a number from 1 to {MAX_WORKERS}"
        )
    return int(text)
