"""A picture of the whole state, to see that a rule which fails leaves no trace in it."""

import dataclasses
from collections import deque
from unittest import mock

from pbspy.ifl.errors import PbsError
from pbspy.model.record import Record
from pbspy.model.values import Size
from pbspy.server.core import quarantine
from pbspy.server.core.site import recount
from pbspy.server.core.transact import transact

# Caches, and counts that only tell a cache to look again or give the next position.
_LEFT_OUT = {
    "State": {"settled", "settings_version"},
    "Tally": {"_jobs"},
    "FanoutIndex": {"last_position", "members"},
}


class Undone(BaseException):
    """No rule contains it."""


def contents(value):
    """A copy of all that an object holds, in which an entry that is empty or zero counts as absent."""
    if isinstance(value, Size) and not value.bytes:
        return 0
    if value is None or isinstance(value, Record | tuple | str | int):
        return value
    if isinstance(value, dict):
        copies = {key: contents(each) for key, each in value.items()}
        return {key: each for key, each in copies.items() if each not in ({}, 0, set())}
    if isinstance(value, list | set | deque):
        return type(value)(value)
    if dataclasses.is_dataclass(value):
        return contents(dataclasses.asdict(value))
    if hasattr(value, "__dict__"):
        left_out = _LEFT_OUT.get(type(value).__name__, ())
        return contents({name: each for name, each in vars(value).items() if name not in left_out})
    return value


def _picture(state):
    """What must come back as it was, and the reminders, of which one too many does no harm."""
    state.tally.catch_up()
    picture = contents(state)
    reminders = {
        "alarms": set(picture.pop("alarms")),
        "doubtful": set(picture.get("waits", {}).pop("doubtful", ())),
        "unreviewed": set(picture.get("reserved", {}).pop("unreviewed", ())),
    }
    # A change of settings ends the pause between two rounds of routing, which may always end early.
    pauses = picture.pop("next_routing", {})
    return {name: part for name, part in picture.items() if part != {}}, reminders, pauses


def check_leaves_no_trace(state, clock, rule):
    """Run the rule and all that follows from it, and fail at the very end."""
    before, reminders, pauses = _picture(state)
    try:
        with _failing_at_the_end():
            transact(state, clock, rule)
    except (Undone, PbsError):
        pass
    else:
        raise AssertionError("it did not fail")
    after, reminders_after, pauses_after = _picture(state)
    for name in before.keys() | after.keys():
        assert after.get(name) == before.get(name), f"{name}: {before.get(name)} became {after.get(name)}"
    for name, noted in reminders.items():
        assert noted <= reminders_after[name], name
    assert pauses_after.items() <= pauses.items()


def _failing_at_the_end():
    follow = recount.follow

    def fail(txn):
        follow(txn)
        quarantine.follow(txn)
        raise Undone

    return mock.patch.object(recount, "follow", fail)
