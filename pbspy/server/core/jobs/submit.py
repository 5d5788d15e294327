"""From a client's request to a queued job: `draft`, the queuejob hooks, `prepare`, `enqueue`."""

from collections.abc import Sequence
from typing import NamedTuple

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import Change, Role
from pbspy.model.job import Dependency, Job
from pbspy.model.job_attributes import AFTER_KINDS, JOB_ATTRIBUTES
from pbspy.model.record import replace
from pbspy.server.core import quarantine
from pbspy.server.core.access import Caller, admits, require_holds
from pbspy.server.core.jobs import accounting, admit, delete, depend, lifecycle, route
from pbspy.server.core.jobs.dependencies import conditions, holds
from pbspy.server.core.jobs.dependencies.targets import Targets
from pbspy.server.core.jobs.paths import with_paths
from pbspy.server.core.state import Numbers, State
from pbspy.server.core.txn import JobNews, Txn

NUMBERS_AT_ONCE = 1000
_BLANK = Job(id="", number=0)


class Account(NamedTuple):
    """What the system's user database says of a name."""

    uid: int
    group: str
    groups: tuple[str, ...]


def draft(state: State, caller: Caller, attributes: Sequence[Change]) -> Job:
    """The client's attributes and nothing else. Of the state it reads only the catalog, so a thread may."""
    # Clients send these two, but the server knows better.
    given = [change for change in attributes if change[0] not in ("Submit_Host", "array")]
    job = JOB_ATTRIBUTES.apply(_BLANK, given, caller.role, state.catalog, creating=True)
    require_holds(caller, job.holds)
    return replace(job, owner=caller.user, owner_host=caller.host)


def prepare(state: State, job: Job, destination: str, account: Account | None) -> Job:
    """The job as its queue would take it now, or the refusal."""
    job = with_identity(state, job, account)
    if job.max_run_subjobs is not None and not job.array:
        raise PbsError(errors.NOT_AN_ARRAY, hint="max_run_subjobs needs -J")
    if job.interactive is not None:
        if job.array:
            raise BadValue("an array cannot be interactive")
        job = replace(job, rerunnable=False)
    job = admit.admit(state, job, admit.find_queue(state, destination))
    if job.in_routing_queue:
        route.check_routable(state, job)
    return job


def with_identity(state: State, job: Job, account: Account | None) -> Job:
    """A job runs as its owner, with the owner's first group unless it names another."""
    server = state.server
    owner = job.owner
    if _for_this_host(job.user_list, server.name) not in (None, owner):
        raise PbsError(errors.BAD_USER, hint="a job runs as the user who submitted it")
    if account is None:
        raise PbsError(errors.BAD_USER, hint=f"{owner} has no account on {server.name}")
    if state.owner not in ("root", owner):
        raise PbsError(
            errors.BAD_USER, hint=f"this cluster runs only the jobs of {state.owner}, who started it"
        )
    if (
        account.uid == 0
        and not state.is_own_host(job.owner_host)
        and not admits(server.acl_roots, [owner], job.owner_host)
    ):
        raise PbsError(errors.BAD_USER, hint=f"{owner}@{job.owner_host} is not in the server's acl_roots")
    group = _for_this_host(job.group_list, server.name) or account.group
    if group not in account.groups:
        raise PbsError(errors.BAD_GROUP, hint=f"{owner} is not in the group {group}")
    return replace(job, user=owner, group=group, groups=account.groups)


def take_number(txn: Txn) -> int:
    """Numbers are stored ahead, so that none is reused after a crash. As in PBS, blocks end at round ones."""
    state = txn.state
    quarantine.require_numbers(state)
    if state.next_number >= state.numbers.reserved:
        txn.put(Numbers(reserved=(state.next_number // NUMBERS_AT_ONCE + 1) * NUMBERS_AT_ONCE))
    number = state.next_number
    txn.set_field(state, "next_number", number + 1)
    return number


def return_numbers(txn: Txn) -> None:
    """At a clean stop, so that the next job's number follows on."""
    if not txn.state.quarantine_of("numbers", Numbers().name):
        txn.put(Numbers(reserved=txn.state.next_number))


def numbered(state: State, job: Job, number: int) -> Job:
    job = replace(job, id=f"{number}{'[]' if job.array else ''}.{state.server.name}", number=number)
    return with_paths(job)


def enqueue(txn: Txn, caller: Caller, job: Job, script: bytes, targets: Targets | None) -> Job:
    """`job` comes from `prepare`. `targets` has its dependencies, if it has any."""
    state = txn.state
    admit.check_room(state, job, state.queues[job.queue])
    added = f"PBS_O_QUEUE={job.queue},PBS_O_HOST={job.owner_host}".encode()
    job = replace(
        job,
        variables=b",".join(filter(None, (job.variables, added))),
        created=txn.now,
        queued=txn.now,
        rank=route.next_rank(txn),
        unvetted=state.has_postqueue_hooks,
    )
    if targets:
        given = job.depend[: conditions.PAGE]
        job, unmeetable = depend.attach(txn, caller, replace(job, depend=()), targets)
        job = conditions.in_full(state, holds.save(txn, job))
    else:
        job = lifecycle.save(txn, job)
        unmeetable = ""
    if script:
        txn.scripts[job.number] = script
    accounting.queued(txn, job)
    txn.events.append(JobNews("queued", job))
    if unmeetable:
        txn.hints.append(f"{job.id} was deleted at once: {unmeetable}")
        delete.abort(txn, _showing(state.jobs[job.id], given), unmeetable, "dependency")
    return job


def _showing(job: Job, given: tuple[Dependency, ...]) -> Job:
    """For the history, where PBS shows a job that was deleted at once with what it was to wait for."""
    if job.depend:
        return job
    is_held = any(each.kind in AFTER_KINDS for each in given)
    first_eligible = None if is_held else job.first_eligible
    return replace(job, depend=given, dependent=is_held, first_eligible=first_eligible)


def with_hook_changes(state: State, job: Job, changes: Sequence[Change]) -> Job:
    """Checked like a manager's. What a hook sets is the job's own from then on."""
    named = {resource.lower() for name, resource, _, _ in changes if name == "Resource_List"}
    if "select" in named:
        job = replace(job, resources={n: v for n, v in job.resources.items() if n not in ("nodes", "procs")})
    job = replace(job, derived=tuple(name for name in job.derived if name.lower() not in named))
    return JOB_ATTRIBUTES.apply(job, changes, Role.MANAGER, state.catalog, creating=True)


def advice(job: Job, attributes: Sequence[Change]) -> list[str]:
    """Warnings about a job that was accepted."""
    # Every qsub sends this one.
    given = [each for each in attributes if not (each[0] == "Checkpoint" and each[2] == "u")]
    notes = JOB_ATTRIBUTES.warnings(given)
    blank = [each[1] for each in attributes if each[0] == "Resource_List" and each[1] and not each[2]]
    notes += [f"-l {name} has no value, and so asks for nothing" for name in dict.fromkeys(blank)]
    if "pmem" in job.resources and "mem" not in job.resources:
        notes.append("pmem limits each process but sets no memory aside; ask for mem as well")
    return notes


def _for_this_host(entries: tuple[str, ...], host: str) -> str | None:
    """Of NAME[@HOST] entries, the one for `host`, else the one for any."""
    names = {}
    for entry in entries:
        name, _, place = entry.partition("@")
        names[place and place.partition(".")[0]] = name
    return names.get(host, names.get("", names.get("*")))
