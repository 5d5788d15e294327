"""msgpack for a record that has a value which msgpack cannot hold."""

from typing import Any

import msgspec

# What msgspec raises for a lone surrogate, an integer of over 64 bits, and an object of another type.
UNENCODABLE = (UnicodeEncodeError, OverflowError, TypeError)


def encode_nearest(record: object) -> bytes:
    """Surrogates are spelled as escapes, and integers are cut down to 64 bits."""
    plain = msgspec.to_builtins(record, builtin_types=(bytes,), enc_hook=_stand_in)
    return msgspec.msgpack.encode(_nearest(plain))


def _stand_in(value: object) -> Any:
    return msgspec.msgpack.decode(value) if isinstance(value, msgspec.Raw) else repr(value)


def _nearest(value: Any) -> Any:
    match value:
        case str():
            return value.encode(errors="backslashreplace").decode()
        case bool():
            return value
        case int():
            return max(-(1 << 63), min(value, (1 << 63) - 1))
        case dict():
            return {_nearest(key): _nearest(each) for key, each in value.items()}
        case list() | tuple():
            return [_nearest(each) for each in value]
    return value
