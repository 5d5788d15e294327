"""From a client's request to a reservation: `read_terms`, the resvsub hooks, `prepare`, `create`."""

from collections.abc import Sequence
from math import ceil

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import Change, Role
from pbspy.model.chunks import Chunk, Place, format_select
from pbspy.model.job import Job
from pbspy.model.kinds import with_user
from pbspy.model.record import replace
from pbspy.model.reservation import ENDLESS, Extent, Occurrence, Reservation, Schedule, Terms, id_letter
from pbspy.model.reservation_attributes import TERMS
from pbspy.model.resources import by_name
from pbspy.model.site import Queue
from pbspy.model.values import LAST_TIME, MAX_DURATION, Resources, amount, format_duration
from pbspy.server.core.access import Caller, admits, admits_host, require, the_server
from pbspy.server.core.indexes.reservations import Notice
from pbspy.server.core.jobs import demand, submit
from pbspy.server.core.reservations import caps, clashes, confirm, conversion, maintenance, records
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

# A start is given to the minute, and the minute that is passing still counts.
LATENESS = 60
ASAP_IDLE_TIME = 600
# Clients send these, but the server knows better.
_WORKED_OUT = ("Submit_Host", "reserve_standing", "reserve_count")
_TIMES = ("reserve_start", "reserve_end", "reserve_duration")
_WALLTIMES = ("walltime", "min_walltime", "max_walltime", "soft_walltime")


def read_terms(state: State, role: Role, attributes: Sequence[Change], base: Terms | None = None) -> Terms:
    # The stock client copies the job's resources and makes up a start. Here the job itself is read.
    ignored = set(_WORKED_OUT)
    if any(change[0] == "qmove" for change in attributes):
        ignored.update(_TIMES, ["Resource_List"])
    given = [change for change in attributes if change[0] not in ignored]
    return TERMS.apply(base or Terms(), given, role, state.catalog, creating=True)


def prepare(
    state: State,
    now: int,
    caller: Caller,
    terms: Terms,
    account: submit.Account | None,
    *,
    hosts: bool = False,
    occurrences: list[Occurrence] | None = None,
) -> Reservation:
    """The reservation as it would be requested, or the refusal. Its id is only its letter so far.

    `hosts` is for maintenance. The caller may have the `occurrences_of` the terms already.
    """
    if len([kind for kind in (hosts, terms.queued_job, terms.running_job) if kind]) > 1:
        raise BadValue("a reservation is for maintenance, for a queued job or for a running job")
    asker = Job(id="", number=0, owner=caller.user, owner_host=caller.host)
    asker = replace(asker, user_list=terms.user_list, group_list=terms.group_list)
    if hosts:
        require(caller, Role.OPERATOR)
        owner = replace(asker, group=account.group if account else "")
    else:
        owner = conversion.job_for(state, caller, terms) or submit.with_identity(state, asker, account)
        check_access(state, caller, account)
    if owner.id:
        terms, extent, place, occurrences = _around(state, now, terms, owner)
    else:
        extent, place = settle(state, terms.resources | ({"place": "exclhost"} if hosts else {}))
        occurrences = occurrences or occurrences_of(now, terms)
    if hosts:
        placement = maintenance.whole_hosts(state, extent)
        occurrences = [Occurrence(start, end, placement) for start, end, _ in occurrences]
    draft = Reservation(
        id=id_letter(maintenance=hosts, standing=len(occurrences) > 1),
        owner=owner.owner,
        owner_host=owner.owner_host,
        group=owner.group,
        terms=_kept(terms, owner, standing=len(occurrences) > 1),
        place=place,
        extent=extent,
        schedule=Schedule.of(occurrences),
        count=len(occurrences),
        capped=caller.role == Role.USER,
    )
    caps.check_share(state, draft)
    caps.check_request(state, draft)
    if owner.id:
        conversion.require_welcome(state, draft, owner, forced=caller.role == Role.MANAGER)
    return draft


def take_name(txn: Txn, draft: Reservation) -> str:
    """For its queue."""
    while (name := f"{draft.id}{submit.take_number(txn)}") in txn.state.queues:
        pass
    return name


def create(
    txn: Txn, caller: Caller, draft: Reservation, patience: int | None, name: str | None = None
) -> Reservation:
    """`draft` comes straight from `prepare`. One that names its nodes needs no scheduler."""
    state = txn.state
    queue = take_name(txn, draft) if name is None or name in state.queues else name
    draft = replace(draft, id=f"{queue}.{state.server.name}", created=txn.now, modified=txn.now)
    if draft.terms.running_job:
        confirm.require_reservable(state, draft, state.reserved.first_footprint(draft))
        clashes.check(state, txn.now, draft, draft)
    draft = records.save(txn, draft, give_up_at=deadline(txn, patience))
    records.account_request(txn, caller, draft, patience)
    txn.notices.append(Notice("requested", draft, _times(draft)))
    if draft.schedule.first.placement:
        confirm.grant(txn, caller if draft.maintenance else the_server(state), draft, draft)
    return state.reservations.get(draft.id, draft)


def _times(reservation: Reservation) -> str:
    (start, end, _), terms = reservation.schedule.first, reservation.terms
    text = f"start={records.logged_time(start)} end={records.logged_time(end)}"
    if terms.rule:
        text += f" recurrence_rrule={terms.rule}"
    if terms.zone:
        text += f" timezone={terms.zone}"
    return text


def deadline(txn: Txn, patience: int | None) -> int | None:
    return ceil(txn.clock - patience) if patience is not None and patience < 0 else None


def settle(state: State, asked: Resources) -> tuple[Extent, Place]:
    """With the server's defaults and the totals, as for a job."""
    if "min_walltime" in asked or "max_walltime" in asked:
        raise PbsError(errors.SHRINKING_RESERVATION)
    if "soft_walltime" in asked:
        raise BadValue("a reservation has no soft_walltime")
    job_wide = [name for name in asked if state.catalog[name].in_chunk]
    if job_wide and "select" in asked:
        raise PbsError(errors.NOT_A_JOB_RESOURCE, hint=f"put {job_wide[0]} in select").about(
            job_wide[0], ": "
        )
    is_unshaped = asked.keys().isdisjoint(("select", "nodes", "procs"))
    if is_unshaped and not job_wide:
        defaults = state.server.resources_default
        chunk = {name: value for name, value in defaults.items() if state.catalog[name].in_chunk}
        asked = asked | {"select": defaults.get("select", str(Chunk(1, chunk or {"ncpus": 1})))}
    job = demand.settle(state, Job(id="", number=0, resources=asked), Queue(name="", reservation="R"))
    if is_unshaped and job_wide and state.server.resources_default.keys().isdisjoint(("place", "nodes")):
        # PBS packs the one chunk of a job, but not that of a reservation.
        job = replace(
            job, resources=job.resources | {"place": "free"}, place=replace(job.place, arrangement="free")
        )
    return _extent(job.resources, job), job.place


def window(now: int, start: int | None, end: int | None, duration: int | None) -> tuple[int, int]:
    """From any two of the three."""
    if start is None and end is not None and duration is not None:
        start = end - duration
    elif end is None and start is not None and duration is not None:
        end = start + duration
    if start is None or end is None:
        raise PbsError(errors.BAD_TIME, hint="give two of start (-R), end (-E) and duration (-D)")
    for wrong, hint in (
        (duration not in (None, end - start), "the duration is not the time from the start to the end"),
        (end <= start, "the end is not after the start"),
        (end <= now, "the end has passed"),
        (end > LAST_TIME, "the end is after the year 3000"),
        (end - start > MAX_DURATION, f"a reservation may last {format_duration(MAX_DURATION)}"),
    ):
        if wrong:
            raise PbsError(errors.BAD_TIME, hint=hint)
    return start, end


def require_upcoming(now: int, start: int) -> None:
    if start < now - LATENESS:
        raise PbsError(errors.BAD_TIME, hint="the start has passed; -R now starts at once")


def duration_of(terms: Terms) -> int | None:
    if "walltime" not in terms.resources:
        return terms.duration
    walltime = int(amount(terms.resources["walltime"]))
    if terms.duration not in (None, walltime):
        raise PbsError(errors.BAD_TIME, hint="the duration and the walltime differ")
    return walltime


def check_access(state: State, caller: Caller, account: submit.Account | None) -> None:
    server = state.server
    groups = account.groups if account else ()
    if not server.resv_enable:
        raise PbsError(errors.RESERVATION_USER, f"reservations disallowed on {server.name}")
    if server.acl_resv_host_enable and not admits_host(server.acl_resv_hosts, caller.host):
        raise PbsError(errors.RESERVATION_HOST, hint=f"{caller.host} is not in acl_resv_hosts")
    if server.acl_resv_group_enable and not admits(server.acl_resv_groups, groups, caller.host):
        raise PbsError(errors.RESERVATION_GROUP, hint=f"no group of {caller.user} is in acl_resv_groups")
    if server.acl_resv_user_enable and not admits(server.acl_resv_users, [caller.user], caller.host):
        raise PbsError(errors.RESERVATION_USER, hint=f"{caller} is not in acl_resv_users")


def occurrences_of(now: int, terms: Terms) -> list[Occurrence]:
    """For a rule this is slow. It needs no state, so a thread can do it."""
    start, end = window(0 if terms.rule else now, terms.start, terms.end, duration_of(terms))
    starts = [start]
    if terms.rule:
        from pbspy.model.recurrence import expand

        starts = expand(terms.rule, terms.zone, start, end - start)
    if terms.start is None and starts[0] < now:
        raise PbsError(errors.BAD_TIME, hint="the duration is longer than the time until the end")
    require_upcoming(now, starts[0])
    window(now, starts[0], None, end - start)
    return [Occurrence(each, each + end - start) for each in starts]


def _around(state: State, now: int, terms: Terms, job: Job) -> tuple[Terms, Extent, Place, list[Occurrence]]:
    if terms.rule or terms.resources or (terms.start, terms.end, terms.duration) != (None, None, None):
        raise BadValue("a reservation for a job takes its resources and its time from the job")
    needs = {
        name: value
        for name, value in job.resources.items()
        if name == "place" or not state.catalog[name].in_chunk or state.catalog[name].counted_on_nodes
    }
    select = str(job.resources["select"]) if "select" not in job.derived else format_select(job.chunks)
    extent = _extent(needs | {"select": select}, job)
    if job.run:
        if job.walltime is None:
            raise PbsError(errors.BAD_TIME, hint=f"{job.id} has no walltime for the reservation to take")
        start, end = window(now, job.run.started, None, job.run.paused + job.walltime)
        return (
            replace(terms, running_job=job.id),
            extent,
            job.place,
            [Occurrence(start, end, job.run.placement)],
        )
    length = max(1, int(amount(job.resources.get("walltime", job.resources.get("min_walltime", ENDLESS)))))
    idle_time = ASAP_IDLE_TIME if terms.idle_time is None else terms.idle_time
    terms = replace(terms, queued_job=job.id, idle_time=idle_time)
    return terms, extent, job.place, [Occurrence(*window(now, now, None, length))]


def _extent(resources: Resources, job: Job) -> Extent:
    return Extent(by_name({name: v for name, v in resources.items() if name not in _WALLTIMES}), job.chunks)


def _kept(terms: Terms, owner: Job, *, standing: bool) -> Terms:
    entry = f"{owner.owner}@{owner.owner_host}"
    return replace(
        terms,
        start=None,
        end=None,
        duration=None,
        resources={},
        users=with_user(terms.users, entry),
        rule=terms.rule if standing else None,
        zone=terms.zone if standing else None,
    )
