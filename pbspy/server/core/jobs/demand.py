"""Complete what a job asks for: defaults, a select statement, chunks and totals."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model import torque
from pbspy.model.chunks import MAX_SELECT, Chunk, select_too_long
from pbspy.model.grammar import parse_place, parse_select
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.resources import Catalog, by_name, find_resource
from pbspy.model.site import Queue
from pbspy.model.values import LARGEST, Resources, amount, total_of
from pbspy.server.core.state import State

_REMEMBERED = 2000
_REMEMBERED_IF_LONG = 16
_LONG_KEY = 1000
MAX_RANKS = 10_000_000
_SIZE_STATEMENTS = ("select", "nodes", "procs")
_NO_DEFAULT_FROM_MAXIMUM = ("min_walltime", "max_walltime", "soft_walltime", "nodect", "procs")


def own_resources(job: Job) -> Resources:
    return {name: value for name, value in job.resources.items() if name not in job.derived}


def settle(state: State, job: Job, queue: Queue) -> Job:
    """Work out afresh, from the job's own resources, what it asks for in `queue`."""
    own = own_resources(job)
    # Most jobs ask for what an earlier one did. They then share its records, too.
    key = msgspec.msgpack.encode((own, queue.name, job.array is None))
    fields = state.settled.get(key) or _remember(state, key, _worked_out(state, job, own, queue))
    return replace(job, **fields)


def read_statement(state: State, own: Resources, queue: Queue) -> None:
    """The slow part of `settle`, which remembers it."""
    _require_defined(own, state.catalog)
    _chunks(state, _statements(state, own, {})[1], queue)


def _remember(state: State, key: bytes, fields: dict[str, Any]) -> dict[str, Any]:
    if len(state.settled) >= (_REMEMBERED if len(key) < _LONG_KEY else _REMEMBERED_IF_LONG):
        state.settled.clear()
    state.settled[key] = fields
    return fields


def _worked_out(state: State, job: Job, own: Resources, queue: Queue) -> dict[str, Any]:
    catalog = state.catalog
    defaults = _defaults(state, queue)
    _require_defined(own, catalog)
    own, select, place = _statements(state, own, defaults)
    chunks, total = _chunks(state, select, queue)
    place = str(own.get("place") or place)
    _check_defaults({name: value for name, value in defaults.items() if name not in own}, catalog)
    resources = by_name(defaults | own | total | {"select": select, "place": place})
    if own.get("nodect", resources["nodect"]) != resources["nodect"]:
        hint = "nodect follows from the number of chunks; ask with select=N"
        raise PbsError(errors.READ_ONLY, hint=hint).about("Resource_List.nodect")
    check_walltimes(job, resources)
    check_targets(own, catalog)
    derived = tuple([name for name in resources if name not in own or name == "nodect"])
    parsed = parse_place(place, catalog)
    # Provisioning may reboot the nodes.
    if parsed.sharing != "exclhost" and any("aoe" in chunk.resources for chunk in chunks):
        parsed = replace(parsed, sharing="excl")
    return {"resources": resources, "derived": derived, "chunks": chunks, "place": parsed}


def _chunks(state: State, select: str, queue: Queue) -> tuple[tuple[Chunk, ...], Resources]:
    """With their totals. A job that is routed tries many queues, which mostly have the same defaults."""
    defaults = _filled(queue.default_chunk, state.server.default_chunk)
    key = msgspec.msgpack.encode((select, defaults))
    if key not in state.settled:
        _check_defaults(defaults, state.catalog)
        count = int(amount(defaults.pop("nchunk", 1)))
        asked = parse_select(select, state.catalog, count)
        # Parts that are written alike are one object, and stay so.
        distinct = {id(chunk): chunk for chunk in asked}
        filled = {at: Chunk(each.count, _filled(each.resources, defaults)) for at, each in distinct.items()}
        chunks = tuple([filled[id(chunk)] for chunk in asked])
        check_expansion(chunks)
        _remember(state, key, {"chunks": chunks, "totals": totals(chunks, state.catalog)})
    return state.settled[key]["chunks"], state.settled[key]["totals"]


def _filled(given: Resources, defaults: Resources) -> Resources:
    """What is given comes first, and wins."""
    return {**given, **defaults, **given}


def check_expansion(chunks: Iterable[Chunk]) -> None:
    """As they are stored, which is about as long as they are written."""
    size = 0
    encode = msgspec.msgpack.Encoder().encode
    for chunk in chunks:
        size += len(encode(chunk.resources))
        if size > MAX_SELECT:
            raise select_too_long()


def _require_defined(own: Resources, catalog: Catalog) -> None:
    """A manager may delete or change a resource while a job is being submitted."""
    for name, value in own.items():
        if name not in catalog or not catalog[name].fits(value):
            hint = f"the resource {name} has been deleted or changed"
            raise PbsError(errors.UNKNOWN_RESOURCE, hint=hint).about(f"Resource_List.{name}")


def _check_defaults(defaults: Resources, catalog: Catalog) -> None:
    """An earlier release may have stored them."""
    for name, value in defaults.items():
        try:
            catalog[name].check(value)
        except BadValue as error:
            error.hint = f"the site's default for {name} is out of bounds: {error.hint}"
            raise error.about(f"Resource_List.{name}") from None


def check_targets(own: Resources, catalog: Catalog) -> None:
    for name in dict.fromkeys(targeted_resources(own)):
        find_resource(catalog, name)
    for target in _targets(own):
        name, equals, _ = target.lower().partition("=")
        known = name.strip() == "queue" or name.strip().partition(".")[0] == "resource_list"
        if not (equals and known) and target.lower() != "none":
            hint = f"{target!r} is not queue=NAME, Resource_List.NAME=VALUE or None"
            raise PbsError(errors.BAD_VALUE, hint=hint).about("Resource_List.preempt_targets")


def targeted_resources(resources: Resources) -> Iterator[str]:
    """The resources that `preempt_targets` names."""
    for target in _targets(resources):
        name, equals, _ = target.partition("=")
        kind, _, resource = name.strip().partition(".")
        if equals and kind.lower() == "resource_list":
            yield resource


def _targets(resources: Resources) -> tuple[str, ...]:
    targets = resources.get("preempt_targets")
    return targets if isinstance(targets, tuple) else ()


def totals(chunks: tuple[Chunk, ...], catalog: Catalog) -> Resources:
    # Chunks that are alike mostly share their resources, which are then gone through once.
    counts: Counter[int] = Counter()
    for chunk in chunks:
        counts[id(chunk.resources)] += chunk.count
    parts: defaultdict[str, list[Any]] = defaultdict(list)
    for at, resources in {id(chunk.resources): chunk.resources for chunk in chunks}.items():
        for name, value in resources.items():
            parts[name].append((value, counts[at]))
    total: Resources = {"nodect": counts.total()}
    for name, found in parts.items():
        if catalog[name].counted_on_nodes or catalog[name].counted_on_server:
            total[name] = total_of([value if count == 1 else value * count for value, count in found])
            if amount(total[name]) > LARGEST:
                raise BadValue(f"the total of {name} is too large; the limit is {LARGEST}")
    if amount(total.get("mpiprocs")) > MAX_RANKS:
        raise BadValue(f"a job may have at most {MAX_RANKS} mpiprocs in all: each is a line of its node file")
    return total


def _defaults(state: State, queue: Queue) -> Resources:
    """A maximum serves as the default where there is none."""
    server = state.server
    catalog = state.catalog
    maxima: Resources = {}
    # A reservation's maxima are its whole size, which few of its jobs want.
    if not queue.routes and not queue.reservation:
        maxima = {
            name: value
            for name, value in (server.resources_max | queue.resources_max).items()
            if catalog[name].numeric and name not in _NO_DEFAULT_FROM_MAXIMUM
        }
    defaults = maxima | server.resources_default | queue.resources_default
    # An earlier release took any duration, and a huge one only ever meant "no limit".
    for name, value in defaults.items():
        if catalog[name].type == "duration":
            defaults[name] = min(amount(value), catalog[name].longest_duration)
    return defaults


def _statements(state: State, own: Resources, defaults: Resources) -> tuple[Resources, str, str]:
    """The job's own resources, its select statement, and the place that goes with that."""
    catalog = state.catalog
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
        key = msgspec.msgpack.encode((job_wide, own["nodes"]))
        if key not in state.settled:
            _remember(state, key, {"converted": torque.convert_nodes(str(own["nodes"]), job_wide, catalog)})
        select, place = state.settled[key]["converted"]
        return own, select, place
    if given == ["procs"]:
        return own, *torque.convert_procs(int(amount(own["procs"])), job_wide, catalog)
    if "select" in defaults and not job_wide:
        return own, str(defaults["select"]), str(defaults.get("place", "free"))
    if "place" in own:
        parse_place(str(own["place"]), catalog)
        raise PbsError(errors.PLACE_WITHOUT_SELECT, hint="add one, such as -l select=1:ncpus=1")
    if "nodes" in defaults:
        # What a job asks for itself wins over a default that it contradicts.
        with suppress(PbsError):
            select, place = torque.convert_nodes(str(defaults["nodes"]), job_wide, catalog)
            return own, select, str(defaults.get("place", place))
    chunk = {name: value for name, value in defaults.items() if catalog[name].in_chunk} | job_wide
    return own, str(Chunk(1, by_name(chunk))), str(defaults.get("place", "pack"))


def _with_job_wide(select: str, job_wide: Resources, catalog: Catalog) -> str:
    """Beside a single chunk, a job-wide resource has only one reading."""
    if not job_wide:
        return select
    chunks = parse_select(select, catalog)
    for name in job_wide:
        if len(chunks) > 1 or chunks[0].count > 1 or name in chunks[0].resources:
            hint = f"give {name} for each chunk, as in select=2:{name}=..."
            raise PbsError(errors.NOT_A_JOB_RESOURCE, hint=hint).about(name, ": ")
    return select + str(Chunk(1, job_wide))[1:]


def check_walltimes(job: Job, resources: Resources) -> None:
    least = resources.get("min_walltime")
    most = resources.get("max_walltime")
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
