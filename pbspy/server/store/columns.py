"""Values as a column of either database takes them. Bodies keep the true ones."""

import hashlib

# An entry of a PostgreSQL index may have 2,704 bytes, with the other columns and a header.
MAX_NAME_BYTES = 2600
_BIGINT = range(-(1 << 63), 1 << 63)


def name_column(name: str) -> str:
    """Neither database takes a lone surrogate, nor PostgreSQL a NUL or a long key."""
    text = name if name.isprintable() else ascii(name)
    if len(encoded := text.encode()) <= MAX_NAME_BYTES:
        return text
    return f"{text[:100]} {hashlib.sha256(encoded).hexdigest()}"


def number_column(number: int | None) -> int | None:
    return None if number is None else max(_BIGINT[0], min(number, _BIGINT[-1]))
