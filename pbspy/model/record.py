"""The base of every record and message."""

import msgspec
from msgspec.structs import replace

__all__ = ["Message", "Record", "replace"]


class Record(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """Immutable, and so are the dicts inside: change one with `replace`.

    Records refer to each other by id, so there are no cycles for the collector to find.
    They are stored by field name without their defaults. Renaming a field or changing a
    default therefore needs a store migration; adding a field with a default does not.
    """


class Message(Record, frozen=True, tag=True):
    """A record that travels between daemons, tagged with its class name."""
