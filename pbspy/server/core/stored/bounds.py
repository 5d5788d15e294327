"""Stored records against the bounds of the attribute tables, which an earlier release may not have had."""

from pbspy.ifl.errors import BadValue
from pbspy.model.chunks import Chunk, Place
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.reservation import Reservation
from pbspy.model.reservation_attributes import TERMS
from pbspy.model.resources import Catalog
from pbspy.model.values import LAST_TIME, MAX_DURATION, Resources, format_duration
from pbspy.server.core.jobs.demand import check_expansion

# Most jobs have too few parts in their `select` to be worth measuring.
_FEW_PARTS = 4


def why_out_of_bounds(record: Job | Reservation, catalog: Catalog) -> str | None:
    """The attribute and its fault, in one short line. None for whatever this release has accepted."""
    if isinstance(record, Job):
        why = JOB_ATTRIBUTES.why_out_of_bounds(record) or _of_place(record.place, catalog)
        if not why and record.run and record.run.original:
            why = _of_request(record.run.original.resources, (), catalog)
        # After a release of nodes, `select` has a part for each chunk.
        chunks = record.run.original.chunks if record.run and record.run.original else record.chunks
        return why or _of_request(record.resources, chunks, catalog)
    return (
        TERMS.why_out_of_bounds(record.terms)
        or _of_place(record.place, catalog)
        or _of_request(record.extent.resources, record.extent.chunks, catalog)
        or _of_times(record)
    )


def _of_place(place: Place, catalog: Catalog) -> str | None:
    return _deleted(place.group) if place.group and place.group not in catalog else None


def _of_request(resources: Resources, chunks: tuple[Chunk, ...], catalog: Catalog) -> str | None:
    name = ""
    try:
        for name, value in resources.items():
            if name not in catalog:
                return _deleted(name)
            if name != "select":  # which may have grown from `nodes=`
                catalog[name].check(value)
        name = "select"
        if len(chunks) > _FEW_PARTS:
            check_expansion(chunks)
    except BadValue as error:
        return f"Resource_List.{name}: {error.hint}"
    for chunk in chunks:
        for name in chunk.resources:
            if name not in catalog:
                return _deleted(name)
    return None


def _of_times(reservation: Reservation) -> str | None:
    start, end, _ = reservation.schedule.spans[0]
    if end - start > MAX_DURATION:
        return f"reserve_duration: it is longer than the limit of {format_duration(MAX_DURATION)}"
    if reservation.schedule.spans[-1][1] > LAST_TIME:
        return "reserve_end: it is after the year 3000"
    return None


def _deleted(name: str) -> str:
    return f"Resource_List.{name}: the resource has been deleted"
