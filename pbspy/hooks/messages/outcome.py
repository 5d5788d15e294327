"""The rules that the runner and its workers share: the order of hooks, and what a failure means."""

from collections.abc import Iterable, Iterator

from pbspy.hooks.messages.calls import NOTICES, Change, HookVerdict
from pbspy.model.hook import Hook
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.record import replace
from pbspy.model.resources import format_resource


def in_order(hooks: Iterable[Hook]) -> list[Hook]:
    return sorted(hooks, key=lambda hook: (hook.order, hook.position, hook.name))


def after_failure(hook: Hook, event: str, before: HookVerdict, late: bool = False) -> HookVerdict:
    """Nothing that the failed hook did counts."""
    if hook.log_only or event in NOTICES:
        return before
    what = "got an alarm call" if late else "encountered an exception"
    rejection = f"request rejected as filter hook '{hook.name}' {what}. Please inform Admin"
    return replace(before, rejection=rejection, rejected_by=hook.name, failed=True)


def consequence(verdict: HookVerdict) -> str:
    """The end of PBS's log line about a failure, where it is true."""
    return "" if verdict.rejection is None else ", request rejected"


def summary(verdict: HookVerdict, before: HookVerdict) -> Iterator[str]:
    """What has been decided since `before`, in words."""
    if verdict.rejection is not None:
        yield f"rejected: {verdict.rejection}"
    if verdict.destination != before.destination:
        yield f"queue = {verdict.destination}"
    yield from _changes("", verdict.changes, before.changes)
    for name, changes in verdict.job_changes.items():
        yield from _changes(f"job {name}: ", changes, before.job_changes.get(name, ()))
    for name, changes in verdict.node_changes.items():
        yield from _changes(f"node {name}: ", changes, before.node_changes.get(name, ()))
    for job, usage in verdict.usage.items():
        for name, value in usage.items() - before.usage.get(job, {}).items():
            yield f"job {job}: resources_used.{name} = {format_resource(name, value)}"
    yield from (f"job {job}: {fate}" for job, fate in verdict.fates.items() - before.fates.items())
    if verdict.reboot != before.reboot:
        yield f"reboot: {verdict.reboot}"
    if verdict.launch != before.launch:
        yield "changed the program or its environment"


def _changes(prefix: str, changes: tuple[Change, ...], earlier: tuple[Change, ...]) -> Iterator[str]:
    for name, resource, text, _ in (change for change in changes if change not in earlier):
        label = f"{prefix}{name}.{resource}" if resource else prefix + name
        if JOB_ATTRIBUTES.is_secret(name):
            yield f"{label} changed"
        elif text:
            yield f"{label} = {text}"
        else:
            yield f"{label} unset"
