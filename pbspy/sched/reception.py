"""Reading the server's `Changes`, which come in portions and may hold a record that makes no sense."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from typing import Any

import msgspec

from pbspy.link.channel import Channel
from pbspy.model.decisions import Changes
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.reservation import Reservation
from pbspy.sched.faults import Culprits, RecordKind

# The fields that may come in portions, each with its kind of record.
_LISTS: dict[str, tuple[RecordKind, type]] = {
    "nodes": ("node", Node),
    "reservations": ("reservation", Reservation),
    "jobs": ("job", Job),
    "ended_jobs": ("job", Job),
    "usage_changed": ("job", Job),
}
_decode = msgspec.msgpack.Decoder(Changes).decode


async def whole_changes(channel: Channel, faults: Culprits) -> AsyncIterator[Changes]:
    earlier: defaultdict[str, list[Any]] = defaultdict(list)
    async for body in channel.messages(msgspec.Raw):
        if channel.pass_over(body, [Changes.__name__]):
            continue
        changes = read(body, faults)
        if changes.more or earlier:
            for field in _LISTS:
                earlier[field] += getattr(changes, field)
        if not changes.more:
            changes = replace(changes, **{field: tuple(records) for field, records in earlier.items()})
            earlier.clear()
            yield changes


def read(body: msgspec.Raw, faults: Culprits) -> Changes:
    try:
        return _decode(body)
    except msgspec.ValidationError:
        fields = msgspec.msgpack.decode(body)
    for field in fields.keys() & _LISTS.keys():
        fields[field] = list(_readable(fields[field], *_LISTS[field], faults))
    return _decode(msgspec.msgpack.encode(fields))


def _readable(records: list[Any], kind: RecordKind, record_type: type, faults: Culprits) -> Iterator[Any]:
    for record in records:
        try:
            msgspec.msgpack.decode(msgspec.msgpack.encode(record), type=record_type)
        except msgspec.ValidationError as error:
            faults.blame(kind, str(record.get("id") or record.get("name")), error)
        else:
            yield record
