"""What is stored, and what daemons and commands send to each other: each field with its type and default.

A record of `pbspy.model` goes by its name, a message by its tag, and any other by the field that holds it.
"""

import asyncio
import typing
from collections.abc import Mapping
from contextlib import suppress
from unittest import mock

import msgspec
from msgspec import inspect as shapes

from pbspy.model.attributes import Role
from pbspy.model.job import Job
from pbspy.model.record import Message
from tests.surface.notation import literal
from tests.surface.search import find, find_all

# What no table leads to, each known by some of its fields.
RECORDS = {
    "mom_identity": {"format", "spool_id"},
    "mom_run": {"order", "allotment", "hooked"},
    "mom_hooks": {"format", "hooks", "resources"},
    "fairshare_usage": {"format", "decayed_at"},
    "supervisor_plan": {"record", "job_id", "cookie", "terms"},
    "supervisor_progress": {"boot", "session_started", "epilogue_begun"},
}
_WITH_FIELDS = (shapes.StructType, shapes.TypedDictType, shapes.DataclassType, shapes.NamedTupleType)


class Schema:
    def __init__(self):
        self.facts = {}

    def add(self, name, kind):
        return self._written(name, shapes.type_info(kind))

    def _written(self, place, shape):
        if isinstance(shape, shapes.Metadata):
            return self._written(place, shape.type)
        if isinstance(shape, shapes.UnionType):
            return " | ".join(sorted(self._written(place, each) for each in shape.types))
        if isinstance(shape, shapes.LiteralType):
            return " | ".join(sorted(map(literal, shape.values)))
        if isinstance(shape, shapes.EnumType):
            return " | ".join(sorted(map(literal, shape.cls)))
        if isinstance(shape, shapes.CollectionType):
            return f"list[{self._written(place, shape.item_type)}]"
        if isinstance(shape, shapes.TupleType):
            items = [self._written(f"{place}_{at}", each) for at, each in enumerate(shape.item_types)]
            return f"tuple[{', '.join(items)}]"
        if isinstance(shape, shapes.DictType):
            return f"dict[{self._written(place, shape.key_type)}, {self._written(place, shape.value_type)}]"
        if isinstance(shape, _WITH_FIELDS):
            return self._record(place, shape)
        return type(shape).__name__.removesuffix("Type").lower()

    def _record(self, place, shape):
        tag = getattr(shape, "tag", None)
        if shape.cls.__module__.startswith("pbspy.model."):
            name = tag or shape.cls.__name__
        else:
            name = f"other_{tag}" if tag else place
        key = f"{'message' if tag else 'record'} {name}"
        if key not in self.facts:
            is_array = getattr(shape, "array_like", False) or isinstance(shape, shapes.NamedTupleType)
            self.facts[key] = "array" if is_array else "map"
            for at, field in enumerate(shape.fields):
                label = at if is_array else field.encode_name
                kind = self._written(f"{name}_{label}", field.type)
                self.facts[f"{key} {label}"] = _field(field, kind)
        return name


def _field(field, kind):
    if field.required:
        return f"required, of {kind}"
    if field.default_factory is not msgspec.NODEFAULT:
        return f"of {kind} = {literal(field.default_factory())}"
    if field.default is not msgspec.NODEFAULT:
        return f"of {kind} = {literal(field.default)}"
    return f"of {kind}"


def _has_fields(value, fields):
    is_record = typing.is_typeddict(value) or isinstance(value, msgspec.StructMeta)
    return is_record and fields <= value.__annotations__.keys()


def _is_between_daemons(value):
    if not isinstance(value, msgspec.StructMeta) or not issubclass(value, Message) or value is Message:
        return False
    # A hook's worker is always of the release of its daemon.
    return not value.__module__.startswith("pbspy.hooks.")


class PayloadFound(BaseException):
    pass


def _payload(handler):
    """The type into which a named call decodes its payload, or None."""

    def stop(_, type=None, **options):
        raise PayloadFound(type)

    async def call():
        with mock.patch("msgspec.json.decode", stop), mock.patch("msgspec.convert", stop):
            try:
                with suppress(Exception):
                    await handler(_any_session(), "{}")
            except PayloadFound as found:
                return found.args[0]

    return asyncio.run(call())


def _any_session():
    session = mock.MagicMock()
    session.bearer = None
    session.caller.role = Role.MANAGER
    return session


def facts():
    schema = Schema()
    kinds = find("the stored kinds", lambda value: type(value) is dict and value.get(Job) == "job")
    for record, kind in kinds.items():
        yield f"stored {kind}", f"of {schema.add(kind, record)}"
    for name, fields in RECORDS.items():
        schema.add(name, find(name, lambda value, fields=fields: _has_fields(value, fields)))
    for message in find_all(_is_between_daemons):
        schema.add("", message)
    calls = find(
        "the named calls", lambda value: isinstance(value, Mapping) and {"hints", "why"} <= set(value)
    )
    for name, handler in calls.items():
        payload = _payload(handler)
        yield f"call {name}", "exists" if payload is None else f"of {schema.add(f'call_{name}', payload)}"
    yield from schema.facts.items()
