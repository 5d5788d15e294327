"""Decoding a long message in portions, between which the loop serves others.

A job of 100,000 chunks is a message of several megabytes (benchmark: limits, "Chunks").
"""

import asyncio
from functools import cache
from itertools import groupby
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec
from msgspec import Raw

PORTION_BYTES = 128 << 10
# Longer than one turn of the loop, since answering a caller takes several.
_PAUSE = 0.001


async def decode_in_portions(body: bytes | Raw, kind: Any) -> Any:
    """As `msgspec.msgpack.decode`. Equal neighbours in a long tuple become one object."""
    if len(body) > PORTION_BYTES:
        if get_origin(kind) is tuple and get_args(kind)[1:] == (...,):
            return await _decode_tuple(body, get_args(kind)[0])
        if classes := _classes_in(kind):
            return await _decode_record(body, kind, classes)
    return _decoder_for(kind).decode(body)


async def _decode_tuple(body: bytes | Raw, kind: Any) -> tuple[Any, ...]:
    await asyncio.sleep(_PAUSE)
    decode = _decoder_for(kind).decode
    items: list[Any] = []
    since_pause = 0
    for part, equal in groupby(_decoder_for(list[Raw]).decode(body)):
        size = len(part)
        item = await decode_in_portions(part, kind) if size > PORTION_BYTES else decode(part)
        for _ in equal:
            items.append(item)
            since_pause += size
        if since_pause > PORTION_BYTES:
            since_pause = 0
            await asyncio.sleep(_PAUSE)
    return tuple(items)


async def _decode_record(body: bytes | Raw, kind: Any, classes: dict[Any, type[msgspec.Struct]]) -> Any:
    await asyncio.sleep(_PAUSE)
    parts = _decoder_for(dict[str, Raw]).decode(body)
    tag = None if None in classes or "type" not in parts else _decoder_for(str).decode(parts["type"])
    fields = msgspec.structs.fields(classes[tag]) if tag in classes else ()
    if not fields or any(field.required and field.encode_name not in parts for field in fields):
        return _decoder_for(kind).decode(body)  # which says what is wrong
    values = {
        field.name: await decode_in_portions(parts[field.encode_name], field.type)
        for field in fields
        if field.encode_name in parts
    }
    return classes[tag](**values)


def _classes_in(kind: Any) -> dict[Any, type[msgspec.Struct]]:
    """By tag. There are none if a long value of that kind could be anything but a record."""
    members = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    classes = [member for member in members if member is not type(None)]
    if all(isinstance(each, type) and issubclass(each, msgspec.Struct) for each in classes):
        return {each.__struct_config__.tag: each for each in classes}
    return {}


@cache
def _decoder_for(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)
