"""How every object of the `pbs` module reads and writes its attributes and resources: as text."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar

from pbspy.hooks.changes.draft import VerdictDraft
from pbspy.hooks.compat import errors, values
from pbspy.hooks.compat.schema import RESOURCE_LIST, Schema
from pbspy.ifl.errors import UNKNOWN_ATTRIBUTE, UNKNOWN_RESOURCE, BadValue, PbsError
from pbspy.model.hook_events import MOM_EVENTS

Texts = dict[tuple[str, str], str]  # by attribute and resource
Write = Callable[[str, str, str | None], None]
# At the other events, PBS's text of a resource list has the order of a status reply.
_SHOWN_AS_DEFINED = (*MOM_EVENTS, "queuejob", "modifyjob", "resvsub", "modifyresv")


@contextmanager
def writing(draft: VerdictDraft, resource: bool = False) -> Iterator[None]:
    """Refusals become the `pbs` module's exceptions."""
    if draft.answered:
        raise errors.BadAttributeValueError("nothing can be changed after accept() or reject()")
    try:
        yield
    except PbsError as error:
        kinds = {
            UNKNOWN_RESOURCE: errors.UnsetResourceNameError,
            UNKNOWN_ATTRIBUTE: errors.UnsetAttributeNameError,
        }
        general = errors.BadResourceValueError if resource else errors.BadAttributeValueError
        raise kinds.get(error.code, general)(error.hint or error.text) from None


def _read_only(name: str, resource: str, text: str | None) -> None:
    raise BadValue(f"{name} of this object is read-only")


def _text(value: object, whole: bool = False) -> str | None:
    """Where a `whole` number is due, PBS cuts a float such as `time.time()` or `ncpus / 2`."""
    if whole and isinstance(value, float):
        value = int(value)
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if isinstance(value, dict | set | bytes) or callable(value):
        raise errors.BadAttributeValueTypeError(f"a {type(value).__name__} is not a value of PBS")
    return None if value is None else str(value)


def _type_of(value: object) -> str:
    kinds = {bool: "boolean", values.pbs_bool: "boolean", int: "long", float: "float", values.size: "size"}
    if isinstance(value, values.duration):
        return "string"  # it is sent as its text, which may have colons
    return next((name for kind, name in kinds.items() if isinstance(value, kind)), "string")


class Attributes:
    """`load` is called when an attribute is first read."""

    _schema: ClassVar[Schema] = {}
    _key: ClassVar[str] = ""  # the attribute that names the object

    def __init__(
        self, draft: VerdictDraft, name: str, load: Callable[[], Texts], write: Write = _read_only
    ) -> None:
        self._draft = draft
        self._name = name
        self._load = load
        self._write = write
        self._written: Texts = {}

    @cached_property
    def _loaded(self) -> Texts:
        return self._load()

    def _get(self, name: str, resource: str = "") -> str | None:
        key = name, resource
        return (self._written[key] if key in self._written else self._loaded.get(key)) or None

    def _set(self, name: str, resource: str, text: str | None) -> None:
        with writing(self._draft, bool(resource)):
            self._write(name, resource, text)
        self._written[name, resource] = text or ""

    def __getattr__(self, name: str) -> Any:
        kind = self._schema.get(name)
        if kind is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if kind == RESOURCE_LIST:
            return pbs_resource(self, name)
        text = self._get(name)
        return None if text is None else self._value(kind, text)

    def _value(self, kind: str, text: str) -> object:
        return values.attribute_value(kind, text)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        elif name not in self._schema:
            raise errors.UnsetAttributeNameError(f"{type(self).__name__} has no attribute {name!r}")
        else:
            self._assign(name, value)

    def _assign(self, name: str, value: object) -> None:
        self._set(name, "", _text(value, self._schema[name] == "pbs_int"))

    def __str__(self) -> str:
        return self._name

    @property
    def attributes(self) -> dict[str, None]:
        return dict.fromkeys([self._key, *self._schema] if self._key else self._schema)


class pbs_resource:
    """A name is `in` it if the resource is defined; `keys` lists those that are set."""

    def __init__(self, owner: Attributes, attribute: str) -> None:
        self._owner = owner
        self._attribute = attribute

    def _defined(self, name: object) -> str | None:
        catalog = self._owner._draft.catalog
        text = str(name)
        return text if text in catalog else next((n for n in catalog if n.lower() == text.lower()), None)

    def __getitem__(self, name: str) -> Any:
        if not (defined := self._defined(name)):
            raise AttributeError(f"there is no resource {name!r}")
        text = self._owner._get(self._attribute, defined)
        if text is None or text.startswith("["):  # limits are by user, group and project
            return text
        if defined == "select":
            text = values.with_plain_sizes(text, self._owner._draft.catalog)
        return values.resource_value(defined, self._owner._draft.catalog[defined].type, text)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __setitem__(self, name: str, value: object) -> None:
        draft = self._owner._draft
        if draft.call.event in MOM_EVENTS and not self._defined(name):
            if self._attribute == "resources_used":
                draft.log(f"resources_used.{name} is dropped: there is no such resource", logging.WARNING)
                return
            if self._attribute == "resources_available":
                if value is None:
                    return
                with writing(draft, resource=True):
                    draft.introduce(name, _type_of(value))
        name = self._defined(name) or name
        if name == "select" and value is not None:
            value = values.with_whole_counts(str(_text(value)), draft.catalog)
        resource = self._owner._draft.catalog.get(name)
        self._owner._set(self._attribute, name, _text(value, bool(resource and resource.type == "long")))

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            self[name] = value

    def __contains__(self, name: object) -> bool:
        return self._defined(name) is not None

    def keys(self) -> list[str]:
        """In the order in which the resources are defined."""
        given = set(self._given())
        return [name for name in self._owner._draft.catalog if name in given]

    def _given(self) -> list[str]:
        texts = self._owner._loaded | self._owner._written
        return [resource for (name, resource), text in texts.items() if name == self._attribute and text]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __str__(self) -> str:
        call = self._owner._draft.call
        names = self.keys() if call.event in _SHOWN_AS_DEFINED else self._given()
        if self._attribute == "Resource_List" and call.event in MOM_EVENTS:
            # PBS tells a MOM only the resources with the flag `m`.
            catalog = self._owner._draft.catalog
            names = [name for name in names if "m" in catalog[name].flags]
        return ",".join(f"{name}={self[name]}" for name in names)
