"""JSON as OpenPBS lays it out."""

from __future__ import annotations

import time

# The json package would import re, which costs more than the rest of qstat.
from _json import encode_basestring_ascii as json_string

from pbspy.ifl import protocol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from pbspy.ifl import Client

__all__ = ["json_heading", "json_object", "json_scalar", "json_string", "text_resources"]


def json_scalar(value: str) -> str:
    """A JSON number if `value` is written as one, so not `007`; otherwise a JSON string."""
    whole, point, fraction = value.removeprefix("-").partition(".")
    is_number = whole.isdigit() and (whole == "0" or whole[0] != "0") and (not point or fraction.isdigit())
    return value if is_number and value.isascii() else json_string(value)


def json_object(members: Iterable[tuple[str, str]], depth: int) -> str:
    """An object from names and values already in JSON, laid out as OpenPBS does at nesting `depth`."""
    indent = "\n" + "\t" * (depth + 1)
    body = ",".join([f"{indent}{json_string(name)}:\t{value}" for name, value in members])
    return "{" + body + indent[:-1] + "}"


def json_heading(version: str, server: str) -> list[tuple[str, str]]:
    """The members that open every JSON listing."""
    now = str(int(time.time()))
    return [("timestamp", now), ("pbs_version", json_string(version)), ("pbs_server", json_string(server))]


def text_resources(client: Client) -> frozenset[str]:
    """The resources whose values are text, even when they look like numbers."""
    resources = client.status(protocol.STATUS_RESOURCE)
    return frozenset(item.name for item in resources if item.as_dict().get("type", "").startswith("string"))
