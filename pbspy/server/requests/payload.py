"""The JSON that pbspy's own calls take and give."""

from typing import TypeVar

import msgspec

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError

# Decoding is one step of the loop, and its time goes by the number of strings rather than by their bytes.
MAX_TEXTS = 100_000

T = TypeVar("T")


def parsed(payload: str, shape: type[T]) -> T:
    if payload.count('"') - payload.count('\\"') > 2 * MAX_TEXTS:
        raise PbsError(errors.INVALID_REQUEST, f"A call may carry at most {MAX_TEXTS} strings")
    try:
        return msgspec.json.decode(payload or "{}", type=shape)
    except (ValueError, RecursionError) as error:
        raise PbsError(errors.INVALID_REQUEST, f"Invalid request: {ascii(str(error))[1:-1]}") from None


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
