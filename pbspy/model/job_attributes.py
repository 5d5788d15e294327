"""The attributes of a job."""

from collections.abc import Sized
from functools import partial

from pbspy.ifl.errors import BadValue
from pbspy.model.attributes import Attribute, AttributeTable, Role
from pbspy.model.chunks import format_placement, format_select
from pbspy.model.environment import find_variable, format_variables
from pbspy.model.indices import IndexSet
from pbspy.model.job import Array, Dependency, Job, JobName, Substate
from pbspy.model.kinds import (
    BOOLEAN,
    DURATION,
    INTEGER,
    MAX_RAW,
    POSITIVE,
    RAW,
    RESOURCES,
    TEXT,
    TIME,
    VARIABLES,
    WORDS,
    Kind,
    integer,
    list_of,
    matching,
    one_of,
    text_of,
)
from pbspy.model.run import Phase, format_seats, json_object
from pbspy.model.values import MAX_HOST, MAX_TEXT, Resources, check_length, parse_text, parse_words

AFTER_KINDS = ("after", "afterok", "afternotok", "afterany", "aftercorr")
BEFORE_KINDS = ("before", "beforeok", "beforenotok", "beforeany")
DEPENDENCY_KINDS = (*AFTER_KINDS, *BEFORE_KINDS, "on", "runone")
MAX_DEPENDENCIES = 50_000
MAX_NAME = 236  # characters
MAX_PATH = 4096
MAX_PROJECT = 1024  # PostgreSQL indexes it, and takes 2,704 bytes
MAX_RECIPIENTS = 100
MAX_ADDRESS = 320
MAX_STAGED = 5000
MAX_SHELLS = 1000
_BEFORE_STAGEIN = 11  # the substate in which PBS shows a queued job that has files to stage in
MAX_RUN_COUNT = 2**31 - 1


def parse_holds(text: str) -> str:
    if text != "n" and not (text and set(text) <= set("sou")):
        raise BadValue(f"{text!r} is not n, or letters of u, o and s")
    return "".join(letter for letter in "sou" if letter in text)


def parse_depend(text: str) -> tuple[Dependency, ...]:
    found: list[Dependency] = []
    for clause in parse_words(text):
        word, *targets = clause.replace("\\:", "\0").split(":")
        # Torque has a second set of words for arrays.
        kind = word.lower().removesuffix("array").replace("start", "")
        if kind not in DEPENDENCY_KINDS or not targets:
            raise BadValue(f"{clause!r} is not TYPE:JOB with a type from {', '.join(DEPENDENCY_KINDS)}")
        for target in (target.replace("\0", ":") for target in targets):
            name = JobName.parse(target)
            if not name or name.is_range or (kind == "on" and not target.isdigit()):
                raise BadValue(f"{target!r} is not {'a count' if kind == 'on' else 'one job'}")
            found.append(Dependency(kind, target))
            _check_depend(found)
    return tuple(found)


def format_depend(depend: tuple[Dependency, ...]) -> str:
    targets: dict[str, list[str]] = {}
    for each in depend:
        server = each.target.partition(".")[2]
        targets.setdefault(each.kind, []).append(f"{each.target}@{server}" if server else each.target)
    return ",".join(":".join([kind, *targets[kind]]) for kind in DEPENDENCY_KINDS if kind in targets)


def _parse_array(text: str) -> Array:
    indices = IndexSet.parse(text)
    return Array("".join(text.split()), indices, indices)


def _parse_umask(text: str) -> int:
    return int(matching(r"0*[0-7]{1,3}", "an octal umask such as 022").parse(text))


def _holds(job: Job) -> str:
    return ("s" + job.holds.lstrip("s") if job.dependent else job.holds) or "n"


def _substate(job: Job) -> int:
    return _BEFORE_STAGEIN if job.stagein and job.substate == Substate.QUEUED else job.substate


def _resources_used(job: Job) -> Resources | None:
    run = job.run
    if not run or not (run.usage or run.phase > Phase.ORDERED):
        return None
    used = run.resources_used()
    if any(usage.extra for usage in run.usage.values()):
        # PBS shows JSON inside single quotes.
        used |= {name: f"'{value}'" for name, value in used.items() if json_object(value) is not None}
    return used


def _parse_executable(text: str) -> str:
    bare = text.removeprefix("<jsdl-hpcpa:Executable>").removesuffix("</jsdl-hpcpa:Executable>")
    if not bare:
        raise BadValue("it names no program")
    return parse_text(bare)


def _parse_path(text: str) -> str:
    if not text:
        raise BadValue("it is no path")
    return parse_text(text)


def split_path(text: str) -> tuple[str, str]:
    """Of [HOST:]PATH."""
    host, colon, path = text.partition(":")
    return (host, path) if colon and "/" not in host else ("", text)


def check_path(text: str) -> None:
    if 4 * len(text) > MAX_HOST:
        host, path = split_path(text)
        check_length(host, MAX_HOST)
        check_length(path, MAX_PATH)


def _check_depend(depend: Sized) -> None:
    if len(depend) > MAX_DEPENDENCIES:
        raise BadValue(f"a job may depend on at most {MAX_DEPENDENCIES} others")


HOLDS = Kind(parse_holds)
DEPEND = Kind(parse_depend, format_depend, 4 << 20, _check_depend)
NAME = matching(rf"\S(.{{0,{MAX_NAME - 2}}}\S)?", f"a name of 1 to {MAX_NAME} characters")
PATH = Kind(_parse_path, check=check_path)
PORT = integer(0, 65535)
MAIL_POINTS = matching(r"n|j*[abe][abej]*", "n, or letters of a, b, e and j")
# NAME[@HOST], but nothing that a mailer takes for an option, a file or a pipe, nor a header's encoded word.
_ADDRESS = r"(?![-/.]|.*=\?)[-\w.!#$%&'*+/=?^`{}~]+(@([\w${][-\w.${}]*|\[[0-9.]+\]))?"
ADDRESSES = list_of(
    matching(_ADDRESS, "a mail address such as alice@example.org", MAX_ADDRESS), MAX_RECIPIENTS
)
STAGED_FILES = list_of(matching(r"[^@]+@[^:]+:.+", "LOCAL@HOST:REMOTE"), MAX_STAGED)
SHELLS = list_of(matching(r"/.*", "the full path of a shell"), MAX_SHELLS)
_PER_CHUNK = text_of(MAX_RAW)
_NO_X11 = "X11 is forwarded only by pbspy's own qsub"

_shown = Attribute
_users = partial(Attribute, write=Role.USER)
_live = partial(Attribute, write=Role.USER, while_running=True)
_managers_see = partial(Attribute, read=Role.MANAGER)


def _origin(job: Job) -> bytes | None:
    """Workflow tools find their jobs by this folder, and expect another of PBS's variables after it."""
    folder = find_variable(job.variables, b"PBS_O_WORKDIR")
    if folder is None:
        return None
    return format_variables({b"PBS_O_WORKDIR": folder, b"PBS_O_HOST": job.owner_host.encode()})


JOB_ATTRIBUTES = AttributeTable(
    Job,
    _live("Job_Name", NAME, field="name"),
    _shown("Job_Owner", TEXT, compute=lambda job: f"{job.owner}@{job.owner_host}"),
    _shown("resources_used", RESOURCES, compute=_resources_used),
    _shown("job_state", TEXT, field="state"),
    _shown("queue", TEXT),
    _shown("server", TEXT, compute=lambda job: job.server),
    _users("Account_Name", TEXT, field="account"),
    _live(
        "Checkpoint",
        matching(r"[nsuc]|[cw]=\d+|w", "a checkpoint interval"),
        inert="jobs are not checkpointed",
    ),
    _shown("ctime", TIME, field="created"),
    _users("depend", DEPEND),
    _live("Error_Path", PATH, field="error_path"),
    _shown("exec_host", _PER_CHUNK, compute=lambda job: job.run and format_seats(job.run.seats)),
    _shown("exec_vnode", _PER_CHUNK, compute=lambda job: job.run and format_placement(job.run.placement)),
    _live("Execution_Time", TIME, field="not_before"),
    _users("group_list", WORDS),
    _live("Hold_Types", HOLDS, field="holds", compute=_holds),
    _shown("interactive", Kind(PORT.parse, lambda _: "True"), at_creation=True),
    _users("Join_Path", matching("oe|eo|n", "oe, eo or n"), field="join"),
    _users("Keep_Files", matching("n|[oed]{1,3}", "n, or letters of o, e and d"), field="keep"),
    _live("Mail_Points", MAIL_POINTS, field="mail_points"),
    _live("Mail_Users", ADDRESSES, field="mail_users"),
    _shown("mtime", TIME, field="modified"),
    _users("no_stdio_sockets", BOOLEAN, inert="tasks' output does not use sockets of its own"),
    _live("Output_Path", PATH, field="output_path"),
    _live("Priority", integer(-1024, 1023), field="priority"),
    _shown("qtime", TIME, field="queued"),
    _users("Remove_Files", matching("[oe]{1,2}", "o, e or oe"), field="remove"),
    _live("Rerunable", BOOLEAN, field="rerunnable"),
    _live("Resource_List", RESOURCES, field="resources"),
    _managers_see("schedselect", _PER_CHUNK, compute=lambda job: format_select(job.chunks)),
    _shown(
        "stime", TIME, compute=lambda job: job.run.started if job.run else job.array and job.array.started
    ),
    _shown("obittime", TIME, compute=lambda job: job.run and job.ended),
    _shown("session_id", INTEGER, compute=lambda job: job.run and job.run.session_id),
    _live("Shell_Path_List", SHELLS, field="shells"),
    _users("sandbox", one_of("HOME", "PRIVATE", "O_WORKDIR")),
    _shown("jobdir", TEXT, compute=lambda job: job.run and job.run.directory),
    _users("stagein", STAGED_FILES),
    _users("stageout", STAGED_FILES),
    _shown("substate", INTEGER, compute=_substate),
    _users("User_List", WORDS, field="user_list"),
    _users("Variable_List", VARIABLES, field="variables", secret=True, for_others=_origin),
    _managers_see("euser", TEXT, field="user"),
    _managers_see("egroup", TEXT, field="group"),
    _managers_see("hashname", TEXT, compute=lambda job: job.run and job.id),
    _managers_see("queue_rank", INTEGER, field="rank"),
    _managers_see("queue_type", TEXT, compute=lambda job: "R" if job.in_routing_queue else "E"),
    _managers_see("sched_hint", INTEGER, Role.MANAGER, inert="no policy reads it"),
    _shown("comment", TEXT, Role.OPERATOR, while_running=True),
    _shown("etime", TIME, field="first_eligible"),
    _shown("reserve_ID", TEXT),
    _users("gridname", TEXT, inert="there is no grid interface"),
    _users("umask", Kind(_parse_umask)),
    _shown("block", PORT, at_creation=True),
    _live("run_count", integer(0, MAX_RUN_COUNT)),
    _shown("eligible_time", DURATION, Role.OPERATOR, "accrued", while_running=True),
    _managers_see("accrue_type", INTEGER),
    _shown("Stageout_status", INTEGER, field="stageout_status"),
    _shown("Exit_status", INTEGER, field="exit_status"),
    _users("Submit_arguments", RAW, field="submit_arguments", secret=True),
    _users("executable", text_of(MAX_TEXT, _parse_executable)),
    _users("argument_list", RAW, field="arguments", secret=True),
    _shown("array", BOOLEAN, compute=lambda job: job.array and True),
    _shown("array_id", TEXT, compute=lambda job: job.array_id),
    _shown("array_index", INTEGER, field="index"),
    _shown("array_state_count", TEXT),
    _shown(
        "array_indices_submitted",
        Kind(_parse_array, lambda array: str(array.submitted), 1 << 20),
        field="array",
        at_creation=True,
    ),
    _shown("array_indices_remaining", TEXT),
    _shown("estimated", RESOURCES, Role.MANAGER, while_running=True),
    _shown("history_timestamp", TIME, field="ended"),
    _users("project", matching(r".+", "a project name", MAX_PROJECT)),
    _shown("forward_x11_cookie", TEXT, Role.USER, refused=_NO_X11),
    _shown("forward_x11_port", PORT, at_creation=True, refused=_NO_X11),
    _managers_see("run_version", INTEGER, compute=lambda job: job.attempts or None),
    _shown("gui", BOOLEAN, at_creation=True, refused="it is for Windows"),
    _managers_see("topjob", BOOLEAN),
    _managers_see("topjob_ineligible", BOOLEAN, Role.MANAGER, while_running=True),
    _managers_see("resources_released", _PER_CHUNK),
    _managers_see("resource_released_list", RESOURCES),
    _live("release_nodes_on_stageout", BOOLEAN),
    _live("tolerate_node_failures", TEXT, refused="a job that loses a node is ended or requeued"),
    _shown("Submit_Host", TEXT, field="owner_host"),
    _users("credential_id", TEXT, refused="Kerberos credentials are not renewed"),
    _users("create_resv_from_job", BOOLEAN),
    _live("max_run_subjobs", POSITIVE),
    _users("init_work_dir", matching(r"/.*", "a full path", MAX_PATH), field="workdir"),
)
