"""Dispatch an event to the hooks through pluggy, each inside a guard that keeps its faults to itself."""

import io
import logging
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, TextIO

import pluggy

from pbspy.hooks import specs
from pbspy.hooks.api import hookimpl
from pbspy.hooks.changes.draft import MAX_LINE, Rejected, VerdictDraft
from pbspy.hooks.compat.script import load_script
from pbspy.hooks.events import Event
from pbspy.hooks.loading import Functions, NotLoaded, describe_failure, load_plugin
from pbspy.hooks.messages.calls import HookVerdict
from pbspy.hooks.messages.outcome import after_failure, consequence, in_order, summary
from pbspy.hooks.messages.protocol import HookContext, HookStep, Loaded, Log, RunRequest
from pbspy.model.hook import Found, Hook, Read, Tally
from pbspy.model.hook_events import EVENTS, MOM_EVENTS
from pbspy.model.record import replace
from pbspy.model.resources import BUILT_IN

_EVENT_CLASSES: dict[str, type[Event]] = {
    name: getattr(specs, name).__annotations__["event"] for name in EVENTS
}


class Pipeline:
    def __init__(self, context: HookContext, previous: "Pipeline | None" = None) -> None:
        """A plugin that the `previous` one had is not imported again."""
        self._earlier: dict[str, tuple[Hook, Functions]] = previous._sound if previous else {}
        self._context = context
        self._catalog = {**BUILT_IN, **{resource.name: resource for resource in context.resources}}
        self._loaded: dict[str, tuple[Hook, Functions]] = {}
        self._sound: dict[
            str, tuple[Hook, Functions]
        ] = {}  # of those, the ones that loaded without a problem
        self._manager = pluggy.PluginManager(specs.PROJECT)
        self._manager.add_hookspecs(specs)
        self._names: tuple[str, ...] = ()
        self._tell: Callable[[Log | HookStep], None] = lambda _: None
        self._output = _Output()

    def load(self, hook: Hook) -> Loaded:
        if hook.name in self._loaded:
            return Loaded(problem=f"a plugin and a script are both named {hook.name}; rename one")
        try:
            hook, functions = self._functions_of(hook)
        except (Exception, SystemExit) as error:
            problem = describe_failure(error)
            if hook.kind != "script":
                return Loaded(problem=problem)
            # It compiled when it was imported, and the site relies on it: it must not let everything through.
            self._loaded[hook.name] = hook, dict.fromkeys(hook.events, partial(_fail, problem))
            return Loaded(hook, problem)
        if not functions:
            return Loaded()
        self._loaded[hook.name] = self._sound[hook.name] = hook, functions
        return Loaded(hook)

    def _functions_of(self, hook: Hook) -> tuple[Hook, Functions]:
        if (earlier := self._earlier.get(hook.name)) and earlier[0] == hook:
            return earlier
        return load_script(hook, self._context) if hook.kind == "script" else load_plugin(hook)

    def register(self) -> None:
        """After the last `load`. pluggy calls the last registered first."""
        for hook in reversed(in_order(hook for hook, _ in self._loaded.values())):
            guards = {name: self._guarded(hook, call) for name, call in self._loaded[hook.name][1].items()}
            self._manager.register(SimpleNamespace(**guards), hook.name)

    def run(
        self, run: RunRequest, ask: Callable[[Read], Found], tell: Callable[[Log | HookStep], None]
    ) -> HookVerdict:
        self._names = run.names
        self._tell = tell
        draft = VerdictDraft(run.call, run.so_far, self._context, self._catalog, ask, tell)
        getattr(self._manager.hook, run.call.event)(event=_EVENT_CLASSES[run.call.event](draft))
        return draft.verdict

    def _guarded(self, hook: Hook, function: Callable[..., object]) -> Callable[[Event], bool | None]:
        def guard(event: Event) -> bool | None:
            if hook.name not in self._names:
                return None
            step = _attempt(hook, function, event, self._output)
            self._tell(step)
            return True if step.verdict.rejection is not None else None

        return hookimpl(guard)


def _fail(problem: str, event: Event) -> None:
    raise NotLoaded(problem)


def _attempt(hook: Hook, function: Callable[..., object], event: Event, output: "_Output") -> HookStep:
    draft = event._draft
    draft.begin(hook)
    before = draft.verdict
    began = time.monotonic()
    failure = ""
    try:
        _call(function, event, output.to(draft))
    except Rejected as rejected:
        message = _fit_to_show(str(rejected), event.name) or draft.bare_rejection
        draft.verdict = replace(draft.verdict, rejection=message, rejected_by=hook.name)
    except BaseException as error:
        failure = describe_failure(error)
    seconds = time.monotonic() - began
    has_rejected = not failure and draft.verdict.rejection is not None
    if failure:
        draft.verdict = after_failure(hook, event.name, before)
        draft.report(f"encountered an exception{consequence(draft.verdict)}:\n{failure}", logging.ERROR)
    elif hook.debug or (hook.log_only and draft.verdict != before):
        outcome = "; ".join(summary(draft.verdict, before)) or "accepted"
        draft.report(f"{'(log only) ' if hook.log_only else ''}{outcome}"[:MAX_LINE], logging.INFO)
    if hook.log_only:
        draft.verdict = before
    elif has_rejected:
        draft.report_rejection()
    tally = Tally(
        calls=1,
        rejections=1 if has_rejected else 0,
        failures=1 if failure else 0,
        seconds=seconds,
        longest=seconds,
        last_failure=failure.rpartition("\n")[2][:400],
    )
    return HookStep(draft.verdict, tally)


def _fit_to_show(message: str, event: str) -> str:
    """A command may print several lines; at the other events the message becomes a comment."""
    message = message[:MAX_LINE].replace("\0", "").encode(errors="backslashreplace").decode()
    if event in (*MOM_EVENTS, "runjob", "provision"):
        return "".join(filter(str.isprintable, " ".join(message.split())))
    return message


def _call(function: Callable[..., object], event: Event, output: TextIO) -> None:
    pid = os.getpid()
    streams = (sys.stdout, sys.stderr)
    sys.stdout = sys.stderr = output
    try:
        function(event)
    finally:
        if os.getpid() != pid:
            # The hook has forked, and its child must not answer for it.
            os._exit(0)
        sys.stdout, sys.stderr = streams
        if _is_attached(output):
            output.flush()


def _is_attached(stream: TextIO) -> bool:
    """A script may have detached it, to wrap it in its own way."""
    try:
        return stream.buffer is not None
    except ValueError:  # as Python 3.15 says it
        return False


class _Output(io.BufferedIOBase):
    """What a hook prints goes to the log. One stream serves all events: a library may keep hold of it."""

    name = "<log>"
    closed = False

    def __init__(self) -> None:
        self._draft: VerdictDraft | None = None
        self._text: TextIO | None = None

    def to(self, draft: VerdictDraft) -> TextIO:
        self._draft = draft
        if not (self._text and _is_attached(self._text)):
            self._text = io.TextIOWrapper(self, "utf-8", "backslashreplace", line_buffering=True)
        return self._text

    def close(self) -> None:
        """The next hook needs it too."""

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def write(self, data: Any) -> int:
        if self._draft:
            self._draft.log(bytes(data).decode(errors="replace").removesuffix("\n"))
        return len(data)
