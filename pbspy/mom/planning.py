"""From a job to the plan that its supervisor follows. Nothing here opens a path that a user chose."""

import logging
import os
import secrets
import stat
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from operator import attrgetter

from pbspy.ifl import x11
from pbspy.ifl.hosts import same_host
from pbspy.link.daemon import DailyLog
from pbspy.link.network import has_many_hosts
from pbspy.model.chunks import sum_of
from pbspy.model.environment import parse_arguments, parse_variables
from pbspy.model.job import Job
from pbspy.model.orders import Start
from pbspy.model.record import Record, replace
from pbspy.model.resources import format_resource
from pbspy.model.run import Run, RunId, Seat
from pbspy.model.values import Resources, amount
from pbspy.mom.config import MomConfig
from pbspy.mom.containment.node import Containment
from pbspy.mom.home import MomHome
from pbspy.mom.supervisor.account import PLAIN_PATH
from pbspy.mom.supervisor.plan import (
    SCRIPT_TASK,
    Files,
    InteractiveCaller,
    PlanTerms,
    Remote,
    RunPlan,
    StagedFile,
    Stream,
)

log = logging.getLogger(__name__)

TOKEN_VARIABLE = "PBSPY_INTERACTIVE_TOKEN"
LOOPBACK_VARIABLE = "PBSPY_INTERACTIVE_LOOPBACK"
RUN_VARIABLE = "PBSPY_RUN"
# With `qsub -V` from inside a job, these would describe the wrong one.
_NOT_INHERITED = (
    TOKEN_VARIABLE,
    LOOPBACK_VARIABLE,
    RUN_VARIABLE,
    x11.COOKIE_VARIABLE,
    "PBS_ARRAY_INDEX",
    "PBS_ARRAY_ID",
    "PBS_ARRAYID",
    "PBS_ACCOUNT",
    "PBS_WALLTIME",
)
_TORQUE_VARIABLES = ("PBS_NP", "PBS_NUM_NODES", "PBS_NUM_PPN")
_JOB_WIDE_LIMITS = ("walltime", "cput", "file", "pcput", "pmem", "pvmem", "vmem", "nice")
_SHARED_LIMITS = ("mem", "vmem", "ncpus")  # each node has its share of these


@dataclass
class MomContext:
    """Where a MOM finds itself. SIGHUP replaces `config`."""

    name: str
    home: MomHome
    conf: dict[str, str]
    config: MomConfig
    journal: DailyLog
    config_file: str = "config"  # in mom_priv
    tm_port: int = 0

    @cached_property
    def containment(self) -> Containment:
        return Containment(self.home.private)


class Allotment(Record, frozen=True):
    """What this node chose for a run. It is recorded, so that a restarted MOM does not choose again."""

    cookie: str
    tmpdir: str
    sandbox: str
    cgroup: str
    first_task: int
    task_step: int
    cgroup_v1: dict[str, str] = {}  # these two as in `RunPlan`
    private_folders: dict[str, str] = {}

    def may_use(self, controller: str) -> bool:
        """Under version 1, a run has only those controllers that were in use when it arrived."""
        return bool(self.cgroup) or controller in self.cgroup_v1


def run_of(job: Job) -> Run:
    assert job.run is not None
    return job.run


def stand_in(run: RunId, mom: str) -> Job:
    """For a run on this node that has no job of the server's behind it."""
    seats = (Seat(mom, mom, slot=0, ncpus=1, ranks=1, threads=1),)
    placed = Run(run.attempt, started=0, placement=((),), seats=seats, phases={})
    return Job(id=run.job_id, number=0, attempts=run.attempt, run=placed)


def share(job: Job, mom: str) -> Resources:
    run = run_of(job)
    mine = (chunk for chunk, seat in zip(run.placement, run.seats, strict=False) if seat.mom == mom)
    return sum_of(part.resources for part in chain.from_iterable(mine))


def cpus_of(order: Start, job: Job, mom: str) -> int:
    """With all those of the nodes that it has to itself, unless it has since released some."""
    mine = share(job, mom)
    is_whole = mom in order.whole_cpus and mine == share(order.job, mom)
    return order.whole_cpus[mom] if is_whole else int(amount(mine.get("ncpus")))


def allot(job: Job, context: MomContext) -> Allotment:
    config = context.config
    moms = run_of(job).moms
    private = (job.sandbox or "").upper() == "PRIVATE"
    containment = context.containment
    group = containment.tree and containment.tree.below(f"job.{job.id}.{context.name}")
    return Allotment(
        cookie=secrets.token_hex(16).upper(),
        tmpdir=f"{config.tmpdir or context.conf.get('PBS_TMPDIR') or context.home.path / 'tmp'}/pbs.{job.id}",
        sandbox=os.path.join(config.jobdir_root, f"pbs.{job.id}.{job.attempts}") if private else "",
        cgroup=group.v2 if group else "",
        first_task=SCRIPT_TASK + 1 + (moms.index(context.name) if context.name in moms else 0),
        task_step=len(moms),
        cgroup_v1=group.v1 if group else {},
        # Anyone can write there, so nobody must be able to guess the name.
        private_folders={
            path: f"{path}/pbs.{job.id}.{secrets.token_hex(8)}" for path in containment.private_folders
        },
    )


def job_variables(job: Job) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in parse_variables(job.variables).items()}


def own_torque_variables(ordered: Job, job: Job) -> dict[str, str]:
    """OpenPBS does not set these, so sites' hooks do. Their values stand, but not those of another job."""
    if not any(name.encode() in job.variables for name in _TORQUE_VARIABLES):
        return {}
    variables = job_variables(job)
    inherited = job_variables(ordered) if "PBS_JOBID" in variables else {}
    return {
        name: value
        for name, value in variables.items()
        if name in _TORQUE_VARIABLES and value != inherited.get(name)
    }


def make_plan(order: Start, allotment: Allotment, context: MomContext, gated: bool) -> RunPlan:
    job = order.job
    home = context.home
    first = run_of(job).first_mom == context.name
    variables = job_variables(job)
    has_script = first and not job.executable and job.interactive is None
    commands = os.path.join(context.conf.get("PBS_EXEC", "/usr"), "bin")
    environment = {"PATH": PLAIN_PATH} | context.config.environment | variables
    for name in _NOT_INHERITED:
        environment.pop(name, None)
    if commands not in environment["PATH"].split(":"):
        environment["PATH"] += f":{commands}"
    environment |= _pbs_variables(job, allotment, context) | {"PBS_NODEFILE": node_file(job, home)}
    return RunPlan(
        record=home.record_of(job.run_id),
        job_id=job.id,
        first=first,
        user=job.user,
        group=job.group,
        cookie=allotment.cookie,
        terms=make_terms(job, context),
        kill_delay=order.kill_delay,
        umask=job.file_mask,
        shell=_shell(job, context),
        script=order.script.decode("latin-1") if has_script else "",
        script_path=script_file(job, home) if has_script else "",
        executable=job.executable or "",
        arguments=[os.fsdecode(argument) for argument in parse_arguments(job.arguments)],
        environment=environment,
        commands=commands,
        node_file=node_file(job, home),
        tmpdir=allotment.tmpdir,
        workdir=job.workdir or (variables.get("PBS_O_WORKDIR", "") if job.sandbox == "O_WORKDIR" else ""),
        sandbox=allotment.sandbox,
        prologue=_prologue(job, home) if first else [],
        epilogue=_epilogue(job, home) if first else [],
        script_timeout=context.config.prologalarm,
        copy_timeout=context.config.stagealarm,
        kill_timeout=context.config.kill_timeout,
        suspend_signal=context.config.suspend_signal,
        resume_signal=context.config.resume_signal,
        caller=_caller(job, variables, context) if first else None,
        cgroup=allotment.cgroup,
        cgroup_v1=allotment.cgroup_v1,
        max_processes=context.containment.max_processes,
        ulimits=context.containment.ulimits,
        private_folders=allotment.private_folders,
        kept_in_sight=_kept_in_sight(allotment, context) if allotment.private_folders else [],
        first_task=allotment.first_task,
        task_step=allotment.task_step,
        gated=gated,
    )


def _kept_in_sight(allotment: Allotment, context: MomContext) -> list[str]:
    """The folders that the site has chosen, and without which a job cannot work."""
    conf_folder = os.path.dirname(context.conf["PBS_CONF_FILE"])
    folders = str(context.home.path), conf_folder, allotment.tmpdir, allotment.sandbox
    return [folder for folder in folders if os.path.isabs(folder)]


def node_file(job: Job, home: MomHome) -> str:
    return f"{home.path}/aux/{job.id}"


def script_file(job: Job, home: MomHome) -> str:
    """Sites' prologues and container hooks look for it where PBS keeps it."""
    return f"{home.private}/jobs/{job.id}.SC"


def make_terms(job: Job, context: MomContext) -> PlanTerms:
    run = run_of(job)
    resolver = PathResolver(job, context)
    first = run.first_mom == context.name
    listed = [seat for seat in run.seats if seat.ranks] or [replace(run.seats[0], ranks=1)]
    hosts = [(host, sum(seat.ranks for seat in seats)) for host, seats in groupby(listed, attrgetter("host"))]
    return PlanTerms(
        limits=_limits(job, context.name),
        suspended=bool(run.suspended_by),
        nodes="".join([f"{host}\n" for host, _ in hosts]),
        repeats=[count for _, count in hosts],
        files=Files(
            streams=output_streams(job, context),
            append=job.output_begun,
            attempt=job.attempts,
            stagein=[resolver.stage(text) for text in job.stagein] if first else [],
            stageout=[resolver.stage(text) for text in job.stageout] if first else [],
            scp=context.conf.get("PBS_SCP", "scp"),
            undelivered=str(context.home.undelivered),
        ),
    )


def without_repeats(terms: PlanTerms) -> PlanTerms:
    """For a supervisor of 0.1.0."""
    lines = terms["nodes"].splitlines(keepends=True)
    spelled = terms.copy()
    spelled["nodes"] = "".join(
        [line * count for line, count in zip(lines, spelled.pop("repeats"), strict=True)]
    )
    return spelled


def _limits(job: Job, mom: str) -> dict[str, int]:
    """Zero is a limit like any other. Were it none, it would escape every `resources_max`."""
    mine = share(job, mom)
    asked = {name: job.resources[name] for name in _JOB_WIDE_LIMITS if name in job.resources}
    asked |= {name: mine[name] for name in _SHARED_LIMITS if name in mine}
    if run_of(job).first_mom != mom:
        asked.pop("walltime", None)
    return {name: int(amount(value)) for name, value in asked.items()}


def seat_variables(job: Job, seat: Seat) -> dict[str, str]:
    hosts = list(dict.fromkeys(other.host for other in run_of(job).seats))
    threads = str(seat.threads)
    return {"PBS_NODENUM": str(hosts.index(seat.host)), "NCPUS": threads, "OMP_NUM_THREADS": threads}


def _pbs_variables(job: Job, allotment: Allotment, context: MomContext) -> dict[str, str]:
    seats = run_of(job).seats
    seat = next((seat for seat in seats if seat.mom == context.name), seats[0])
    variables = seat_variables(job, seat) | {
        "ENVIRONMENT": "BATCH",
        "PBS_ENVIRONMENT": "PBS_BATCH" if job.interactive is None else "PBS_INTERACTIVE",
        "PBS_JOBID": job.id,
        "PBS_JOBNAME": job.name,
        "PBS_QUEUE": job.queue,
        "PBS_JOBCOOKIE": allotment.cookie,
        "PBS_MOMPORT": str(context.tm_port),
        "PBS_TASKNUM": str(SCRIPT_TASK),
        "PBS_VNODENUM": "0",
        "PBS_CONF_FILE": context.conf["PBS_CONF_FILE"],
        "TMPDIR": allotment.tmpdir,
        "PBS_NP": str(sum(other.ranks for other in seats)),
        "PBS_NUM_NODES": str(len({other.host for other in seats})),
        "PBS_NUM_PPN": str(sum(other.ranks for other in seats if other.host == seats[0].host)),
    }
    if job.walltime is not None:
        variables["PBS_WALLTIME"] = str(job.walltime)
    if job.account:
        variables["PBS_ACCOUNT"] = job.account
    if job.array_id:
        index = str(job.index)
        variables |= {"PBS_ARRAY_ID": job.array_id, "PBS_ARRAY_INDEX": index, "PBS_ARRAYID": index}
    return variables


class PathResolver:
    """Where the hosts and files that a job names are, as seen from this node."""

    def __init__(self, job: Job, context: MomContext) -> None:
        self._job = job
        self._context = context

    @cached_property
    def _own_names(self) -> set[str]:
        job = self._job
        context = self._context
        shared_host = "" if has_many_hosts(context.conf) else job.server
        names = {"", "localhost", "127.0.0.1", os.uname().nodename, context.name, shared_host}
        names |= {seat.host for seat in run_of(job).seats if seat.mom == context.name}
        return names

    def is_here(self, host: str) -> bool:
        return any(same_host(host, name) for name in self._own_names)

    def remote(self, text: str) -> Remote:
        host, path = ("", text) if text.startswith("/") or ":" not in text else text.split(":", 1)
        path = self._indexed(path)
        for rule in self._context.config.usecp:
            if (local := rule.localized(host.lower(), path)) is not None:
                return Remote(host="", path=local or "/")
        return Remote(host="" if self.is_here(host) or path == os.devnull else host, path=path)

    def stage(self, text: str) -> StagedFile:
        """`LOCAL@HOST:PATH`, in which both paths may hold an `@` themselves."""
        at = text.rfind("@", 0, text.find(":", text.find("@")))
        return StagedFile(local=self._indexed(text[:at]), remote=self.remote(text[at + 1 :]))

    def _indexed(self, path: str) -> str:
        index = self._job.index
        return path if index is None else path.replace("^array_index^", str(index))


def spool_files(job: Job, home: MomHome) -> dict[str, str]:
    """By PBS's letter for the stream. Joined streams have one file."""
    letters = {"oe": "o", "eo": "e"}.get(job.join, "oe")
    return {letter: f"{home.path}/spool/{job.id}.{'OU' if letter == 'o' else 'ER'}" for letter in letters}


def output_streams(job: Job, context: MomContext) -> list[Stream]:
    first = run_of(job).first_mom == context.name
    if first and job.interactive is not None:
        return []
    streams = []
    resolver = PathResolver(job, context)
    for letter, spool in spool_files(job, context.home).items():
        target = resolver.remote(job.output_path if letter == "o" else job.error_path)
        if target["path"].endswith("/"):
            target["path"] += os.path.basename(spool)
        kept = letter in job.keep or job.keep == "d"
        if kept and "d" not in job.keep and _is_default(job, letter, target["path"]):
            target = Remote(host="", path=os.path.basename(target["path"]))  # in the home directory
        in_place = first and not target["host"] and (kept or target["path"] == os.devnull)
        removed = letter in (job.remove or "")
        streams.append(Stream(spool=spool, target=target, in_place=in_place, remove_on_success=removed))
    return streams


def _is_default(job: Job, letter: str, path: str) -> bool:
    """PBS lets `-k` override a path that the user gave; here it moves only a file of the default name."""
    return path.endswith(f".{letter}{job.number}" + ("" if job.index is None else f".{job.index}"))


def _shell(job: Job, context: MomContext) -> str:
    choices = [entry.partition("@") for entry in job.shells]
    resolver = PathResolver(job, context)
    for_here = [path for path, _, host in choices if host and resolver.is_here(host)]
    return next(chain(for_here, (path for path, _, host in choices if not host)), "")


def _caller(job: Job, variables: dict[str, str], context: MomContext) -> InteractiveCaller | None:
    if job.interactive is None:
        return None
    here = LOOPBACK_VARIABLE in variables and PathResolver(job, context).is_here(job.owner_host)
    host = "127.0.0.1" if here else job.owner_host
    token = variables.get(TOKEN_VARIABLE, "")
    run = variables.get(RUN_VARIABLE, "")
    allowed = context.config.unproven_interactive
    caller = InteractiveCaller(
        host=host, port=job.interactive, token=token, run=run, unproven_allowed=allowed
    )
    if token and x11.COOKIE_VARIABLE in variables:
        caller["x11_cookie"] = variables[x11.COOKIE_VARIABLE]
    return caller


def _prologue(job: Job, home: MomHome) -> list[str]:
    path = _trusted(f"{home.private}/prologue")
    return [path, job.id, job.user, job.group] if path else []


def _epilogue(job: Job, home: MomHome) -> list[str]:
    """The supervisor adds the session, the usage and the exit status."""
    if not (path := _trusted(f"{home.private}/epilogue")):
        return []
    limits = ",".join(f"{name}={format_resource(name, value)}" for name, value in job.resources.items())
    return [path, job.id, job.user, job.group, job.name, limits, job.queue, job.account or "null"]


def _trusted(path: str) -> str:
    try:
        found = os.stat(path)
    except OSError:
        return ""
    if found.st_uid in (0, os.getuid()) and found.st_mode & stat.S_IXUSR and not found.st_mode & 0o022:
        return path
    log.error("skipping %s: it must be executable, ours, and writable by nobody else", path)
    return ""
