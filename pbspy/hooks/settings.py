"""A plugin's NAME.toml: how it is run, under `[hook]`, and its own settings."""

import tomllib
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from pbspy.ifl.errors import PbsError
from pbspy.model.hook import Hook
from pbspy.model.record import replace
from pbspy.model.values import parse_duration, parse_size

_Positive = Annotated[int, msgspec.Meta(gt=0, lt=1 << 31)]
_T = TypeVar("_T")


class Duration(int):
    """Seconds, written in the file as "01:30:00", "90m" or 5400."""


class Bytes(int):
    """Written in the file as "64gb"."""


class Settings(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """The base of a plugin's `Plugin` class, whose fields are the keys of its file, and of its tables."""


class SettingsError(Exception):
    pass


class _Options(Settings, frozen=True):
    """The same as qmgr's attributes of a script."""

    format: Literal[1] = 1
    enabled: bool = True
    order: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 1
    alarm: _Positive = 30
    freq: _Positive = 120
    user: Literal["pbsadmin", "pbsuser"] = "pbsadmin"
    fail_action: tuple[
        Literal["offline_vnodes", "clear_vnodes_upon_recovery", "scheduler_restart_cycle"], ...
    ] = ()
    log_only: bool = False
    debug: bool = False


def read_settings(hook: Hook, kind: type[_T]) -> tuple[Hook, _T]:
    """The hook with its options, and the rest of the file as a `kind`."""
    try:
        table = tomllib.loads(hook.config.decode("utf-8-sig") + "\n")  # so that every error has a line
        options = msgspec.structs.asdict(msgspec.convert(table.pop("hook", {}), _Options))
        del options["format"]
        return replace(hook, **options), msgspec.convert(table, kind, dec_hook=_quantity)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise SettingsError(f"{hook.name}.toml: {error}") from None


def _quantity(kind: type, value: Any) -> int:
    try:
        if kind is Duration:
            return Duration(parse_duration(str(value)))
        if kind is Bytes:
            return Bytes(parse_size(str(value)).bytes)
    except PbsError as error:
        raise ValueError(error.hint) from None
    raise TypeError(f"a setting cannot be of type {kind.__name__}")
