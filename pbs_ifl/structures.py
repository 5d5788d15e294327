"""The C library's linked lists, under its names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pbspy.ifl import Status, protocol
from pbspy.ifl.dis import Attribute


class attrl:
    __slots__ = ("name", "next", "op", "resource", "value")

    def __init__(self) -> None:
        self.name: str | None = None
        self.resource: str | None = None
        self.value: str | None = None
        self.op = protocol.OP_SET
        self.next: attrl | None = None


class attropl(attrl):
    __slots__ = ()


class batch_status:
    __slots__ = ("attribs", "name", "next", "text")

    def __init__(self) -> None:
        self.name: str | None = None
        self.attribs: attrl | None = None
        self.text: str | None = None
        self.next: batch_status | None = None


class batch_deljob_status:
    __slots__ = ("code", "name", "next")

    def __init__(self) -> None:
        self.name: str | None = None
        self.code = 0
        self.next: batch_deljob_status | None = None


class preempt_job_info(NamedTuple):
    job_id: str
    order: str  # the letter of the method that was used, or 0


class ecl_attrerr(NamedTuple):
    ecl_attribute: attropl
    ecl_errcode: int
    ecl_errmsg: str


class ecl_attribute_errors(NamedTuple):
    ecl_numerrors: int
    ecl_attrerr: ecl_attrerr  # the first; OpenPBS's module cannot reach the others either


def unlinked(item: attrl | None) -> list[Attribute]:
    attributes: list[Attribute] = []
    while item is not None:
        if len(attributes) == protocol.MAX_ATTRIBUTES:
            raise ValueError(f"the list has more than {protocol.MAX_ATTRIBUTES} attributes, or is a ring")
        attributes.append((item.name or "", item.resource or "", item.value or "", item.op))
        item = item.next
    return attributes


def linked_statuses(statuses: Iterable[Status]) -> batch_status | None:
    first = None
    for status in reversed(list(statuses)):
        item = batch_status()
        item.name = status.name
        item.attribs = _linked_attributes(status.attributes)
        item.next = first
        first = item
    return first


def linked_failures(failures: Sequence[tuple[str, int]]) -> batch_deljob_status | None:
    first = None
    for job_id, code in reversed(failures):
        item = batch_deljob_status()
        item.name = job_id
        item.code = code
        item.next = first
        first = item
    return first


def _linked_attributes(attributes: Sequence[Attribute]) -> attrl | None:
    first = None
    for name, resource, value, op in reversed(attributes):
        item = attrl()
        item.name = name
        item.resource = resource or None
        item.value = value
        item.op = op
        item.next = first
        first = item
    return first
