"""A MOM's hooks: it says when an event happens, and this runs them and tells the server what they did."""

import asyncio
import logging
import subprocess
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from pbspy.hooks.daemon.runner import HookRunner
from pbspy.hooks.daemon.timer import Timers
from pbspy.hooks.messages.calls import Call, Change, HookVerdict, Launch, raw
from pbspy.ifl.errors import PbsError
from pbspy.link.replies import AwaitedReplies
from pbspy.model.attributes import Role
from pbspy.model.hook import Effects, Found, Hook, JobEffect, Read
from pbspy.model.hook_events import FAIL_ACTIONS
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.record import Message, Record, replace
from pbspy.model.resources import BUILT_IN, Resource
from pbspy.model.run import Exit, RunId, Usage
from pbspy.model.values import Resources, amount

_READ_SECONDS = 10
_TALLY_SECONDS = 1
_MAX_UNSENT = 1000
_ON_REJECTION = {
    "execjob_begin": Exit.RETRY,
    "execjob_prologue": Exit.RETRY,
    "execjob_launch": Exit.FAILED_TO_START,
}
_FATES = {"rerun": Exit.HOOK_RERUN, "delete": Exit.HOOK_DELETE}
_COUNTERS = ("cput", "mem", "vmem", "cpupercent")

log = logging.getLogger(__name__)


class NodeHookOutcome(Record, frozen=True):
    job: Job  # with the hooks' changes
    rejection: str | None = None
    # At begin, prologue and launch: the run must not start, and ends with this status.
    exit: Exit | None = None
    launch: Launch | None = None  # the one given, with the hooks' changes
    hook_status: Exit | None = None  # what PBS records in place of `exit`


class _Saved(Record, frozen=True):
    """Kept on disk, so that a job that ends while the server is away still has its hooks run."""

    format: int
    hooks: tuple[Hook, ...] = ()
    resources: tuple[Resource, ...] = ()


class NodeHooks:
    """`send` returns False while there is no server. `jobs` gives those running here, with their usage."""

    def __init__(
        self,
        name: str,
        folder: Path,
        conf: Mapping[str, str],
        *,
        send: Callable[[Message], bool],
        jobs: Callable[[], Iterable[Job]],
        add_usage: Callable[[RunId, Usage], None],
    ) -> None:
        self._name = name
        self._file = folder / "hooks.msgpack"
        self._send = send
        self._jobs = jobs
        self._add_usage = add_usage
        self._runner = HookRunner(None, config_folder=folder, node=name, conf=conf, source=self._ask)
        self._timers = Timers(self._periodic, on_mom=True)
        self._saved = _Saved(1)
        self._unsent: deque[Effects] = deque(maxlen=_MAX_UNSENT)
        self._reads = AwaitedReplies[Found](first_number=1)
        self._startup: asyncio.Task[None] | None = None
        self._rebooting: asyncio.Task[None] | None = None
        self._tally_timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        """Inside the loop, before any run is resumed."""
        with suppress(OSError, msgspec.DecodeError):
            self._use(msgspec.msgpack.decode(self._file.read_bytes(), type=_Saved))

    def configure(self, hooks: tuple[Hook, ...], resources: tuple[Resource, ...]) -> None:
        """At each `Configure`."""
        if (saved := _Saved(1, hooks, resources if hooks else ())) != self._saved:
            self._use(saved)
            self._save()
        self._flush()
        if self._startup is None:
            self._startup = asyncio.ensure_future(self._on_host("exechost_startup"))

    @property
    def installed(self) -> tuple[Hook, ...]:
        return self._saved.hooks

    def start_over(self) -> None:
        """On SIGHUP: load the hooks afresh and, as PBS does, run `exechost_startup` again."""
        self._runner.reload()
        self._startup = asyncio.ensure_future(self._on_host("exechost_startup"))

    async def examine(self) -> None:
        """Have the hooks that look at the host say what they think of it now."""
        if self._startup:
            await asyncio.shield(self._startup)
        await self._on_host("exechost_periodic")

    def answer(self, found: Found) -> None:
        self._reads.settle(found.ticket, found)

    def wants(self, event: str) -> bool:
        return any(event in hook.events for hook in self._saved.hooks)

    def has_script_for(self, event: str) -> bool:
        return any(h.kind == "script" and not h.log_only and event in h.events for h in self._saved.hooks)

    async def run(
        self,
        event: str,
        job: Job,
        *,
        usage: Usage | None = None,
        exit_status: int | None = None,
        launch: Launch | None = None,
        pid: int = 0,
        stdout_file: str = "",
        stderr_file: str = "",
        for_task: bool = False,
    ) -> NodeHookOutcome:
        """Never raises, and costs nothing if the event has no hook."""
        if not self.wants(event):
            return NodeHookOutcome(job, launch=launch)
        if self._startup:
            await asyncio.shield(self._startup)
        seen = replace(job, exit_status=exit_status, state=job.state if exit_status is None else "E")
        if usage and job.run:
            seen = replace(seen, run=replace(job.run, usage=job.run.usage | {self._name: usage}))
        call = Call(
            event,
            "pbs_mom",
            self._name,
            seen,
            launch=launch,
            pid=pid,
            stdout_file=stdout_file,
            stderr_file=stderr_file,
        )
        gates_run = event in _ON_REJECTION and not for_task
        verdict = await self._run(call, gates_run=gates_run)
        status = None
        if gates_run:
            status = _FATES.get(verdict.fates.get(job.id, ""))
            if status is None and verdict.rejection is not None:
                status = _ON_REJECTION[event]
        return NodeHookOutcome(
            self._changed(job, verdict.changes),
            verdict.rejection,
            status,
            verdict.launch or launch,
            None if status is None else _refusal_status(event, status, verdict, is_first=self._leads(job)),
        )

    def keep_suspended(self, run: RunId, by: str) -> None:
        self._unsent.append(Effects((JobEffect(run, stays_suspended_by=by),)))
        self._flush()

    def close(self) -> None:
        self._timers.follow(())
        self._runner.close()

    def _leads(self, job: Job) -> bool:
        return job.run is not None and job.run.first_mom == self._name

    def _use(self, saved: _Saved) -> None:
        self._saved = saved
        self._runner.configure(saved.hooks, saved.resources)
        self._timers.follow(hook for hook in saved.hooks if "exechost_periodic" in hook.events)

    def _save(self) -> None:
        try:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            fresh = self._file.with_suffix(".new")
            fresh.touch(0o600)
            fresh.write_bytes(msgspec.msgpack.encode(self._saved))
            fresh.replace(self._file)
        except OSError as error:
            log.error("cannot save the hooks: %s", error)

    async def _periodic(self, name: str) -> None:
        await self._on_host("exechost_periodic", name)

    async def _on_host(self, event: str, only: str | None = None) -> None:
        if self.wants(event):
            await self._run(Call(event, "pbs_mom", self._name, jobs=tuple(self._jobs())), only)

    async def _run(self, call: Call, only: str | None = None, *, gates_run: bool = False) -> HookVerdict:
        verdict = await self._runner.run(call, only)
        # A run that has not started tells its fate by its status.
        fates = {} if gates_run else verdict.fates
        effects = []
        jobs = (call.job,) if call.job else call.jobs
        for job in jobs:
            if usage := verdict.usage.get(job.id):
                self._add_usage(job.run_id, _as_usage(usage))
            changes = verdict.changes if call.job else verdict.job_changes.get(job.id, ())
            # What a sister sets holds only there.
            shared = raw(changes) if self._leads(job) else ()
            status = None
            if call.event == "execjob_epilogue":
                status = _epilogue_status(job, verdict, is_first=self._leads(job))
            if shared or job.id in fates or status is not None:
                effects.append(JobEffect(job.run_id, shared, fates.get(job.id) or "", status))
        nodes = {name: raw(changes) for name, changes in verdict.node_changes.items()}
        failed, recovered = _fail_actions(self._runner.hooks_for(call.event), call.event, verdict)
        report = Effects(tuple(effects), nodes, failed, recovered, resources=verdict.new_resources)
        if report != Effects():
            self._unsent.append(report)
            self._flush()
        if verdict.reboot and not self._rebooting:
            self._rebooting = asyncio.ensure_future(self._reboot(verdict.reboot))
        if self._tally_timer is None:
            self._tally_timer = asyncio.get_running_loop().call_later(_TALLY_SECONDS, self._send_tallies)
        return verdict

    async def _reboot(self, command: str) -> None:
        try:
            # The server answers only when it has stored what the hook asked for, such as going offline.
            await self._ask(Read("server"))
            log.warning("a hook asked for this host to be rebooted: %s", command)
            null = subprocess.DEVNULL
            process = subprocess.Popen(
                command, shell=True, stdin=null, stdout=null, stderr=null, start_new_session=True
            )
            while process.poll() is None:
                await asyncio.sleep(0.2)
            if process.returncode:
                log.error("the reboot command ended with status %d", process.returncode)
        except OSError as error:
            log.error("cannot run the reboot command: %s", error)
        finally:
            self._rebooting = None

    def _changed(self, job: Job, changes: tuple[Change, ...]) -> Job:
        if changes:
            catalog = {**BUILT_IN, **{resource.name: resource for resource in self._saved.resources}}
            # The hook's process has checked them; only a resource deleted since can fail here.
            with suppress(PbsError):
                return JOB_ATTRIBUTES.apply(job, changes, Role.MANAGER, catalog)
        return job

    def _flush(self) -> None:
        while self._unsent and self._send(self._unsent[0]):
            self._unsent.popleft()

    def _send_tallies(self) -> None:
        self._tally_timer = None
        if self._send(Effects(tallies=self._runner.tallies, problems=self._runner.problems)):
            self._runner.tallies = {}

    async def _ask(self, question: Read) -> Found:
        with self._reads.expect() as (number, reply):
            if self._send(replace(question, ticket=number)):
                with suppress(TimeoutError):
                    return await asyncio.wait_for(reply, _READ_SECONDS)
        return Found(problem="the server does not answer")


def _refusal_status(event: str, status: Exit, verdict: HookVerdict, *, is_first: bool) -> Exit | None:
    """PBS has other statuses for a run that is refused once its first node has taken it."""
    if verdict.rejection is None or (is_first and event == "execjob_begin"):
        return None
    if status in (Exit.HOOK_DELETE, Exit.FAILED_TO_START):
        return Exit.HOOK_REFUSED_DELETE
    if status == Exit.HOOK_RERUN:
        return Exit.HOOK_REFUSED_RERUN
    if not is_first:
        return None
    return Exit.HOOK_FAILED if verdict.failed else Exit.HOOK_REFUSED_RERUN


def _epilogue_status(job: Job, verdict: HookVerdict, *, is_first: bool) -> Exit | None:
    """A hook that crashes does not fail the job, and a status that names a cause stays."""
    if job.exit_status is None or job.exit_status < 0:
        return None
    if fate := verdict.fates.get(job.id):
        return _FATES[fate]
    return Exit.HOOK_DELETE if is_first and verdict.rejection is not None and not verdict.failed else None


def _fail_actions(hooks: list[Hook], event: str, verdict: HookVerdict) -> tuple[str, tuple[str, ...]]:
    """The hook whose failure takes the vnodes offline, and those whose success brings them back."""

    def with_action(action: str) -> tuple[str, ...]:
        return tuple(h.name for h in hooks if action in h.fail_action and event in FAIL_ACTIONS[action])

    if verdict.failed:
        goes_offline = verdict.rejected_by in with_action("offline_vnodes")
        return (verdict.rejected_by if goes_offline else ""), ()
    return "", with_action("clear_vnodes_upon_recovery")


def _as_usage(used: Resources) -> Usage:
    """A hook's figure for a counter also counts towards the limits, and for a server of release 0.1.0."""
    overrides = {name: value for name, value in used.items() if name in _COUNTERS}
    counters = {name: int(amount(value)) for name, value in overrides.items()}
    extra = {name: value for name, value in used.items() if name not in _COUNTERS}
    return Usage(**counters, extra=extra, overrides=overrides)
