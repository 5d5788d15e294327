"""What a hook may set, judged by the same attribute tables as a manager's request."""

import re
from contextlib import suppress

from pbspy.hooks.messages.calls import node_state
from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import UNSET, Change, Role
from pbspy.model.chunks import Chunk
from pbspy.model.grammar import parse_place, parse_select
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.resources import Catalog, find_resource
from pbspy.model.site_attributes import NODE_ATTRIBUTES
from pbspy.model.torque import convert_nodes, convert_procs
from pbspy.model.values import Resources, amount, parse_duration, parse_text

_RESERVATION_TIMES = ("reserve_start", "reserve_end", "reserve_duration", "delete_idle_time")
_RESERVATION_TEXTS = (
    *("Reserve_Name", "Authorized_Users", "Authorized_Groups", "Authorized_Hosts", "User_List", "group_list"),
    *("Account_Name", "Mail_Points", "Mail_Users", "reserve_rrule", "reserve_timezone"),
)


def change_job(job: Job, change: Change, catalog: Catalog) -> Job:
    job = JOB_ATTRIBUTES.apply(job, [change], Role.MANAGER, catalog)
    check_statement(change, catalog)
    return job


def with_chunks(job: Job, catalog: Catalog) -> Job:
    """With `chunks` and `place` as asked for, whether by select, nodes=, procs= or job-wide amounts."""
    asked = {name: value for name, value in job.resources.items() if name not in job.derived}
    job_wide: Resources = {name: v for name, v in asked.items() if name in catalog and catalog[name].in_chunk}
    select = ""
    place = ""
    # A bad request is for the server to refuse, in its own words.
    with suppress(PbsError):
        if "select" in asked:
            select = str(asked["select"])
        elif "nodes" in asked:
            select, place = convert_nodes(str(asked["nodes"]), job_wide, catalog)
        elif "procs" in asked:
            select, place = convert_procs(int(amount(asked["procs"])), job_wide, catalog)
        job = replace(job, chunks=parse_select(select, catalog) if select else (Chunk(1, job_wide),))
        if place := str(job.resources.get("place", place)):
            job = replace(job, place=parse_place(place, catalog))
    return job


NODE_VIEW = NODE_ATTRIBUTES.view(Role.SERVER, live={"state": node_state})


def check_node(change: Change, catalog: Catalog) -> None:
    name, _, text, _ = change
    if name == "Mom":
        raise PbsError(errors.READ_ONLY).about(name)
    if name != "state":
        role = Role.SERVER if name == "pcpus" else Role.MANAGER
        NODE_ATTRIBUTES.apply(Node(name=""), [change], role, catalog)
    elif text not in ("offline", "free"):
        raise BadValue("a hook may set a node's state to offline or free")


def check_resource_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][-\w]{0,63}", name, re.ASCII):
        raise BadValue(f"{name[:100]!r} is no name for a resource")


def check_reservation(change: Change, catalog: Catalog) -> None:
    name, resource, text, op = change
    if name not in (*_RESERVATION_TIMES, *_RESERVATION_TEXTS, "Resource_List"):
        raise PbsError(errors.READ_ONLY).about(name)
    if op == UNSET:
        return
    if name == "Resource_List":
        find_resource(catalog, resource).parse(text)
        check_statement(change, catalog)
    elif name in _RESERVATION_TIMES:
        parse_duration(text)
    else:
        parse_text(text)


def check_statement(change: Change, catalog: Catalog) -> None:
    _, resource, text, op = change
    if resource == "select" and op != UNSET:
        parse_select(text, catalog)
    elif resource == "place" and op != UNSET:
        parse_place(text, catalog)
