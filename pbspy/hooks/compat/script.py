"""A script imported with qmgr, as one more plugin."""

import codecs
import dis
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import CodeType

from pbspy import linux
from pbspy.hooks.changes.draft import Rejected, VerdictDraft
from pbspy.hooks.compat import debug_files
from pbspy.hooks.compat.event import _event
from pbspy.hooks.compat.module import PbsModule
from pbspy.hooks.events import Event, ProvisionEvent
from pbspy.hooks.loading import Functions, compile_hook
from pbspy.hooks.messages.protocol import HookContext
from pbspy.model.hook import Hook
from pbspy.model.record import replace

_CONFIG_VARIABLE = "PBS_HOOK_CONFIG_FILE"


def load_script(hook: Hook, context: HookContext) -> tuple[Hook, Functions]:
    code = compile_hook(hook)
    pbs = PbsModule.installed()
    _import_ahead(code)
    # A script's `json.load` would choke on the mark that some editors put first.
    hook = replace(hook, config=hook.config.removeprefix(codecs.BOM_UTF8))
    stored = None
    # A full disk must not turn the hook off: each event can be given a copy in memory.
    with suppress(OSError):
        stored = _store_config(hook, context.config_file(hook.name))

    def run(event: Event) -> None:
        if not hook.config:
            _execute(code, pbs, event, None)
            return
        with _config_file(hook, stored) as path:
            _execute(code, pbs, event, path)

    return hook, dict.fromkeys(hook.events, run)


def _execute(code: CodeType, pbs: PbsModule, event: Event, config_file: str | None) -> None:
    classic = pbs._begin(event._draft, config_file)
    with _surroundings(classic):
        run_code(code, pbs, classic)
    if classic._rejection is not None:
        raise Rejected(classic._rejection)
    # To PBS, accept(1) means that the node was provisioned without a reboot.
    if isinstance(event, ProvisionEvent) and classic._code != 1:
        event.expect_restart()


def run_code(code: CodeType, pbs: PbsModule, event: _event) -> None:
    folders = len(sys.path)
    try:
        with suppress(SystemExit):
            # With no `__name__` of its own, the script finds "builtins", as in PBS.
            exec(code, {"pbs": pbs})
        event._draft.answered = False
        event._members.finish()
    finally:
        pbs._end()
        # Many scripts add the same folder at each event.
        if len(sys.path) > folders:
            sys.path[:] = dict.fromkeys(sys.path)


def _surroundings(event: _event) -> ExitStack:
    """The folder, umask and variables that PBS gives a script. A trial has no daemon, and keeps its own."""
    draft: VerdictDraft = event._draft
    stack = ExitStack()
    if not draft.context.folder:
        return stack
    if conf_file := draft.context.conf.get("PBS_CONF_FILE"):
        os.environ.setdefault("PBS_CONF_FILE", conf_file)
    job = draft.call.job
    if job and (draft.call.event == "execjob_launch" or _is_first_prologue(event)):
        # The owner chooses the job's, and must not get to write in what root makes.
        guard = 0 if draft.hook.user == "pbsuser" else 0o022
        stack.callback(os.umask, os.umask(job.file_mask | guard))
    folder = Path(draft.context.folder, "tmp")
    # A job's owner cannot go there, and a full disk must not turn the hook off.
    with suppress(OSError):
        folder.mkdir(mode=0o750, exist_ok=True)
        os.chdir(folder)
        if draft.hook.debug:
            stack.enter_context(debug_files.recording(event, folder))
    return stack


def _is_first_prologue(event: _event) -> bool:
    return event._draft.call.event == "execjob_prologue" and bool(event.job.in_ms_mom())


def _import_ahead(code: CodeType) -> None:
    """Import the script's standard modules once here, and not in the process of each event."""
    for instruction in dis.get_instructions(code):
        if (
            instruction.opname == "IMPORT_NAME"
            and instruction.argval.split(".")[0] in sys.stdlib_module_names
        ):
            with suppress(ImportError):
                importlib.import_module(instruction.argval)


def _store_config(hook: Hook, path: Path | None) -> Path | None:
    if not (path and hook.config):
        return None
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # An event under the old configuration may be reading the file.
    fresh = path.with_suffix(".CF.new")
    fresh.touch(0o600)
    fresh.write_bytes(hook.config)
    return fresh.replace(path)


@contextmanager
def _config_file(hook: Hook, stored: Path | None) -> Iterator[str]:
    with open(linux.memory_file("hook-config"), "wb", buffering=0) as copy:
        path = str(stored)
        # A hook that runs as a job's owner cannot reach the daemon's folder.
        if not (stored and os.access(stored, os.R_OK)):
            copy.write(hook.config)
            path = f"/proc/self/fd/{copy.fileno()}"
        os.environ[_CONFIG_VARIABLE] = path
        try:
            yield path
        finally:
            os.environ.pop(_CONFIG_VARIABLE, None)
