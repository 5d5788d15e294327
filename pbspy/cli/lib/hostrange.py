"""Host ranges: `node[01-03,7]` stands for node01, node02, node03 and node7."""

MAX_HOSTS = 100_000


def expand_hosts(text: str) -> list[str]:
    """The names in a comma-separated list of names and ranges. Raises ValueError, with the cause."""
    hosts: list[str] = []
    for pattern in _split_outside_brackets(text):
        hosts += _expand(pattern)
        _check_count(len(hosts), text)
    return hosts


def _split_outside_brackets(text: str) -> list[str]:
    patterns = []
    start = 0
    inside = False
    for position, character in enumerate(text):
        if character in "[]":
            if inside == (character == "["):
                raise ValueError(f"the brackets in {text!r} do not match")
            inside = not inside
        elif character == "," and not inside:
            patterns.append(text[start:position])
            start = position + 1
    if inside:
        raise ValueError(f"the brackets in {text!r} do not match")
    patterns.append(text[start:])
    if not all(patterns):
        raise ValueError(f"{text!r} holds an empty host name")
    return patterns


def _expand(pattern: str) -> list[str]:
    first, *groups = pattern.split("[")
    names = [first]
    for group in groups:
        ranges, _, suffix = group.partition("]")
        numbers: list[str] = []
        for item in ranges.split(","):
            numbers += _numbers(item.strip(), pattern)
            _check_count(len(names) * len(numbers), pattern)
        names = [name + number + suffix for name in names for number in numbers]
    return names


def _numbers(item: str, pattern: str) -> list[str]:
    low, dash, high = item.partition("-")
    high = high if dash else low
    if not all(end.isascii() and end.isdigit() and len(end) < 19 for end in (low, high)):
        raise ValueError(f"{item!r} in {pattern!r} is not a number or a range like 01-16")
    if int(low) > int(high):
        raise ValueError(f"the range {item} in {pattern!r} runs backwards")
    _check_count(int(high) - int(low) + 1, pattern)
    return [str(number).zfill(len(low)) for number in range(int(low), int(high) + 1)]


def _check_count(count: int, text: str) -> None:
    if count > MAX_HOSTS:
        raise ValueError(f"{text!r} names more than {MAX_HOSTS} hosts")
