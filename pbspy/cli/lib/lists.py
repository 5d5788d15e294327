"""The comma lists of -l, -W and -J. Only their shape is checked here; the server reads the values."""

from __future__ import annotations

from pbspy.cli.lib.ids import complete_id

_DEPENDENCIES = (
    *("after", "afterok", "afternotok", "afterany", "aftercorr", "afterstart"),
    *("before", "beforeok", "beforenotok", "beforeany", "beforestart", "runone"),
)
_LONGEST_NAME = 64  # of a resource
_BOOLEANS = dict.fromkeys(("true", "t", "y", "yes", "1"), True) | dict.fromkeys(
    ("false", "f", "n", "no", "0"), False
)


def is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 19


def parse_boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError(f"{text!r} is neither true nor false")
    return _BOOLEANS[text.lower()]


def split_commas(text: str) -> list[str]:
    """Split at the commas outside quotes, and drop blanks around the items."""
    items = []
    start = 0
    quote = ""
    for at, character in enumerate(text):
        if quote:
            quote = "" if character == quote else quote
        elif character in "'\"":
            quote = character
        elif character == ",":
            items.append(text[start:at].strip())
            start = at + 1
    if quote:
        raise ValueError(f"a {quote} is not closed")
    items.append(text[start:].strip())
    if not any(items):
        raise ValueError("the list is empty")
    return [item for item in items if item]


def parse_names(text: str) -> list[str]:
    """Of users, groups or mailboxes."""
    names = split_commas(text)
    for name in names:
        if len(name.split()) > 1:
            raise ValueError(f"{name!r} has a blank in it; separate names with commas")
    return names


def _unquoted(value: str) -> str:
    value = value.strip()
    return value[1:-1] if value[:1] in ("'", '"') and value.find(value[0], 1) == len(value) - 1 else value


def _is_name(text: str) -> bool:
    return text.replace("_", "").replace("-", "").replace(".", "").isalnum()


def _not_a_pair(item: str) -> ValueError:
    return ValueError(f"{item!r} is not NAME=VALUE; a value with commas needs quotes of its own")


def parse_pairs(text: str) -> list[tuple[str, str]]:
    """Read -W's `name=value,...`. What does not start with a name continues the last value."""
    pairs: list[tuple[str, list[str]]] = []
    for item in split_commas(text):
        name, equals, value = item.partition("=")
        if equals and _is_name(name.strip()):
            pairs.append((name.strip(), [_unquoted(value)]))
        elif pairs:
            pairs[-1][1].append(item)
        else:
            raise _not_a_pair(item)
    return [(name, ",".join(values)) for name, values in pairs]


def parse_resources(text: str) -> list[tuple[str, str]]:
    """Read -l's `name=value,...`. A bare name has an empty value. The server judges a name before `=`."""
    pairs: list[tuple[str, str]] = []
    for item in [each for part in split_commas(text) for each in _split_blanks(part)]:
        name, equals, value = item.partition("=")
        name = name.strip()
        is_readable = len(name.split()) == 1 if equals else _is_name(name) and name[0].isalpha()
        if not is_readable:
            raise _not_a_pair(item)
        is_target = name.lower() == "queue" or name.lower().startswith("resource_list.")
        if is_target and pairs and pairs[-1][0] == "preempt_targets":  # PBS needs no quotes around these.
            pairs[-1] = "preempt_targets", f"{pairs[-1][1]},{item.strip()}"
        else:
            pairs.append((name, _unquoted(value)))
    return pairs


def _split_blanks(item: str) -> list[str]:
    """As in PBS, white space parts resources too. A blank may still stand within a value, such as `1 gb`."""
    if len(item.split(maxsplit=1)) == 1:
        return [item]
    items = []
    start = end = 0  # of the resource being read, without the white space after it
    quote = ""
    for at, character in enumerate(item):
        if not quote and character.isspace():
            continue
        if at > end and _starts_resource(item, end, at):
            items.append(item[start:end])
            start = at
        end = at + 1
        if character == quote:
            quote = ""
        elif not quote and character in "'\"":
            quote = character
    return [*items, item[start:]]


def _starts_resource(item: str, end: int, at: int) -> bool:
    """Whether a new one follows the white space from `end` to `at`."""
    if item[end:at].strip(" \t"):
        return True
    name, equals, _ = item[at : at + _LONGEST_NAME + 1].partition("=")
    return bool(equals) and item[end - 1] not in ":+=" and _is_name(name) and name[0].isalpha()


def parse_indices(text: str) -> tuple[str, str]:
    """The indices and the limit, if any, of `1-9:2,20%3`."""
    indices, percent, limit = text.partition("%")
    if percent and not is_number(limit.strip()):
        raise ValueError("% takes the number of subjobs that may run at once, as in 1-100%5")
    items = split_commas(indices)
    for item in items:
        span, colon, step = item.partition(":")
        first, dash, last = span.partition("-")
        numbers = first, last if dash else first, step if colon else "1"
        if not all(map(is_number, numbers)) or int(numbers[0]) > int(numbers[1]) or int(numbers[2]) == 0:
            raise ValueError(f"{item!r} is not an index or a rising range, like 7, 1-10 or 1-10:2")
    return ",".join(items), limit.strip()


def _dependency_id(text: str, server: str) -> str:
    # Torque's 12[][5] waits for five subjobs.
    job, counted, count = text.partition("[][")
    plain = f"{job}[]{count.partition(']')[2]}" if counted else text
    found = complete_id(plain, server or "server")
    if found is None:
        raise ValueError(f"{text!r} is not a job id" if text else "a job id is missing")
    return found[0] if server and not counted and "@" not in text else text


def parse_dependencies(text: str, server: str) -> str:
    """Check `type:id:id,...`, and complete bare numbers with the server's name if there is one."""
    entries = []
    for item in split_commas(text):
        kind, *ids = [part.strip() for part in item.split(":")]
        kind = kind.lower()
        if kind == "on":
            if len(ids) != 1 or not is_number(ids[0]):
                raise ValueError("on: takes a count")
        elif kind.removesuffix("array") in _DEPENDENCIES:
            ids = [_dependency_id(job_id, server) for job_id in ids or [""]]
        else:
            raise ValueError(f"{kind!r} is no kind of dependency; the usual ones are afterok and afterany")
        entries.append(":".join([kind, *ids]))
    return ",".join(entries)


def parse_staging(text: str) -> str:
    items = split_commas(text)
    for item in items:
        local, _, remote = item.partition("@")
        host, _, path = remote.partition(":")
        if not (local and host and path):
            raise ValueError(f"{item!r} is not JOB_PATH@HOST:STORAGE_PATH")
    return ",".join(items)
