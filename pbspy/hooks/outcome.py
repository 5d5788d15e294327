"""The rules that the runner and its workers share: the order of hooks, and what a failure means."""

from collections.abc import Iterable

from pbspy.hooks.calls import NOTICES, Verdict
from pbspy.model.hook import Hook
from pbspy.model.record import replace


def in_order(hooks: Iterable[Hook]) -> list[Hook]:
    return sorted(hooks, key=lambda hook: (hook.order, hook.position, hook.name))


def after_failure(hook: Hook, event: str, before: Verdict, late: bool = False) -> Verdict:
    """Nothing that the failed hook did counts."""
    if hook.log_only or event in NOTICES:
        return before
    what = "got an alarm call" if late else "encountered an exception"
    rejection = f"request rejected as filter hook '{hook.name}' {what}. Please inform Admin"
    return replace(before, rejection=rejection, rejected_by=hook.name, failed=True)
