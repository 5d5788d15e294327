"""Attribute tables: the one place where a PBS name meets a record's field.

Every change to a record, from a client or a hook, goes through `AttributeTable.apply`,
and every status reply through `View.show`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from enum import IntEnum
from functools import cached_property
from itertools import filterfalse
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.kinds import ByResource, Kind
from pbspy.model.record import Record, replace
from pbspy.model.resources import Catalog, by_name, find_resource
from pbspy.model.values import LARGEST, Size, amount, plus, too_long

# Name, resource (or ""), value and operation, as on the wire.
Change = tuple[str, str, str, int]
SET, UNSET, ADD, REMOVE = range(4)

# Characters and entries that one request may go through again, by naming an attribute more than once.
MAX_REPEATED = 250_000
_NEVER_BLANK = (
    *("select", "place", "ncpus", "mpiprocs", "ompthreads"),
    *("min_walltime", "max_walltime", "preempt_targets"),
)
_REMEMBERED = 1000
_LONGEST_REMEMBERED = 2000

R = TypeVar("R", bound=Record)


class Role(IntEnum):
    USER = 1
    OPERATOR = 2
    MANAGER = 3
    SERVER = 4


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: Kind | ByResource
    write: Role = Role.SERVER
    field: str = ""  # of the record; by default the name
    read: Role = Role.USER
    compute: Callable[[Any], Any] | None = None  # what is shown, if not the field
    at_creation: bool = False  # anyone may give it when the object is made
    while_running: bool = False
    on_request: bool = False  # PBS lacks it, so it is shown only when asked for by name
    inert: str = ""  # it is stored and shown, but has nothing to act on: why
    refused: str = ""  # why it cannot be honoured; only "false" and "none" are accepted
    # It often holds a password. Only the owner, operators, managers and the job's own nodes get it,
    # and it is never logged.
    secret: bool = False
    for_others: Callable[[Any], Any] | None = None  # what everybody else is shown of a secret one
    was_inert: bool = False  # it has an effect, but stays among the inert ones, where release 0.1.0 has it

    @cached_property
    def stored_as_text(self) -> bool:
        return bool(self.inert or self.refused or self.was_inert)

    @property
    def is_request(self) -> bool:
        """A user gives it, and it has an effect."""
        return (self.write == Role.USER or self.at_creation) and not self.stored_as_text


class AttributeTable(Generic[R]):
    """The attributes of one type of record, in the order in which PBS lists them."""

    def __init__(self, record_type: type[R], *attributes: Attribute) -> None:
        self.attributes = attributes
        self._by_name = {attribute.name.lower(): attribute for attribute in attributes}
        self._fields = {field.name: field for field in msgspec.structs.fields(record_type)}
        self._plain: dict[Change, tuple[Role, str, Any]] = {}
        self._getters = {attribute.name: self._getter(attribute) for attribute in attributes}
        self._checked = [
            (each.name, each.field or each.name, each.kind.check)
            for each in attributes
            if isinstance(each.kind, Kind) and each.kind.check and each.is_request
        ]
        self._secret = [attribute for attribute in attributes if attribute.secret]
        secret_fields = [each.field or each.name for each in self._secret if not each.compute]
        self._blank_secrets = {field: self._default(field) for field in secret_fields}

    def find(self, name: str) -> Attribute:
        """Names match in any letter case, as in PBS."""
        if attribute := self._by_name.get(name.lower()):
            return attribute
        nearest = get_close_matches(name.lower()[:100], list(self._by_name), n=1)
        advice = f"; did you mean {self._by_name[nearest[0]].name}?" if nearest else ""
        raise PbsError(errors.UNKNOWN_ATTRIBUTE, hint=f"there is no attribute {name[:100]!r}{advice}")

    def getter(self, attribute: Attribute) -> Callable[[R], Any]:
        """Reads the typed value; a false one other than 0 and False means unset."""
        return self._getters[attribute.name]

    def is_secret(self, name: str) -> bool:
        attribute = self._by_name.get(name.lower())
        return attribute is not None and attribute.secret

    def without_secrets(self, record: R) -> R:
        return replace(record, **self._blank_secrets)

    def why_out_of_bounds(self, record: R) -> str | None:
        """For what a user asked for in a stored record, apart from resources."""
        for name, field, check in self._checked:
            if value := getattr(record, field):
                try:
                    check(value)
                except BadValue as error:
                    return f"{name}: {error.hint}"
        return None

    def apply(
        self, record: R, changes: Iterable[Change], role: Role, catalog: Catalog, *, creating: bool = False
    ) -> R:
        """The record with all the changes made, or a refusal that names the first bad one."""
        fields: dict[str, Any] = {}
        named: set[tuple[str, str]] = set()
        repeated = 0
        for change in changes:
            if (known := self._plain.get(change)) and role >= known[0]:
                fields[known[1]] = known[2]
                continue
            name, resource, text, op = change
            attribute = self.find(name)
            if role < attribute.write and not (creating and attribute.at_creation):
                raise PbsError(errors.READ_ONLY).about(f"{attribute.name}.{resource[:100]}".rstrip("."))
            field = "inert" if attribute.stored_as_text else attribute.field or attribute.name
            old = fields[field] if field in fields else getattr(record, field)
            try:
                if len(text) > attribute.kind.longest:
                    raise too_long(attribute.kind.longest)
                if (key := (attribute.name, resource.lower())) in named:
                    repeated += len(text) + _entries(old)
                    if repeated > MAX_REPEATED:
                        raise BadValue("it is too long to be given so often in one request")
                named.add(key)
                if attribute.stored_as_text:
                    fields[field] = _changed_text(attribute, old, resource, text, op)
                elif isinstance(attribute.kind, ByResource):
                    is_asked_for = creating or attribute.write == Role.USER
                    if is_asked_for and resource and not text and _may_be_blank(resource, catalog):
                        op = UNSET
                    fields[field] = _changed_entry(attribute.kind, old, resource, text, op, role, catalog)
                elif resource:
                    raise BadValue("it does not take a resource")
                elif op == UNSET:
                    fields[field] = self._default(field)
                else:
                    value = _changed(attribute.kind, old, text, op)
                    fields[field] = self._default(field) if value is None else value
                    self._remember(change, attribute.write, field, fields[field])
            except PbsError as error:
                subject = f"{attribute.name}.{resource[:100]}" if resource else attribute.name
                error.hint = error.hint and f"{subject}: {error.hint}"
                raise (error.about(subject) if resource else error) from None
        return replace(record, **fields)

    def warnings(self, changes: Iterable[Change]) -> list[str]:
        """One for each setting that was stored but will have no effect."""
        attributes = dict.fromkeys(self.find(name) for name, _, _, op in changes if op != UNSET)
        return [f"{each.name} is stored but has no effect: {each.inert}" for each in attributes if each.inert]

    def view(
        self,
        role: Role,
        wanted: Sequence[Change] = (),
        hidden: Collection[str] = (),
        live: Mapping[str, Callable[[R], Any]] | None = None,
        sees_secrets: Callable[[R], bool] | None = None,
    ) -> "View[R]":
        """What `role` sees of the `wanted` attributes, or of all.

        `hidden` names resources. `live` has getters for what the record does not hold; they win.
        Secret attributes are shown only of records that pass `sees_secrets`, if that is given.
        """
        chosen = []
        for name, resource, _, _ in wanted:
            try:
                chosen.append((self.find(name), resource))
            except PbsError as error:
                raise error.about(name[:100]) from None
        getters = self._getters | dict(live or {})
        if sees_secrets:
            getters |= {
                each.name: _only_if(sees_secrets, getters[each.name], each.for_others or _nothing)
                for each in self._secret
            }
        columns = [
            Column(
                attribute.name,
                resource if isinstance(attribute.kind, ByResource) else "",
                getters[attribute.name] if attribute.read <= role else _nothing,
                str if attribute.stored_as_text else attribute.kind.format,
                isinstance(attribute.kind, ByResource),
            )
            for attribute, resource in chosen
            or [(each, "") for each in self.attributes if not each.on_request]
        ]
        return View(columns, hidden)

    def _remember(self, change: Change, role: Role, field: str, value: Any) -> None:
        """Every qsub sends the same dozen defaults, and often the same variables."""
        if change[3] == SET and len(change[2]) <= _LONGEST_REMEMBERED:
            if len(self._plain) >= _REMEMBERED:
                self._plain.clear()
            self._plain[change] = role, field, value

    def _default(self, field: str) -> Any:
        info = self._fields[field]
        return info.default_factory() if callable(info.default_factory) else info.default

    def _getter(self, attribute: Attribute) -> Callable[[R], Any]:
        name = attribute.name
        field = attribute.field or attribute.name
        if attribute.compute:
            return attribute.compute
        if attribute.stored_as_text:
            return lambda record: record.inert.get(name)  # type: ignore[attr-defined]
        return attrgetter(field) if field in self._fields else _nothing


class Column(NamedTuple):
    name: str
    resource: str
    get: Callable[[Any], Any]
    spell: Callable[..., str]
    by_resource: bool


class View(Generic[R]):
    """Turns records into the text of a status reply."""

    def __init__(self, columns: list[Column], hidden: Collection[str]) -> None:
        self._hidden = hidden
        self._columns = columns
        self._distinct = [tuple(column) for column in dict.fromkeys(columns) if column.get is not _nothing]

    def show(self, record: R) -> list[Change]:
        """The attributes that are set."""
        shown: list[Change] = []
        column: Any
        for column in self._distinct:
            value = column[2](record)
            if value is None or not (value or value == 0):
                continue
            name, only, _, spell, by_resource = column
            if not by_resource:
                shown.append((name, "", spell(value), SET))
                continue
            for resource, entry in value.items():
                if (not only or resource == only) and resource not in self._hidden:
                    shown.append((name, resource, spell(resource, entry), SET))
        return shown

    def getter(self, position: int) -> Callable[[R], Any]:
        """Reads the typed value of one of the attributes asked for."""
        return self._columns[position].get

    def row(self, name: str, record: R) -> str:
        """As `show`, but in one string: the name, then each `attribute=value` after a NUL."""
        fields = [
            f"{a}.{resource}={text}" if resource else f"{a}={text}"
            for a, resource, text, _ in self.show(record)
        ]
        return "\0".join([name, *fields])

    def columns(self, records: Sequence[R]) -> Iterator[list[str]]:
        """For each attribute asked for, its text in each record; empty where it is unset."""
        for _, resource, get, spell, by_resource in self._columns:
            values = map(get, records)
            if not by_resource:
                yield [spell(value) if value or value == 0 else "" for value in values]
            elif resource in self._hidden:
                yield [""] * len(records)
            else:
                yield [spell(resource, v[resource]) if v and resource in v else "" for v in values]


def _nothing(_: object) -> None:
    return None


def _only_if(
    allowed: Callable[[R], bool], get: Callable[[R], Any], otherwise: Callable[[R], Any]
) -> Callable[[R], Any]:
    return lambda record: get(record) if allowed(record) else otherwise(record)


def _entries(value: Any) -> int:
    if isinstance(value, dict):
        return sum([1 + _entries(entry) for entry in value.values()])
    return len(value) if isinstance(value, tuple) else 0


def _changed(kind: Kind, old: Any, text: str, op: int) -> Any:
    """None if `-=` leaves nothing of a text."""
    value = _combined(old, kind.parse(text), op)
    if op == REMOVE and value == "":
        return None
    if op in (ADD, REMOVE) and isinstance(value, int | Size | str):
        # The result must be a legal value too.
        value = kind.parse(kind.format(value))
    if kind.check and not _shortens(op, value):
        kind.check(value)
    return value


def _shortens(op: int, value: Any) -> bool:
    """A list that an earlier release let grow past its bounds may still lose entries."""
    return op == REMOVE and isinstance(value, tuple | dict)


def _changed_text(attribute: Attribute, old: dict[str, str], resource: str, text: str, op: int) -> Any:
    others = {name: value for name, value in old.items() if name != attribute.name}
    if op == UNSET:
        return others
    kind = attribute.kind
    harmless = text.lower() in ("false", "f", "0", "n", "none")
    if isinstance(kind, ByResource) or resource or (attribute.refused and not harmless):
        raise PbsError(errors.UNSUPPORTED, f"{attribute.name} is not supported: {attribute.refused}")
    before = kind.parse(old[attribute.name]) if op != SET and old.get(attribute.name) else None
    value = _changed(kind, before, text, op)
    return others if value is None else others | {attribute.name: kind.format(value)}


def _may_be_blank(name: str, catalog: Catalog) -> bool:
    """PBS takes `-l NAME` for unsetting the resource, but not with those that its clients check."""
    try:
        resource = find_resource(catalog, name)
    except PbsError as error:
        error.hint = f"{error.hint} (a value with commas needs quotes of its own)"
        raise
    return resource.name not in _NEVER_BLANK


def _changed_entry(
    kind: ByResource, old: dict[str, Any], name: str, text: str, op: int, role: Role, catalog: Catalog
) -> dict[str, Any]:
    if not name:
        if op != UNSET:
            raise BadValue("it needs a resource, as in .ncpus")
        return {}
    resource = find_resource(catalog, name)
    if role == Role.USER and ("r" in resource.flags or "i" in resource.flags):
        raise PbsError(errors.READ_ONLY, hint="only an operator or a manager may set it")
    entries = dict(old)
    before = entries.pop(resource.name, None)
    if op != UNSET:
        value = _combined(before, kind.parse(resource, text), op)
        if op == REMOVE and resource.numeric and amount(value) < 0 and resource.type != "float":
            raise BadValue("the result would be negative")
        if not _shortens(op, value):
            kind.check(resource, value)
        if value not in ((), {}, ""):
            entries[resource.name] = value
    return by_name(entries)


def _combined(old: Any, new: Any, op: int) -> Any:
    if isinstance(new, dict) and op != REMOVE and "" in new.values():
        raise BadValue("each entry of a limit needs a value, as in [u:PBS_GENERIC=10]")
    if op not in (ADD, REMOVE):
        return new
    if isinstance(new, tuple):
        if op == ADD:
            return tuple(dict.fromkeys((old or ()) + new))
        return tuple(filterfalse(set(new).__contains__, old or ()))
    if isinstance(new, dict):
        return (old or {}) | new if op == ADD else {k: v for k, v in (old or {}).items() if k not in new}
    if isinstance(new, bool):
        return bool(old or new) if op == ADD else bool(old and not new)
    if isinstance(new, str):
        return (old or "") + new if op == ADD else (old or "").replace(new, "")
    if isinstance(new, Size | int | float):
        total = plus(old, new, 1 if op == ADD else -1)
        if abs(amount(total)) > LARGEST:
            raise BadValue(f"the sum is too large; the limit is {LARGEST}")
        return total
    raise BadValue("it can only be set, with =")
