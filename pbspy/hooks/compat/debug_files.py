"""What a script with `debug` leaves in its working folder, in OpenPBS's format, for `pbs_python --hook`.

Each line is `NAME=VALUE`, and the name is much as a script would write it. The `.in` file has the event,
`.data` what the script asked of the server, and `.out` its verdict and changes.
"""

import json
import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from pbspy.hooks.changes.draft import VerdictDraft
from pbspy.hooks.compat import values
from pbspy.hooks.compat.entities import Entity, _job, _server
from pbspy.hooks.compat.event import MEMBERS, _event
from pbspy.hooks.compat.schema import NODE
from pbspy.hooks.messages.calls import Call, HookVerdict, Launch, from_raw
from pbspy.hooks.messages.protocol import HookContext
from pbspy.model.attributes import SET, Change
from pbspy.model.environment import format_variables
from pbspy.model.resources import format_resource

Line = tuple[str, object]
EVENT = "pbs.event()"
SERVER = "pbs.server()"
LOOKUPS = {"queue": "queue", "node": "vnode", "job": "job", "reservation": "resv"}  # by the kind of a Read
OBJECTS = ("job", "job_o", "resv", "resv_o", "vnode", "vnode_o")
LISTS = ("vnode_list", "job_list", "resv_list")
FACTS = ("hook_name", "hook_type", "requestor", "requestor_host", "user", "alarm")
_KEPT = 20  # events of each kind, for each hook


def as_text(lines: Iterable[Line]) -> str:
    return "".join(f"{name}={_on_one_line(str(value))}\n" for name, value in lines)


def _on_one_line(text: str) -> str:
    """What could pass for further lines, or for quotes around a value, is written as JSON."""
    return text if text.isprintable() and not text.startswith('"') else json.dumps(text)


@contextmanager
def recording(event: _event, folder: Path) -> Iterator[None]:
    """Around the script's run. The files are written if it raises, too."""
    draft: VerdictDraft = event._draft
    given = as_text(_event_lines(event))
    rejection: str | None = ""
    try:
        yield
        rejection = event._rejection
    finally:
        outcome = as_text(verdict_lines(draft.call, draft.verdict, rejection))
        files = {".in": given, ".data": as_text(_server_lines(draft)), ".out": outcome}
        try:
            _save(folder, f"hook_{draft.call.event}_{draft.hook.name}_", files)
        except OSError as error:
            draft.report(f"cannot write its debug files: {error}", logging.WARNING)


def _save(folder: Path, prefix: str, files: dict[str, str]) -> None:
    earlier = sorted(path for path in folder.glob(f"{prefix}*.in") if path.stem[len(prefix) :].isdigit())
    for path in earlier[: 1 - _KEPT]:
        for suffix in files:
            path.with_suffix(suffix).unlink(missing_ok=True)
    stem = f"{prefix}{time.time_ns()}"
    for suffix, text in files.items():
        # A job's variables may hold passwords.
        with open(folder / (stem + suffix), "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(os.fsencode(text))


def _event_lines(event: _event) -> Iterator[Line]:
    call: Call = event._draft.call
    context: HookContext = event._draft.context
    yield "pbs.get_local_nodename()", context.node
    yield from ((f'pbs.resource["{each.name}"]', f"{each.type}:{each.flags}") for each in context.resources)
    yield f"{EVENT}.type", call.event
    yield from ((f"{EVENT}.{name}", getattr(event, name)) for name in FACTS)
    for name in (name for name, events in MEMBERS.items() if call.event in events):
        if name in OBJECTS and isinstance(member := getattr(event, name), Entity):
            yield from _object_lines(f"{EVENT}.{name}", member)
        elif name in LISTS:
            for key, each in getattr(event, name).items():
                yield from _object_lines(f'{EVENT}.{name}["{key}"]', each)
        elif name in ("aoe", "freq", "pid", "src_queue", "vnode"):
            yield f"{EVENT}.{name}", getattr(event, name)
    if call.event == "queuejob" and not event.job.queue:
        # OpenPBS names the default queue, though the script did not see it.
        yield f"{EVENT}.job.queue", _server(event._draft).default_queue or ""
        yield f"{EVENT}.job._default_queue", True
    if call.launch:
        yield from _launch_lines(event._draft.launch)


def _object_lines(prefix: str, entity: Entity) -> Iterator[Line]:
    yield f"{prefix}.{entity._key}", entity._name
    yield from _attribute_lines(prefix, ((*key, text, SET) for key, text in entity._loaded.items()))
    if isinstance(entity, _job):
        yield f"{prefix}._msmom", entity.in_ms_mom()
        yield f"{prefix}._stdout_file", entity.stdout_file() or ""
        yield f"{prefix}._stderr_file", entity.stderr_file() or ""


def _attribute_lines(prefix: str, changes: Iterable[Change]) -> Iterator[Line]:
    for name, resource, text, _ in changes:
        yield f"{prefix}.{name}[{resource}]" if resource else f"{prefix}.{name}", text


def _launch_lines(launch: Launch) -> Iterator[Line]:
    yield f"{EVENT}.progname", os.fsdecode(launch.program)
    yield from ((f"{EVENT}.argv[{index}]", os.fsdecode(word)) for index, word in enumerate(launch.argv))
    yield f"{EVENT}.env", os.fsdecode(format_variables(launch.environment))


def _server_lines(draft: VerdictDraft) -> Iterator[Line]:
    for kind, found in draft.answers:
        for name, attributes in found.texts.items():
            changes = from_raw(attributes)
            prefix = SERVER if kind == "server" else f"{SERVER}.{LOOKUPS[kind]}({name})"
            yield from _attribute_lines(prefix, map(_as_number, changes) if kind == "node" else changes)


def _as_number(change: Change) -> Change:
    name, resource, text, op = change
    if name in ("state", "sharing", "ntype"):
        return name, resource, str(values.attribute_value(NODE[name], text)), op
    return change


def verdict_lines(call: Call, verdict: HookVerdict, rejection: str | None) -> Iterator[Line]:
    yield f"{EVENT}.accept", rejection is None
    yield f"{EVENT}.reject", rejection is not None
    if rejection:
        yield f"{EVENT}.reject_msg", rejection

    def job(job_id: str) -> str:
        return f"{EVENT}.job" if job_id == call.job_id else f'{EVENT}.job_list["{job_id}"]'

    yield from _attribute_lines(f"{EVENT}.{'job' if call.job else 'resv'}", verdict.changes)
    if verdict.destination:
        yield f"{EVENT}.job.queue", verdict.destination
    for job_id, changes in verdict.job_changes.items():
        yield from _attribute_lines(job(job_id), changes)
    for job_id, usage in verdict.usage.items():
        yield from ((f"{job(job_id)}.resources_used[{n}]", format_resource(n, v)) for n, v in usage.items())
    yield from ((f"{job(job_id)}._{fate}", True) for job_id, fate in verdict.fates.items())
    for name, changes in verdict.node_changes.items():
        yield from _attribute_lines(f'{EVENT}.vnode_list["{name}"]', changes)
    if verdict.launch:
        yield from _launch_lines(verdict.launch)
    if verdict.reboot:
        yield from (("pbs.reboot", True), ("pbs.reboot_cmd", verdict.reboot))
