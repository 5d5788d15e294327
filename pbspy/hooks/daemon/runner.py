"""Runs a daemon's hooks in other processes, so that nothing they do can stall or harm it."""

import asyncio
import logging
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from pbspy.hooks.daemon.concurrency import ConcurrencyLimit
from pbspy.hooks.daemon.host_process import HostProcess
from pbspy.hooks.daemon.worker_handle import Source, WorkerHandle, WorkerLost
from pbspy.hooks.discovery import find_plugins
from pbspy.hooks.messages.calls import Call, HookVerdict
from pbspy.hooks.messages.outcome import after_failure, consequence, in_order
from pbspy.hooks.messages.protocol import HookContext, HookStep, RunRequest
from pbspy.model.hook import Found, Hook, Read, Tally
from pbspy.model.hook_events import AS_USER_EVENTS, MOM_EVENTS
from pbspy.model.record import replace
from pbspy.model.resources import Resource

# These may take long or run as a job's owner, so each call has a process of its own.
_ALONE = frozenset((*MOM_EVENTS, "periodic", "provision"))
_RETRY_SECONDS = 10

log = logging.getLogger(__name__)


async def _no_server(_: Read) -> Found:
    return Found(problem="there is no server to ask")


class HookRunner:
    """Hooks come from `plugin_folder` and the entry points, if there is a folder, and from `configure`."""

    def __init__(
        self,
        plugin_folder: Path | None,
        *,
        config_folder: Path | None = None,
        node: str = "",
        conf: Mapping[str, str] | None = None,
        source: Source = _no_server,
        workers: int | None = None,
    ) -> None:
        self.plugins: list[Hook] = []  # those found that are site hooks
        self.hooks: list[Hook] = []  # all that have loaded, in order
        self.problems: dict[str, str] = {}  # why a hook did not load, by name
        self.tallies: dict[str, dict[str, Tally]] = {}  # by hook, then event
        self._plugin_folder = plugin_folder
        self._context = HookContext(str(config_folder or ""), node, dict(conf or {}))
        self._given: list[Hook] = []
        self._by_event: dict[str, list[Hook]] = {}
        self._host = HostProcess(source)
        self._concurrency = ConcurrencyLimit(workers)
        self._warm: list[WorkerHandle] = []
        self._spare: WorkerHandle | None = (
            None  # forked ahead, for the next event that needs a process of its own
        )
        self._generation = 0
        self._loading: asyncio.Task[None] | None = None
        self._must_load = self._must_search = self._unknown = self._closed = False

    async def start(self) -> None:
        """Returns at once; until the plugins are known, every event is wanted and `run` waits."""
        self.reload()

    def reload(self) -> None:
        """Read the plugins again, in a new host, so that the libraries that they import are read too."""
        if self._closed:
            return
        self._must_search = True
        self._unknown = self._plugin_folder is not None
        self._load_soon()

    def configure(self, hooks: Iterable[Hook], resources: Iterable[Resource] = ()) -> None:
        """Set the hooks that do not come from the folder, and the site's own resources."""
        given = [h for h in hooks if h.enabled and (h.kind != "script" or (h.events and h.script))]
        context = replace(self._context, resources=tuple(resources))
        if (given, context) != (self._given, self._context):
            for name in {hook.name for hook in self._given} - {hook.name for hook in given}:
                if path := context.config_file(name):
                    with suppress(OSError):
                        os.unlink(path)
            self._given = given
            self._context = context
            self._index([*self.plugins, *given])
            self._load_soon()

    def wants(self, event: str) -> bool:
        return event in self._by_event or self._unknown

    def hooks_for(self, event: str) -> list[Hook]:
        return self._by_event.get(event, [])

    async def ready(self) -> None:
        while self._loading:
            await asyncio.shield(self._loading)

    async def run(self, call: Call, only: str | None = None) -> HookVerdict:
        """Run the event's hooks, or the one named. A hook's failure is a rejection, never an exception."""
        if self._unknown:
            await self.ready()
        if call.event not in self._by_event:
            return HookVerdict()
        if call.event in _ALONE:
            verdict = await self._run(call, only)
            await self._fork_spare()
            return verdict
        async with self._concurrency:
            return await self._run(call, only)

    def count(self, hook: str, event: str, tally: Tally) -> None:
        tallies = self.tallies.setdefault(hook, {})
        tallies[event] = tallies[event] + tally if event in tallies else tally

    def close(self) -> None:
        self._closed = True
        if self._loading:
            self._loading.cancel()
        self._retire()
        self._host.close()

    async def _fork_spare(self) -> None:
        if not (self._spare or self._loading):
            generation = self._generation
            with suppress(OSError):
                spare = await self._host.fork()
                if self._spare or generation != self._generation:
                    spare.close()
                else:
                    self._spare = spare

    def _load_soon(self) -> None:
        self._must_load = True
        if not self._loading and not self._closed:
            self._loading = asyncio.ensure_future(self._load())

    def _retire(self) -> None:
        self._generation += 1
        if self._spare:
            self._spare.close()
            self._spare = None
        while self._warm:
            self._warm.pop().close()

    async def _load(self) -> None:
        try:
            while self._must_load:
                self._must_load = False
                await self._load_once()
        except Exception as error:
            # The hooks are still known by their events, so each event tries again and meanwhile rejects.
            log.error("cannot start the hook host: %s", error, exc_info=not isinstance(error, OSError))
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, self.reload)
        finally:
            self._loading = None
            self._unknown = False

    async def _load_once(self) -> None:
        self._retire()
        plugins = self.plugins
        problems = dict(self.problems)
        searching = self._must_search
        self._must_search = False
        if searching:
            self._host.close()
        if searching and self._plugin_folder:
            plugins, problems = await asyncio.to_thread(find_plugins, self._plugin_folder)
        hooks = [*plugins, *self._given]
        try:
            results = await self._host.load(hooks, self._context)
        except OSError as error:
            unknown = [hook.name for hook in plugins if hook.kind == "file" and not hook.events]
            self.problems |= dict.fromkeys(unknown, f"the hook host cannot start: {error}")
            raise
        for hook, result in zip(hooks, results, strict=True):
            problems.pop(hook.name, None)
            if result.problem:
                problems[hook.name] = result.problem
        for name, problem in problems.items() - (set() if searching else self.problems.items()):
            is_script = any(hook.name == name and hook.kind == "script" for hook in self._given)
            log.error(
                "hook %s %s: %s", name, "fails at each event" if is_script else "is not in use", problem
            )
        self.plugins = [result.hook for result in results[: len(plugins)] if result.hook]
        self.problems = problems
        # If the hooks have changed again meanwhile, an event must still wait for the new ones.
        self._index([*self.plugins, *self._given] if self._must_load else [r.hook for r in results if r.hook])
        if searching and not self.hooks:
            self._host.close()

    def _index(self, hooks: list[Hook]) -> None:
        self.hooks = in_order(hooks)
        self._by_event = {}
        for hook in self.hooks:
            if not hook.enabled:
                continue
            for event in hook.events:
                self._by_event.setdefault(event, []).append(hook)

    async def _run(self, call: Call, only: str | None) -> HookVerdict:
        """A change of user, or a worker lost to a hook that may fail, makes another round."""
        verdict = HookVerdict()
        done = set[str]()
        while verdict.rejection is None:
            worker = await self._warm_worker(call.event)
            left = [h for h in self.hooks_for(call.event) if h.name not in done and only in (None, h.name)]
            if not left:
                if worker:
                    worker.close()
                break
            hooks = _as_one_user(left) if call.event in AS_USER_EVENTS else left
            verdict = await self._round(worker, call, hooks, verdict, done)
            if left[-1].name in done:
                break
        return verdict

    async def _warm_worker(self, event: str) -> WorkerHandle | None:
        """If there is none, the host is ready to fork one."""
        if self._loading:
            await self.ready()
        if event in _ALONE and (spare := self._spare):
            self._spare = None
            if spare.alive:
                return spare
            spare.close()
        while self._warm and event not in _ALONE:
            if (worker := self._warm.pop()).idle:
                return worker
            worker.close()
        if event in self._by_event and not self._host.alive:
            self._load_soon()
            await self.ready()
        return None

    async def _round(
        self, worker: WorkerHandle | None, call: Call, hooks: list[Hook], so_far: HookVerdict, done: set[str]
    ) -> HookVerdict:
        run = RunRequest(call, tuple(hook.name for hook in hooks), so_far, _as_user(hooks[0], call))
        hook = hooks[0]
        began = time.monotonic()
        generation = self._generation
        spoilt = False  # a hook that has raised may have left its process in any state
        try:
            if worker is None:
                worker = await self._host.fork()
            for hook in hooks:
                began = time.monotonic()
                step = await worker.receive(HookStep, hook.alarm, run if hook is hooks[0] else None)
                done.add(hook.name)
                self.count(hook.name, call.event, step.tally)
                if step.worn_out or step.tally.failures > 0:
                    spoilt = True
                so_far = step.verdict
                if so_far.rejection is not None:
                    break
        except (WorkerLost, OSError) as error:
            lost = error if isinstance(error, WorkerLost) else WorkerLost(f"could not start: {error}", False)
            seconds = time.monotonic() - began
            done.add(hook.name)
            cause = " ".join(str(lost).split())[:400]
            tally = Tally(calls=1, failures=1, seconds=seconds, longest=seconds, last_failure=cause)
            self.count(hook.name, call.event, tally)
            verdict = after_failure(hook, call.event, so_far, lost.late)
            what = "alarm call" if lost.late else "error"
            heading = f"{what} while running {call.event} hook '{hook.name}'{consequence(verdict)}"
            log.error("%s: it %s", heading, lost, extra={"job": call.job_id})
            return verdict
        if call.event in _ALONE or generation != self._generation or spoilt:
            worker.close()
        else:
            self._warm.append(worker)
        return so_far


def _as_one_user(hooks: list[Hook]) -> list[Hook]:
    return list(takewhile(lambda hook: hook.user == hooks[0].user, hooks))


def _as_user(hook: Hook, call: Call) -> bool:
    return hook.user == "pbsuser" and call.event in AS_USER_EVENTS
