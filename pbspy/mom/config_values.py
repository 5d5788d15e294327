"""The kinds of value that several directives take. A bad one raises ValueError, with words for the admin."""

import os


def folder(value: str) -> str:
    if not os.path.isabs(value):
        raise ValueError("it needs an absolute path")
    return os.path.normpath(value)


def whole_number(value: str, least: int) -> int:
    try:
        number = int(value, 16 if value.lower().startswith("0x") else 10)
    except ValueError:
        raise ValueError(f"{value!r} is not a whole number") from None
    if number < least:
        raise ValueError(f"it must be at least {least}")
    return number


def boolean(value: str) -> bool:
    if value.lower() in ("true", "yes", "on", "1"):
        return True
    if value.lower() in ("false", "no", "off", "0"):
        return False
    raise ValueError(f"{value!r} is neither true nor false")
