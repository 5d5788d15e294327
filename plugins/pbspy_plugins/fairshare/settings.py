"""Fairshare's keys in `sched_config`, and its file."""

from typing import Any

from pbspy.ifl.errors import PbsError
from pbspy.model.formula import Formula, parse_formula
from pbspy.model.values import parse_boolean, parse_duration, parse_float, parse_integer
from pbspy.sched.api import ConfigFile, Setting
from pbspy_plugins.fairshare.tree import Tree, parse_tree

# Each with the fields of a job that make up the entity's name.
_ENTITIES = {
    "euser": ("user",),
    "egroup": ("group",),
    "egroup:euser": ("group", "user"),
    "Account_Name": ("account",),
    "project": ("project",),
    "queue": ("queue",),
}


def _parse_entity(text: str) -> tuple[str, ...]:
    for name, fields in _ENTITIES.items():
        if name.lower() == text.lower():
            return fields
    raise ValueError(f"{text!r} is not one of {', '.join(_ENTITIES)}")


def _parse_usage(text: str) -> tuple[str, Formula]:
    try:
        return text, parse_formula(text)
    except PbsError as error:
        raise ValueError(error.hint) from None


def _parse_factor(text: str) -> float:
    if not 0 < (factor := parse_float(text)) < 1:
        raise ValueError("the factor must lie between 0 and 1")
    return factor


def _parse_period(text: str) -> int:
    if not (seconds := parse_duration(text)):
        raise ValueError("the time must be at least a second")
    return seconds


def _parse_shares(text: str) -> int:
    if (shares := parse_integer(text)) < 0:
        raise ValueError("shares cannot be negative")
    return shares


FAIR_SHARE = Setting("fair_share", parse_boolean, False)
ENTITY = Setting("fairshare_entity", _parse_entity, _ENTITIES["euser"])
USAGE: Setting[tuple[str, Formula] | None] = Setting("fairshare_usage_res", _parse_usage, None)
DECAY_TIME = Setting("fairshare_decay_time", _parse_period, 24 * 3600)
DECAY_FACTOR = Setting("fairshare_decay_factor", _parse_factor, 0.5)
ENFORCE_NO_SHARES = Setting("fairshare_enforce_no_shares", parse_boolean, True)
UNKNOWN_SHARES = Setting("unknown_shares", _parse_shares, 0)
TREE = ConfigFile("resource_group", parse_tree)

DECLARED: tuple[Setting[Any] | ConfigFile[Any], ...] = (
    FAIR_SHARE,
    ENTITY,
    USAGE,
    DECAY_TIME,
    DECAY_FACTOR,
    ENFORCE_NO_SHARES,
    UNKNOWN_SHARES,
    TREE,
)


def default_usage(tree: Tree) -> tuple[str, Formula]:
    """A site with a tree gets PBS's default. Others pay for the CPUs that they hold, busy or not."""
    return _parse_usage("cput" if tree else "ncpus*walltime")
