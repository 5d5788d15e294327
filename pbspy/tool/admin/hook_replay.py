"""`pbs_python --hook`: run a script on an event from a file, which `debug` or OpenPBS has written."""

import argparse
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pbspy.hooks.changes.draft import VerdictDraft
from pbspy.hooks.compat import debug_files
from pbspy.hooks.compat.attributes import Texts
from pbspy.hooks.compat.debug_files import EVENT, LOOKUPS, SERVER
from pbspy.hooks.compat.entities import _job, _resv, _vnode
from pbspy.hooks.compat.event import _event
from pbspy.hooks.compat.module import PbsModule
from pbspy.hooks.compat.script import run_code
from pbspy.hooks.loading import compile_hook, describe_failure
from pbspy.hooks.messages.calls import Call, HookVerdict, Launch, raw
from pbspy.hooks.messages.protocol import HookContext
from pbspy.hooks.testing import hook_from
from pbspy.ifl import PbsError, connect, load_conf, protocol
from pbspy.model.attributes import SET
from pbspy.model.environment import parse_variables
from pbspy.model.hook import Found, Hook, Read
from pbspy.model.hook_events import EVENTS
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.resources import BUILT_IN, Resource
from pbspy.model.run import Phase, Run, Seat
from pbspy.model.values import parse_boolean

Objects = dict[str, Texts]  # by what stands before the attribute, such as `pbs.event().job`
_FAILED = 254
# The value runs over several lines between triple quotes, and in OpenPBS's topology_info.
_LINE = re.compile(
    r"""[ \t]*(?P<owner>pbs(?:\.\w+(?:\([^)\n]*\)|\["[^"\n]*"\])?)*?)
    \.(?P<name>\w+)(?:\(\)|\["?(?P<resource>[-\w]+)(?:,\w+)?"?\])?
    =(?:"{3}(?P<quoted>(?s:.*?))"{3}|(?P<plain>hwloc<(?s:.*?)</topology>|.*))\s*?(?:\n|\Z)
    |[ \t]*(?:\#.*)?(?:\n|\Z)""",
    re.VERBOSE,
)
_REQUESTS = {
    "server": protocol.STATUS_SERVER,
    "queue": protocol.STATUS_QUEUE,
    "node": protocol.STATUS_NODE,
    "job": protocol.STATUS_JOB,
    "reservation": protocol.STATUS_RESV,
}


def _read_objects(path: Path) -> Objects:
    text = path.read_text("utf-8-sig", "surrogateescape")
    objects: Objects = defaultdict(dict)
    position = 0
    while position < len(text):
        if not (line := _LINE.match(text, position)):
            number = text.count("\n", 0, position) + 1
            raise ValueError(f"{path}, line {number}: write it like pbs.event().job.Job_Name=first")
        if line["name"]:
            value = line["quoted"] or line["plain"] or ""
            if value.startswith('"'):
                with suppress(ValueError):
                    value = json.loads(value)
            objects[line["owner"]][line["name"], line["resource"] or ""] = value
        position = line.end()
    return objects


def _named(objects: Objects, before: str, after: str) -> dict[str, Texts]:
    return {key[len(before) : -len(after)]: texts for key, texts in objects.items() if key.startswith(before)}


def _resources(objects: Objects, definitions: Path | None) -> Iterator[Resource]:
    for (attribute, name), text in objects["pbs"].items():
        if attribute == "resource":
            yield Resource(name, *text.split(":", 1))
    for line in definitions.read_text("utf-8-sig").splitlines() if definitions else ():
        if words := line.partition("#")[0].split():
            settings = dict(word.partition("=")[::2] for word in words[1:])
            yield Resource(words[0], settings.get("type", "long"), settings.get("flag", ""))


def _from_file(objects: Objects, question: Read) -> dict[str, Texts]:
    if question.kind == "server":
        return {"": objects[SERVER]}
    return _named(objects, f"{SERVER}.{LOOKUPS[question.kind]}(", ")")


def _from_server(question: Read) -> dict[str, Texts]:
    with connect() as client:
        return {
            each.name: {(name, resource): text for name, resource, text, _ in each.attributes}
            for each in client.status(_REQUESTS[question.kind])
        }


def _answer(source: Callable[[Read], dict[str, Texts]], question: Read) -> Found:
    home = ("queue" if question.kind == "job" else "Mom", "")
    return Found(
        texts={
            name: raw((*key, text, SET) for key, text in texts.items())
            for name, texts in source(question).items()
            if question.name in (None, name) and question.within in (None, texts.get(home))
        }
    )


def _job_record(job_id: str, texts: Texts, node: str) -> Job:
    """The script reads the job's attributes as text; of the record it needs only the id and the first MOM."""
    mom = node if parse_boolean(texts.get(("_msmom", ""), "false")) else ""
    run = Run(1, 0, (), (Seat(mom, mom, 0, 1, 1, 1),), {mom: Phase.RUNNING})
    return Job(id=job_id, number=0, queue=texts.get(("queue", ""), ""), run=run)


def _call(objects: Objects, node: str) -> Call:
    facts = defaultdict(str, {name: text for (name, _), text in objects[EVENT].items()})
    if facts["type"] not in EVENTS:
        raise ValueError("the input file needs a line that names an event, like pbs.event().type=queuejob")
    if facts["type"] == "management":
        raise ValueError("a management event cannot be replayed; try it with `pbspy hook test`")
    job = objects[f"{EVENT}.job"]
    if job.pop(("_default_queue", ""), None):
        job.pop(("queue", ""), None)
    record = _job_record(job.get(("id", ""), ""), job, node)
    argv = tuple(os.fsencode(text) for (name, _), text in objects[EVENT].items() if name == "argv")
    launch = Launch(os.fsencode(facts["progname"]), argv, parse_variables(os.fsencode(facts["env"])))
    listed = _named(objects, f'{EVENT}.job_list["', '"]')
    return Call(
        facts["type"],
        facts["requestor"],
        facts["requestor_host"],
        job=replace(record, queue=facts["src_queue"]) if "job" in facts["type"] else None,
        jobs=tuple(_job_record(job_id, texts, node) for job_id, texts in listed.items()),
        aoe=facts["aoe"],
        pid=int(facts["pid"] or 0),
        launch=launch if facts["type"] == "execjob_launch" else None,
        stdout_file=job.get(("_stdout_file", ""), ""),
        stderr_file=job.get(("_stderr_file", ""), ""),
    )


def _members(event: _event, objects: Objects) -> dict[str, Any]:
    draft: VerdictDraft = event._draft

    def job(name: str, texts: Texts) -> _job:
        return _job(draft, name, texts.copy, partial(event._members._change_job, name))

    def resv(name: str, texts: Texts) -> _resv:
        return _resv(draft, name, texts.copy, draft.change_reservation)

    def vnode(name: str, texts: Texts) -> _vnode:
        return _vnode(draft, name, texts.copy)

    members: dict[str, Any] = {}
    for kind, make, key in (("job", job, "id"), ("resv", resv, "resvid"), ("vnode", vnode, "name")):
        for member in kind, f"{kind}_o":
            texts = objects[f"{EVENT}.{member}"]
            members[member] = make(texts.get((key, ""), ""), texts)
        listed = _named(objects, f'{EVENT}.{kind}_list["', '"]')
        members[f"{kind}_list"] = {name: make(name, texts) for name, texts in listed.items()}
    if draft.call.event == "provision":
        members["vnode"] = objects[EVENT].get(("vnode", ""), "")
    return members


def _draft(options: argparse.Namespace, objects: Objects) -> VerdictDraft:
    node = objects["pbs"].get(("get_local_nodename", ""), os.uname().nodename)
    conf = {}
    with suppress(PbsError):
        conf = load_conf()
    context = HookContext("", node, conf, tuple(_resources(objects, options.resources)))
    catalog = {**BUILT_IN, **{resource.name: resource for resource in context.resources}}
    source = partial(_from_file, _read_objects(options.data)) if options.data else _from_server
    draft = VerdictDraft(
        _call(objects, node),
        HookVerdict(),
        context,
        catalog,
        partial(_answer, source),
        lambda line: print(line.text, file=sys.stderr),
    )
    given = {name: text for (name, _), text in objects[EVENT].items()}
    numbers: dict[str, Any] = {name: int(given[name]) for name in ("alarm", "freq") if name in given}
    user = "pbsuser" if given.get("user") == "pbsuser" else "pbsadmin"
    draft.begin(Hook(name=given.get("hook_name", options.script.stem), user=user, debug=True, **numbers))
    return draft


def _replay(options: argparse.Namespace) -> int:
    objects = _read_objects(options.input)
    draft = _draft(options, objects)
    code = compile_hook(hook_from(options.script, draft.call.event, b""))
    pbs = PbsModule.installed()
    event = pbs._begin(draft, os.environ.get("PBS_HOOK_CONFIG_FILE"))
    vars(event._members).update(_members(event, objects))
    try:
        run_code(code, pbs, event)
    except Exception as error:
        print(describe_failure(error), file=sys.stderr)
        status, lines = _FAILED, debug_files.verdict_lines(draft.call, HookVerdict(), "")
    else:
        status, lines = 0, debug_files.verdict_lines(draft.call, draft.verdict, event._rejection)
    if options.output:
        options.output.write_text(debug_files.as_text(lines))
    else:
        print(debug_files.as_text(lines), end="")
    return status


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="pbs_python --hook",
        description="Run a hook, as you, on an event from a file. It logs to stderr.",
    )
    parser.add_argument("-i", dest="input", type=Path, required=True, help="the event: a .in file")
    parser.add_argument("-s", dest="data", type=Path, help="a .data file, to ask in place of the server")
    parser.add_argument("-o", dest="output", type=Path, help="where the verdict goes; default: stdout")
    parser.add_argument("-r", dest="resources", type=Path, help="OpenPBS's resourcedef file")
    parser.add_argument("script", type=Path)
    options = parser.parse_args(argv)
    try:
        return _replay(options)
    except (OSError, ValueError, SyntaxError, PbsError) as error:
        print(f"pbs_python: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
