"""The end records of a PBS accounting log, as jobs to submit again."""

import re
from pathlib import Path

from pbspy.ifl.errors import PbsError
from pbspy.model.chunks import Chunk, Place
from pbspy.model.grammar import parse_place, parse_select
from pbspy.model.job import DEFAULT_PROJECT, Job
from pbspy.model.resources import Catalog
from pbspy.model.values import Resources, amount, parse_duration, parse_integer
from pbspy.simulate.workload import LAST_TIME, BadInput, LoggedJob, Workload, numbered_lines

RECORD = re.compile(r"\d\d/\d\d/\d{4}\s+\d\d:\d\d:\d\d;(\w);([^;]*);(.*)")
_FIELD = re.compile(r"""(?<!\S)([^\s=]+)=(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S*))""")
_SETTING = re.compile(r""":?([\w-]+)=(?:"[^"]*"|'[^']*'|[^:+]*)""")
_REQUEST = "Resource_List."


def read_accounting(path: Path, catalog: Catalog, workload: Workload) -> None:
    for number, line in numbered_lines(path):
        if not (record := RECORD.fullmatch(line)):
            raise BadInput(f"{path}, line {number}: expected an accounting record, DATE TIME;TYPE;ID;FIELDS")
        if record[1] != "E" or "[]" in record[2]:  # each subjob has a record of its own
            continue
        fields = {name: "".join(value) for name, *value in _FIELD.findall(record[3])}
        try:
            _take(fields, catalog, workload)
        except KeyError as error:
            raise BadInput(f"{path}, line {number}: the record has no {error.args[0]}") from None
        except PbsError as error:
            raise BadInput(f"{path}, line {number}: {error.hint or error.text}") from None


def _take(fields: dict[str, str], catalog: Catalog, workload: Workload) -> None:
    start = parse_integer(fields.get("start", "0"))
    if start <= 0:
        workload.dropped["that never ran"] += 1
        return
    used = fields.get("resources_used.walltime")
    runtime = max(1, parse_duration(used) if used else parse_integer(fields["end"]) - start)
    # From when it could have run, so that holds and dependencies do not count as waiting.
    queued = parse_integer(fields.get("etime", "0")) or parse_integer(fields["qtime"])
    if not (0 <= queued <= LAST_TIME and runtime <= LAST_TIME):
        workload.dropped["with impossible times"] += 1
        return
    resources = _requests(fields, catalog, workload)
    chunks = _chunks(resources, catalog, workload)
    resources["ncpus"] = sum(chunk.count * int(amount(chunk.resources.get("ncpus"))) for chunk in chunks)
    number = len(workload.submissions) + 1
    job = Job(
        id=f"{number}.sim",
        number=number,
        name=fields.get("jobname", "STDIN"),
        queue=fields["queue"],
        user=fields["user"],
        group=fields.get("group", ""),
        project=fields.get("project", DEFAULT_PROJECT),
        account=fields.get("account"),
        resources=resources,
        chunks=chunks,
        place=_place(str(resources.get("place", "free")), catalog),
        queued=queued,
    )
    cput = parse_duration(fields.get("resources_used.cput", "0"))
    if job.walltime is not None:
        runtime = min(runtime, max(1, job.walltime))
    workload.submissions.append(LoggedJob(job, runtime, cput))


def _requests(fields: dict[str, str], catalog: Catalog, workload: Workload) -> Resources:
    asked = {name.removeprefix(_REQUEST): text for name, text in fields.items() if name.startswith(_REQUEST)}
    workload.undefined |= asked.keys() - catalog.keys()
    return {name: catalog[name].parse(text) for name, text in asked.items() if text and name in catalog}


def _chunks(resources: Resources, catalog: Catalog, workload: Workload) -> tuple[Chunk, ...]:
    def if_defined(setting: re.Match[str]) -> str:
        if setting[1] in catalog:
            return setting[0]
        workload.undefined.add(setting[1])
        return ""

    select = _SETTING.sub(if_defined, str(resources.get("select") or f"1:ncpus={resources.get('ncpus', 1)}"))
    select = "+".join(part.lstrip(":") or "1" for part in select.split("+"))
    return tuple(
        Chunk(chunk.count, {"ncpus": 1} | chunk.resources) for chunk in parse_select(select, catalog)
    )


def _place(text: str, catalog: Catalog) -> Place:
    words = [word for word in text.split(":") if "=" not in word or word.partition("=")[2] in catalog]
    return parse_place(":".join(words) or "free", catalog)
