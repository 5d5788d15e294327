"""The limits of each process of a job, which owe nothing to how the MOM was started."""

import resource
from collections.abc import Iterator, Mapping

from pbspy.ifl.errors import BadValue
from pbspy.model.values import amount, parse_size
from pbspy.mom import machine
from pbspy.mom.config_values import whole_number
from pbspy.mom.supervisor.plan import UNLIMITED

_SIZES = ("as", "core", "data", "fsize", "memlock", "msgqueue", "stack")
_COUNTS = ("cpu", "nofile", "nproc", "rtprio", "sigpending")
_LARGEST = (1 << 63) - 1

# Soft and hard. These are OpenPBS's, but that a job may raise `nofile` as far as a service of systemd may.
DEFAULTS = dict.fromkeys(("as", "cpu", "data", "fsize", "memlock", "stack"), (UNLIMITED, UNLIMITED)) | {
    "core": (0, UNLIMITED),
    "nofile": (16384, 524288),
}


def parse(text: str) -> dict[str, tuple[int, int]]:
    """`NAME VALUE`, or `NAME SOFT HARD`."""
    words = text.lower().split()
    if len(words) not in (2, 3):
        raise ValueError("write it like `$ulimit nofile 65536`, or `$ulimit stack 8mb unlimited`")
    name = words[0]
    if name not in _SIZES + _COUNTS:
        raise ValueError(f"{name[:40]!r} is not one of {', '.join(sorted(_SIZES + _COUNTS))}")
    soft, hard = _value(name, words[1]), _value(name, words[-1])
    if _exceeds(soft, hard):
        raise ValueError("the soft limit is above the hard one")
    return {name: (soft, hard)}


def in_force(configured: Mapping[str, tuple[int, int]]) -> dict[str, tuple[int, int]]:
    """For `nofile`, the kernel's most stands in for any more."""
    most = machine.kernel_limit("fs/nr_open", 1 << 20)
    limits = {**DEFAULTS, **configured}
    soft, hard = [most if _exceeds(each, most) else each for each in limits["nofile"]]
    return limits | {"nofile": (soft, hard)}


def beyond_reach(limits: Mapping[str, tuple[int, int]]) -> Iterator[str]:
    """The names of those that take the right to raise a hard limit."""
    for name, (_, hard) in limits.items():
        own = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))[1]
        if own != resource.RLIM_INFINITY and _exceeds(hard, own):
            yield name


def _value(name: str, word: str) -> int:
    if word == "unlimited":
        return UNLIMITED
    try:
        value = int(amount(parse_size(word))) if name in _SIZES else whole_number(word, 0)
    except BadValue:
        raise ValueError(f"{word[:40]!r} is neither a size like 8mb nor `unlimited`") from None
    return value if value < _LARGEST else UNLIMITED


def _exceeds(limit: int, other: int) -> bool:
    return other != UNLIMITED and (limit == UNLIMITED or limit > other)
