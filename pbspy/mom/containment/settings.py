"""The directives that say how jobs are contained."""

import re
from collections.abc import Callable, Iterable
from typing import cast, get_args

from pbspy.ifl.errors import BadValue
from pbspy.model.record import Record, replace
from pbspy.model.values import amount, parse_size
from pbspy.mom.config_values import boolean, folder, whole_number
from pbspy.mom.containment import topology, ulimits
from pbspy.mom.containment.topology import Hyperthreads

_MOST_PROCESSES = 1 << 22  # that Linux can have

Directive = tuple[str, str]  # a name and its value


class ContainmentSettings(Record, frozen=True):
    cgroup: str = ""
    gpus: tuple[str, ...] | None = None
    pin_cores: bool = False
    hyperthreads: Hyperthreads = "included"
    reserved_cpus: frozenset[int] = frozenset()
    mem_fences: bool = False
    reserved_bytes: int = 0
    reserved_percent: float = 0
    fence_gpus: bool = False
    private_tmp: bool = False
    max_processes: int | None = None
    ulimits: dict[str, tuple[int, int]] = {}
    strict: bool = False


def _hyperthreads(settings: ContainmentSettings, value: str) -> ContainmentSettings:
    if value.lower() not in get_args(Hyperthreads):
        raise ValueError(f"it is one of {', '.join(get_args(Hyperthreads))}")
    return replace(settings, hyperthreads=cast(Hyperthreads, value.lower()))


def _reserved_mem(settings: ContainmentSettings, value: str) -> ContainmentSettings:
    size = 0
    percent = 0.0
    try:
        for word in value.split() or [""]:
            if re.fullmatch(r"\d\d?(\.\d+)?%", word, re.ASCII):
                percent += float(word.removesuffix("%"))
            else:
                size += int(amount(parse_size(word)))
    except BadValue:
        raise ValueError("write it like `$reserved_mem 4gb`, `5%`, or `1gb 2%` for the sum") from None
    return replace(settings, reserved_bytes=size, reserved_percent=percent)


def _max_processes(settings: ContainmentSettings, value: str) -> ContainmentSettings:
    most = _MOST_PROCESSES if value.lower() == "unlimited" else whole_number(value, 1)
    return replace(settings, max_processes=min(most, _MOST_PROCESSES))


DIRECTIVES: dict[str, Callable[[ContainmentSettings, str], ContainmentSettings]] = {
    "$cgroup": lambda settings, value: replace(settings, cgroup=folder(value)),
    "$gpus": lambda settings, value: replace(settings, gpus=tuple(value.replace(",", " ").split())),
    "$pin_cores": lambda settings, value: replace(settings, pin_cores=boolean(value)),
    "$hyperthreads": _hyperthreads,
    "$reserved_cpus": lambda settings, value: replace(settings, reserved_cpus=topology.parse_list(value)),
    "$mem_fences": lambda settings, value: replace(settings, mem_fences=boolean(value)),
    "$reserved_mem": _reserved_mem,
    "$fence_gpus": lambda settings, value: replace(settings, fence_gpus=boolean(value)),
    "$private_tmp": lambda settings, value: replace(settings, private_tmp=boolean(value)),
    "$max_processes": _max_processes,
    "$ulimit": lambda settings, value: replace(settings, ulimits=settings.ulimits | ulimits.parse(value)),
    "$strict": lambda settings, value: replace(settings, strict=boolean(value)),
}


def settings_from(directives: Iterable[Directive]) -> ContainmentSettings:
    """A later one wins. A bad value raises ValueError."""
    settings = ContainmentSettings()
    for name, value in directives:
        settings = DIRECTIVES[name](settings, value)
    return settings
