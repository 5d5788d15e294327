"""A hook as `pbspy hook list` is told of it."""

from collections.abc import Mapping
from typing import Literal

from pbspy.ifl.calls.admin import EventTally, HookRow
from pbspy.model.hook import CGROUPS_HOOK, Hook, Tally


def row_of(hook: Hook, tallies: Mapping[str, Tally]) -> HookRow:
    return HookRow(
        name=hook.name,
        kind="script" if hook.kind == "script" else "plugin",
        mode=_mode_of(hook),
        events={event: _shown(tallies.get(event, Tally())) for event in hook.events},
    )


def _mode_of(hook: Hook) -> Literal["on", "off", "log-only"]:
    is_empty = hook.kind == "script" and not hook.script and hook.name != CGROUPS_HOOK
    if not hook.enabled or is_empty:
        return "off"
    return "log-only" if hook.log_only else "on"


def _shown(tally: Tally) -> EventTally:
    return EventTally(
        calls=tally.calls,
        rejections=tally.rejections,
        failures=tally.failures,
        seconds=tally.seconds,
        longest=tally.longest,
        last_failure=tally.last_failure,
    )
