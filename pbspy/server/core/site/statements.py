"""The values of resources that have a syntax of their own, where qmgr sets them."""

from collections.abc import Sequence
from typing import Any

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import UNSET, AttributeTable, Change
from pbspy.model.grammar import parse_place, parse_select
from pbspy.model.kinds import RESOURCES
from pbspy.model.resources import Catalog
from pbspy.model.torque import convert_nodes
from pbspy.model.values import Value
from pbspy.server.core.jobs.demand import check_targets

_STATEMENTS = ("select", "place", "nodes", "preempt_targets")


def check(table: AttributeTable[Any], record: Any, changes: Sequence[Change], catalog: Catalog) -> None:
    """`record` has the changes. Only they are checked, for an earlier release stored any text."""
    for name, given, text, op in dict.fromkeys(changes):
        resource = given.lower()
        if op == UNSET or resource not in _STATEMENTS:
            continue
        attribute = table.find(name)
        if attribute.kind is not RESOURCES:
            continue
        result = table.getter(attribute)(record).get(resource)
        try:
            # They differ after += and -=.
            for value in dict.fromkeys(filter(None, (catalog[resource].read(text), result))):
                _read(resource, value, catalog)
        except PbsError as error:
            if error.code != errors.BAD_VALUE:
                raise
            raise PbsError(error.code, hint=error.hint).about(f"{attribute.name}.{resource}") from None


def _read(resource: str, value: Value, catalog: Catalog) -> None:
    if resource == "select":
        parse_select(str(value), catalog)
    elif resource == "place":
        parse_place(str(value), catalog)
    elif resource == "nodes":
        parse_select(convert_nodes(str(value), {}, catalog)[0], catalog)
    else:
        check_targets({resource: value}, catalog)
