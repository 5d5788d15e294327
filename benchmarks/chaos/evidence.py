"""What a run leaves behind, read from its folder. Nothing here asks the cluster."""

import json
import re
import shlex
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from benchmarks.chaos.workload import Job, plan_jobs

_RECORD = re.compile(r"(\d\d/\d\d/\d{4} \d\d:\d\d:\d\d);([A-Za-z]);([^;\0]+);([^;\0]*)\n")


class Record(NamedTuple):
    """A line of the accounting log."""

    time: float
    kind: str
    subject: str
    fields: dict[str, str]

    @property
    def nodes(self) -> list[str]:
        return [seat.partition("/")[0] for seat in self.fields["exec_host"].split("+")]

    @property
    def status(self) -> int:
        return int(self.fields["Exit_status"])


@dataclass
class Stay:
    """A script or a task on one node, from its first line in the trace to its last."""

    job_id: str
    name: str
    node: str
    session: int  # the script's pid, also for its tasks
    is_script: bool
    lines: range
    began: float
    last_seen: float
    ending: int | None = None
    cput: int = 0
    has_waited: bool = False  # pbsdsh has seen its task to the end


class Usage(NamedTuple):
    walltime: int
    cput: int
    mem: int

    @classmethod
    def parse(cls, walltime: str, cput: str, mem: str) -> "Usage":
        return cls(_seconds(walltime), _seconds(cput), int(mem.removesuffix("kb") or 0))

    @classmethod
    def of(cls, record: Record) -> "Usage":
        return cls.parse(*(record.fields.get(f"resources_used.{name}", "") for name in cls._fields))


class Blow(NamedTuple):
    """A fault as it was dealt."""

    kind: str
    victim: str
    began: float
    ended: float
    destroys_runs: bool


class Final(NamedTuple):
    state: str
    exit_status: str
    comment: str


@dataclass
class Evidence:
    jobs: dict[str, Job]  # by name
    node_fail_requeue: int
    acknowledged: list[tuple[str, str]] = field(default_factory=list)  # name and id
    unsure: set[str] = field(default_factory=set)  # names
    # By job id and run count, in the order seen.
    usage_shown: dict[tuple[str, int], list[Usage]] = field(default_factory=dict)
    final: dict[str, Final] = field(default_factory=dict)
    records: dict[str, list[Record]] = field(default_factory=dict)  # by subject
    torn_records: list[str] = field(default_factory=list)
    stays: list[Stay] = field(default_factory=list)
    outputs: dict[str, str] = field(default_factory=dict)
    blows: list[Blow] = field(default_factory=list)
    mishaps: list[str] = field(default_factory=list)  # crashes and stalls that no fault accounts for


def read_evidence(folder: Path) -> Evidence:
    run = json.loads((folder / "run.json").read_text())
    jobs = {job.name: job for job in plan_jobs(run["seed"], run["jobs"])}
    evidence = Evidence(jobs, run["node_fail_requeue"], mishaps=run["mishaps"])
    evidence.blows = [Blow(*blow) for blow in run["blows"]]
    evidence.stays = _read_trace(folder / "trace", run["booted"])
    evidence.outputs = {path.stem: path.read_text() for path in (folder / "output").iterdir()}
    _read_answers(folder / "answers", evidence)
    _read_accounting(folder / "accounting", evidence)
    return evidence


def _seconds(clock: str) -> int:
    return sum(int(part or 0) * 60**power for power, part in enumerate(reversed(clock.split(":"))))


def _read_trace(path: Path, booted: float) -> list[Stay]:
    stays, latest = [], dict[tuple[str, str, str], Stay]()
    for number, line in enumerate(path.read_text().splitlines()):
        uptime, event, job_id, name, node, session, value = line.split()
        now, key = booted + float(uptime), (job_id, node, session)
        if event in ("begin", "join"):
            latest[key] = Stay(job_id, name, node, int(session), event == "begin", range(number, 0), now, now)
            stays.append(latest[key])
        stay = latest[key]
        stay.lines, stay.last_seen = range(stay.lines.start, number + 1), now
        if event == "end":
            stay.ending = int(value)
        elif event == "cput":
            stay.cput = int(value)
        elif event == "waited":
            stay.has_waited = True
    return stays


def _read_answers(path: Path, evidence: Evidence) -> None:
    for line in path.read_text().splitlines():
        match json.loads(line):
            case ["acknowledged", name, job_id]:
                evidence.acknowledged.append((name, job_id))
            case ["unsure", name]:
                evidence.unsure.add(name)
            case ["usage", job_id, run_count, *used]:
                evidence.usage_shown.setdefault((job_id, int(run_count)), []).append(Usage.parse(*used))
            case ["final", job_id, *cells]:
                evidence.final[job_id] = Final(*cells)


def _read_accounting(folder: Path, evidence: Evidence) -> None:
    records = defaultdict(list)
    for path in sorted(folder.glob("[0-9]*")):
        for line in path.read_text().splitlines(keepends=True):
            if not (found := _RECORD.fullmatch(line)):
                evidence.torn_records.append(line)
                continue
            stamp, kind, subject, text = found.groups()
            fields = dict(word.partition("=")[::2] for word in shlex.split(text))
            time = datetime.strptime(stamp, "%m/%d/%Y %H:%M:%S").timestamp()
            records[subject].append(Record(time, kind, subject, fields))
    evidence.records = dict(records)
