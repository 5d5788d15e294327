"""Which attributes of a refused request are at fault. As in C, the client works that out by itself."""

from collections.abc import Iterator, Sequence
from typing import Any

from pbs_ifl.structures import attropl, ecl_attrerr, ecl_attribute_errors
from pbspy.ifl import PbsError, errors, protocol
from pbspy.ifl.dis import Attribute
from pbspy.model.attributes import AttributeTable, Role
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.node import Node
from pbspy.model.reservation import Terms
from pbspy.model.reservation_attributes import TERMS
from pbspy.model.resources import BUILT_IN
from pbspy.model.site import Queue, Scheduler, Server
from pbspy.model.site_attributes import (
    NODE_ATTRIBUTES,
    QUEUE_ATTRIBUTES,
    SCHEDULER_ATTRIBUTES,
    SERVER_ATTRIBUTES,
)

_TABLES: dict[int, tuple[AttributeTable[Any], Any]] = {
    protocol.OBJECT_JOB: (JOB_ATTRIBUTES, Job(id="", number=0)),
    protocol.OBJECT_RESERVATION: (TERMS, Terms()),
    protocol.OBJECT_SERVER: (SERVER_ATTRIBUTES, Server(name="")),
    protocol.OBJECT_QUEUE: (QUEUE_ATTRIBUTES, Queue(name="")),
    protocol.OBJECT_NODE: (NODE_ATTRIBUTES, Node(name="")),
    protocol.OBJECT_SCHED: (SCHEDULER_ATTRIBUTES, Scheduler()),
}


def in_error(kind: int, attributes: Sequence[Attribute]) -> ecl_attribute_errors | None:
    faults = list(_faults(*_TABLES[kind], attributes)) if kind in _TABLES else []
    return ecl_attribute_errors(len(faults), faults[0]) if faults else None


def _faults(table: AttributeTable[Any], blank: Any, attributes: Sequence[Attribute]) -> Iterator[ecl_attrerr]:
    for attribute in attributes:
        try:
            table.apply(blank, [attribute], Role.SERVER, BUILT_IN)
        except PbsError as error:
            # Only the server can judge a name, or a resource of the site's own.
            if error.code not in (errors.UNKNOWN_ATTRIBUTE, errors.UNKNOWN_RESOURCE):
                item = attropl()
                item.name, resource, item.value, item.op = attribute
                item.resource = resource or None
                yield ecl_attrerr(item, error.code, error.text)
