"""The value classes of the `pbs` module, with the oddities that published hooks rely on."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any, ClassVar, Literal, Self

from pbspy.hooks.compat import constants
from pbspy.hooks.compat.errors import BadAttributeValueError, BadResourceValueError
from pbspy.ifl.errors import PbsError
from pbspy.model import values as model
from pbspy.model.grammar import check_syntax
from pbspy.model.resources import Catalog

_SIZE = re.compile(r"\+?\d+[kmgtp]?[bw]?", re.ASCII | re.IGNORECASE)
# Quoted text is matched too, so that nothing inside it is taken for a setting.
_SETTING = re.compile(r"""(?<![-\w])([-\w]+)=([\w.]+)(?=[:+]|$)|"[^"]*"|'[^']*'""")


class pbs_int(int):
    pass


class pbs_float(float):
    pass


class pbs_str(str):
    pass


class pbs_bool(int):
    def __new__(cls, value: object) -> Self:
        return super().__new__(cls, model.parse_boolean(value) if isinstance(value, str) else bool(value))


class duration(int):
    """Seconds. `str` gives the text that it was made from."""

    _text: str

    def __new__(cls, value: object) -> Self:
        text = str(value)
        if not re.fullmatch(r"(\d+:){0,2}\d+(\.\d*)?", text, re.ASCII):
            raise BadResourceValueError(f"{text!r} is not a duration; write it like 01:30:00")
        made = super().__new__(cls, model.parse_duration(text.rstrip(".")))
        made._text = text
        return made

    def __str__(self) -> str:
        return self._text


def _comparison(compare: Callable[[int, int], bool]) -> Callable[["size", object], bool]:
    def compared(self: "size", other: object) -> bool:
        return isinstance(other, size | int) and compare(self._size.bytes, _bytes(other))

    return compared


class size:
    """Adds, subtracts and compares, but is no number: it has no `int` and is always true."""

    def __init__(self, value: object) -> None:
        text = str(value)
        if not _SIZE.fullmatch(text):
            raise TypeError(f"{text!r} is not a size; write it like 512mb")
        self._size = model.parse_size(text)

    def __repr__(self) -> str:
        return str(self._size)

    def __hash__(self) -> int:
        return hash(self._size.bytes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, size | int) and self._size.bytes == _bytes(other)

    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)

    def __add__(self, other: object) -> "size":
        return self._combined(other, 1)

    __radd__ = __add__

    def __sub__(self, other: object) -> "size":
        return self._combined(other, -1)

    def _combined(self, other: object, sign: int) -> "size":
        if not isinstance(other, size | int):
            raise TypeError(f"cannot add a size and a {type(other).__name__}")
        # PBS rounds bytes up to kilobytes first, and answers in the smaller unit.
        left, right = (s.in_kb() if s.unit in "bw" else s for s in (self._size, size(other)._size))
        total = left + right * sign
        if total.bytes < 0:
            raise ArithmeticError("a size cannot be negative")
        return size(total)


def _bytes(value: size | int) -> int:
    return value._size.bytes if isinstance(value, size) else value


def size_to_kbytes(value: size) -> int:
    return -(-_bytes(value) // 1024)


class Opaque:
    """Text that is no `str`, and equals nothing but itself."""

    def __init__(self, value: object) -> None:
        self._text = str(value)

    def __repr__(self) -> str:
        return self._text


class hold_types(Opaque):
    def __init__(self, value: object) -> None:
        if not re.fullmatch("n|[usop]+", str(value)):
            raise BadAttributeValueError(f"{value!r} is not n, or some of u, s and o")
        super().__init__(value)


class place(Opaque):
    def __init__(self, value: object) -> None:
        super().__init__(_checked("place", value))


class select(Opaque):
    def __init__(self, value: object) -> None:
        super().__init__(_checked("select", value))

    def increment_chunks(self, increment: int | str | Mapping[int, int | str]) -> "select":
        """Pad each chunk by a number or a percentage. The chunk that runs the script is never padded."""
        chunks = []
        for index, chunk in enumerate(self._text.split("+")):
            first, _, rest = chunk.partition(":")
            count, rest = (int(first), rest) if first.isdigit() else (1, chunk)
            step = str(increment.get(index, 0) if isinstance(increment, Mapping) else increment)
            paddable = count - 1 if index == 0 else count
            if paddable:
                count += math.ceil(paddable * Fraction(step[:-1]) / 100) if step[-1:] == "%" else int(step)
            chunks.append(f"{count}:{rest}" if rest else str(count))
        return select("+".join(chunks))


def _checked(statement: Literal["select", "place"], value: object) -> object:
    try:
        check_syntax(str(value), statement)
    except PbsError as error:
        raise BadResourceValueError(error.hint) from None
    return value


class Word(int):
    """A number that PBS's status replies give as a word."""

    numbers: ClassVar[Mapping[str, int]] = {}

    def __new__(cls, value: object) -> Self:
        text = str(value)
        if text.isdigit():
            return super().__new__(cls, text)
        return super().__new__(cls, sum(cls.numbers.get(word, 0) for word in text.lower().split(",")))


class job_state(Word):
    numbers = dict(zip("tqhwrexbmfsu", constants.JOB_STATES.values(), strict=True))


class reserve_state(Word):
    numbers = {f"resv_{name.lower()}": number for name, number in constants.RESERVATION_STATES.items()}


class vnode_state(Word):
    numbers = {name.lower().replace("_", "-"): bit for name, bit in constants.NODE_STATES.items()} | {
        "job-busy": constants.NODE_STATES["JOBBUSY"],
        "state-unknown": constants.NODE_STATES["UNKNOWN"],
        "provisioning": constants.NODE_STATES["PROV"],
        "wait-provisioning": constants.NODE_STATES["WAIT_PROV"],
    }


class vnode_sharing(Word):
    numbers = {name.lower(): number for name, number in constants.SHARING.items()}


class vnode_ntype(Word):
    numbers = {"pbs": 0}


class queue_type(Word):
    numbers = {"execution": 1, "route": 2, "e": 1, "r": 2}


class server_state(Word):
    numbers = {"idle": 1, "active": 3, "scheduling": 3}


_OPAQUE_NAMES = """
    acl args checkpoint depend email_list exec_host group_list job_sort_formula join_path keep_files
    license_count mail_points name node_group_key path path_list priority project range route_destinations
    sandbox software staging_list state_count user_list version"""

CLASSES: dict[str, Any] = {
    **{name: type(name, (Opaque,), {}) for name in _OPAQUE_NAMES.split()},
    **{
        kind.__name__: kind
        for kind in (
            *(pbs_int, pbs_float, pbs_str, pbs_bool, duration, size, hold_types, place, select),
            *(job_state, reserve_state, vnode_state, vnode_sharing, vnode_ntype, queue_type, server_state),
        )
    },
}


def with_plain_sizes(select: str, catalog: Catalog) -> str:
    """Scripts cut a select apart by themselves, and would misread `1.5gb`, which only pbspy accepts."""

    def plain(text: str) -> str:
        with suppress(PbsError):
            return text if _SIZE.fullmatch(text) else str(model.parse_size(text))
        return text

    return _rewritten(select, catalog, "size", plain)


def with_whole_counts(select: str, catalog: Catalog) -> str:
    """Scripts from the days of Python 2 write `ncpus / mpiprocs` into a select, and PBS cuts the fraction."""
    return _rewritten(select, catalog, "long", lambda text: re.sub(r"^(\d+)\.\d+$", r"\1", text))


def _rewritten(select: str, catalog: Catalog, kind: str, rewrite: Callable[[str], str]) -> str:
    def setting(match: re.Match[str]) -> str:
        name = match[1] or ""
        resource = catalog.get(name) or catalog.get(name.lower())
        return f"{name}={rewrite(match[2])}" if resource and resource.type == kind else match[0]

    return _SETTING.sub(setting, select)


def resource_value(name: str, kind: str, text: str) -> object:
    """Spellings that only pbspy accepts, such as `90m` and `1.5gb`, reach the hook in PBS's."""
    classes = {"long": "pbs_int", "float": "pbs_float", "boolean": "pbs_bool", "duration": kind, "size": kind}
    return attribute_value(
        name if name in ("select", "place", "software") else classes.get(kind, "pbs_str"), text
    )


def attribute_value(kind: str, text: str) -> object:
    if kind == "duration":
        seconds = model.parse_duration(text)
        return duration(text if re.fullmatch(r"(\d+:){0,2}\d+", text) else model.format_duration(seconds))
    if kind == "size":
        return size(model.parse_size(text))
    if not issubclass(CLASSES[kind], Opaque):
        return CLASSES[kind](text)
    # Without the checks of the class: a user's bad text is for the server to refuse.
    made = object.__new__(CLASSES[kind])
    made._text = text
    return made
