"""Complete what a job asks for: defaults, a select statement, chunks and totals."""

from typing import Any

import msgspec

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model import torque
from pbspy.model.chunks import Chunk
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.resources import Catalog, by_name, find_resource
from pbspy.model.site import Queue
from pbspy.model.values import Resources, amount, bounded, plus
from pbspy.server.core.state import State

_REMEMBERED, _LONGEST_REMEMBERED = 1000, 1000
MAX_RANKS = 10_000_000
_SIZE_STATEMENTS = ("select", "nodes", "procs")


def own_resources(job: Job) -> Resources:
    return {name: value for name, value in job.resources.items() if name not in job.derived}


def settle(state: State, job: Job, queue: Queue) -> Job:
    """Work out afresh, from the job's own resources, what it asks for in `queue`."""
    own = own_resources(job)
    # Most jobs ask for what an earlier one did. They then share its records, too.
    key = msgspec.msgpack.encode((own, queue.name, job.array is None))
    fields = state.settled.get(key) or _worked_out(state, job, own, queue)
    if len(key) < _LONGEST_REMEMBERED:
        if len(state.settled) >= _REMEMBERED:
            state.settled.clear()
        state.settled[key] = fields
    return replace(job, **fields)


def _worked_out(state: State, job: Job, own: Resources, queue: Queue) -> dict[str, Any]:
    # Loaded on first use: lark would otherwise be a third of the server's start-up.
    from pbspy.model.grammar import parse_place, parse_select

    catalog, defaults = state.catalog, _defaults(state, queue)
    own, select, place = _statements(own, defaults, catalog)
    chunk_defaults = queue.default_chunk | {
        name: value for name, value in state.server.default_chunk.items() if name not in queue.default_chunk
    }
    count = int(amount(chunk_defaults.pop("nchunk", 1)))
    chunks = tuple(
        Chunk(
            chunk.count,
            chunk.resources | {n: v for n, v in chunk_defaults.items() if n not in chunk.resources},
        )
        for chunk in parse_select(select, catalog, count)
    )
    place = str(own.get("place") or place)
    resources = by_name(defaults | own | totals(chunks, catalog) | {"select": select, "place": place})
    if own.get("nodect", resources["nodect"]) != resources["nodect"]:
        hint = "nodect follows from the number of chunks; ask with select=N"
        raise PbsError(errors.READ_ONLY, hint=hint).about("Resource_List.nodect")
    _check_walltimes(job, resources)
    _check_targets(own, catalog)
    derived = tuple([name for name in resources if name not in own or name == "nodect"])
    parsed = parse_place(place, catalog)
    # Provisioning may reboot the nodes.
    if parsed.sharing != "exclhost" and any("aoe" in chunk.resources for chunk in chunks):
        parsed = replace(parsed, sharing="excl")
    return {"resources": resources, "derived": derived, "chunks": chunks, "place": parsed}


def _check_targets(own: Resources, catalog: Catalog) -> None:
    targets = own.get("preempt_targets")
    for target in targets if isinstance(targets, tuple) else ():
        name, equals, _ = target.partition("=")
        kind, _, resource = name.strip().partition(".")
        if equals and kind.lower() == "resource_list":
            find_resource(catalog, resource)
        elif target.lower() != "none" and not (equals and name.strip().lower() == "queue"):
            hint = f"{target!r} is not queue=NAME, Resource_List.NAME=VALUE or None"
            raise PbsError(errors.BAD_VALUE, hint=hint).about("Resource_List.preempt_targets")


def totals(chunks: tuple[Chunk, ...], catalog: Catalog) -> Resources:
    total: Resources = {"nodect": sum(chunk.count for chunk in chunks)}
    for chunk in chunks:
        for name, value in chunk.resources.items():
            if catalog[name].counted_on_nodes or catalog[name].counted_on_server:
                total[name] = plus(total.get(name), value, chunk.count)
                bounded(int(amount(total[name])), f"the total of {name}")
    if amount(total.get("mpiprocs")) > MAX_RANKS:
        raise BadValue(f"a job may have at most {MAX_RANKS} mpiprocs in all: each is a line of its node file")
    return total


def _defaults(state: State, queue: Queue) -> Resources:
    """A maximum serves as the default where there is none."""
    server = state.server
    if queue.routes:
        return server.resources_default | queue.resources_default
    maxima = {
        n: v for n, v in (server.resources_max | queue.resources_max).items() if state.catalog[n].numeric
    }
    for name in "min_walltime", "max_walltime", "soft_walltime", "nodect", "procs":
        maxima.pop(name, None)
    # A reservation's maxima are its whole size, which few of its jobs want.
    return ({} if queue.reservation else maxima) | server.resources_default | queue.resources_default


def _statements(own: Resources, defaults: Resources, catalog: Catalog) -> tuple[Resources, str, str]:
    """The job's own resources, its select statement, and the place that goes with that."""
    job_wide = {name: value for name, value in own.items() if catalog[name].in_chunk}
    given = [name for name in _SIZE_STATEMENTS if name in own]
    if "min_walltime" in own:
        defaults.pop("walltime", None)
    if len(given) > 1:
        raise PbsError(errors.NODES_WITH_SELECT, hint=f"give {' or '.join(given)}, not both").about(
            given[1], ": "
        )
    if given == ["select"]:
        select = _with_job_wide(str(own["select"]), job_wide, catalog)
        own = {name: value for name, value in own.items() if name not in job_wide} | {"select": select}
        return own, select, str(defaults.get("place", "free"))
    if given == ["nodes"]:
        return own, *torque.convert_nodes(str(own["nodes"]), job_wide, catalog)
    if given == ["procs"]:
        return own, *torque.convert_procs(int(amount(own["procs"])), job_wide, catalog)
    if "select" in defaults and not job_wide:
        return own, str(defaults["select"]), str(defaults.get("place", "free"))
    if "place" in own:
        raise PbsError(errors.PLACE_WITHOUT_SELECT, hint="add one, such as -l select=1:ncpus=1")
    chunk = {name: value for name, value in defaults.items() if catalog[name].in_chunk} | job_wide
    return own, str(Chunk(1, by_name(chunk))), str(defaults.get("place", "pack"))


def _with_job_wide(select: str, job_wide: Resources, catalog: Catalog) -> str:
    """Beside a single chunk, a job-wide resource has only one reading."""
    from pbspy.model.grammar import parse_select

    if not job_wide:
        return select
    chunks = parse_select(select, catalog)
    for name in job_wide:
        if len(chunks) > 1 or chunks[0].count > 1 or name in chunks[0].resources:
            hint = f"give {name} for each chunk, as in select=2:{name}=..."
            raise PbsError(errors.NOT_A_JOB_RESOURCE, hint=hint).about(name, ": ")
    return select + str(Chunk(1, job_wide))[1:]


def _check_walltimes(job: Job, resources: Resources) -> None:
    least, most = resources.get("min_walltime"), resources.get("max_walltime")
    if least is not None or most is not None:
        if job.array:
            raise PbsError(errors.SHRINKING_ARRAY)
        if least is None:
            raise PbsError(errors.MAX_WITHOUT_MIN_WALLTIME)
        if most is not None and amount(least) > amount(most):
            raise PbsError(errors.MIN_ABOVE_MAX_WALLTIME)
        if "soft_walltime" in resources:
            raise PbsError(errors.SOFT_AND_SHRINKING)
    check_soft_walltime(resources)


def check_soft_walltime(resources: Resources) -> None:
    if "walltime" in resources and amount(resources.get("soft_walltime")) > amount(resources["walltime"]):
        raise BadValue("soft_walltime may not exceed walltime")
