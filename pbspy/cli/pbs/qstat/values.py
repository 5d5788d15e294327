"""Raw attribute values, as the server sends them, turned into what qstat shows."""

import time

_DATES = frozenset(
    ("ctime", "etime", "mtime", "obittime", "qtime", "stime", "Execution_Time", "credential_validity")
)
_ARGUMENT = "jsdl-hpcpa:Argument"
_ENTITIES = (("&lt;", "<"), ("&gt;", ">"), ("&quot;", '"'), ("&apos;", "'"), ("&amp;", "&"))


def shown(name: str, value: str) -> str:
    if name in _DATES:
        return _date(value)
    if name == "estimated.start_time":
        return "UNKNOWN" if value == "0" else _date(value)
    if name == "Submit_arguments":
        return _arguments(value)
    if name == "executable" and not value.startswith("<jsdl-hpcpa:"):
        return f"<jsdl-hpcpa:Executable>{value}</jsdl-hpcpa:Executable>"
    return value


def _date(value: str) -> str:
    try:
        return time.ctime(int(value))
    except (ValueError, OverflowError, OSError):
        return value


def _arguments(xml: str) -> str:
    text = xml.replace(f"</{_ARGUMENT}><{_ARGUMENT}>", " ")
    text = text.removeprefix(f"<{_ARGUMENT}>").removesuffix(f"</{_ARGUMENT}>")
    for entity, character in _ENTITIES:
        text = text.replace(entity, character)
    return text


def variables(text: str) -> dict[str, str]:
    """Read a Variable_List, in which a backslash escapes the next character."""
    if "\\" in text:
        # No variable can hold a NUL, so one can stand in for each escape while the list is split.
        text = text.replace("\\\\", "\0b").replace("\\,", "\0c").replace("\\", "")
        items = [item.replace("\0c", ",").replace("\0b", "\\") for item in text.split(",")]
    else:
        items = text.split(",")
    return {name: value for name, _, value in (item.partition("=") for item in items if item)}


def seconds(duration: str) -> int:
    total = 0
    for field in duration.partition(".")[0].split(":"):
        total = total * 60 + int(field or 0)
    return total


def short_size(size: str, unit: str = "") -> str:
    """A size in at most four digits, rounded up. `unit` forces `gb` or `mw`."""
    suffix = size.lstrip("0123456789").lower()
    if len(suffix) == len(size):
        return size
    amount = int(size[: len(size) - len(suffix)]) * 1024 ** _power(suffix) * (8 if "w" in suffix else 1)
    unit = unit or suffix
    power = _power(unit)
    word = 8 if "w" in unit else 1
    while (count := -(-amount // (word * 1024**power))) > 9999 and power < 6:
        power += 1
    return f"{count}{' kmgtpe'[power]}{'w' if word == 8 else 'b'}"


def _power(unit: str) -> int:
    return "kmgtpe".find(unit[:1] or "b") + 1


def short_start(start: int, now: float) -> str:
    """An estimated start in five characters: the further off, the coarser."""
    if start < now:
        return "--" if start else "?"
    then = time.localtime(min(start, now + 10 * 365 * 86400))
    today = time.localtime(now)
    if then[:3] == today[:3]:
        return time.strftime("%H:%M", then)
    if start - now < 7 * 86400:
        return time.strftime("%a", then)[:2] + time.strftime(" %H", then)
    if then.tm_year == today.tm_year:
        return time.strftime("%b", then)
    return str(then.tm_year) if then.tm_year - today.tm_year < 5 else ">5yrs"
