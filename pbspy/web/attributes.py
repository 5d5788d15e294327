"""PBS's attributes as JSON: typed on the way out, and spelled on the way in."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WrapValidator
from pydantic_core import PydanticCustomError

from pbspy.ifl import Client, PbsError, Status, protocol
from pbspy.ifl.dis import Attribute
from pbspy.model.attributes import AttributeTable
from pbspy.model.kinds import ByResource
from pbspy.model.resources import BUILT_IN, Catalog, Resource
from pbspy.model.values import LARGEST, Size
from pbspy.web.refusals import valid_text

MAX_ENTRIES = 1000


def _one_complaint(value: object, validate: Any) -> object:
    """Left alone, a union reports each of its members as if that were a field."""
    try:
        return validate(value)
    except ValidationError:
        raise PydanticCustomError(
            "value", "Input should be text, a number, a boolean or a list of texts"
        ) from None


Text = Annotated[str, Field(max_length=65536)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z][-A-Za-z0-9_]*$", max_length=256)]
Number = Annotated[int, Field(ge=-LARGEST, le=LARGEST)] | Annotated[float, Field(allow_inf_nan=False)]
Plain = bool | Number | Text | Annotated[list[Text], Field(max_length=MAX_ENTRIES)]
_CLOSED = Field(max_length=MAX_ENTRIES, json_schema_extra={"additionalProperties": False})
Resources = Annotated[dict[Name, Annotated[Plain | None, WrapValidator(_one_complaint)]], _CLOSED]
Settings = Annotated[dict[Name, Annotated[Plain | Resources | None, WrapValidator(_one_complaint)]], _CLOSED]

Value = bool | int | float | str | list[str]
Shown = Annotated[
    dict[str, Value | dict[str, Value]],
    Field(description="By PBS's names. Sizes are bytes, durations seconds, and times seconds since 1970"),
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Changes:
    """Attributes to send, and the field of the request that each came from. None unsets."""

    def __init__(self) -> None:
        self.values: dict[str, str | None] = {}
        self.fields: dict[str | int, str] = {}

    def add(self, key: str, value: object, field: str) -> None:
        if isinstance(value, dict):
            for name, entry in value.items():
                self.add(f"{key}.{name}" if key else name, entry, f"{field}.{name}")
            return
        self.fields[key] = field
        if isinstance(value, list):
            self.values[key] = ",".join(value)
        else:
            self.values[key] = None if value is None else str(value)

    def on_the_wire(self) -> list[Attribute]:
        return [
            (*key.partition(".")[::2], text or "", protocol.OP_UNSET if text is None else protocol.OP_SET)
            for key, text in self.values.items()
        ]


def catalog_of(client: Client) -> Catalog:
    """The server calls a duration a long, so the built-in definitions win."""
    found = client.status(protocol.STATUS_RESOURCE)
    return {each.name: Resource(each.name, each.as_dict()["type"]) for each in found} | dict(BUILT_IN)


def typed(status: Status, table: AttributeTable[Any], catalog: Mapping[str, Resource]) -> dict[str, Any]:
    shown: dict[str, Any] = {}
    for key, text in status.as_dict().items():
        name, _, resource = key.partition(".")
        value: object = None
        with suppress(PbsError, KeyError):
            kind = table.find(name).kind
            value = kind.parse(catalog[resource], text) if isinstance(kind, ByResource) else kind.parse(text)
        (shown.setdefault(name, {}) if resource else shown)[resource or name] = _plain(value, text)
    return shown


def _plain(value: object, text: str) -> object:
    """What has no counterpart in JSON, such as a limit or a dependency, stays as PBS spells it."""
    if isinstance(value, Size):
        return value.bytes
    if isinstance(value, tuple) and all(isinstance(word, str) for word in value):
        return list(value)
    return value if isinstance(value, int | float) else valid_text(text)
