"""qmgr's create, set, unset, delete and list of hooks, with PBS's messages."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import ADD, REMOVE, SET, UNSET, Change
from pbspy.model.hook import CGROUPS_HOOK, Hook
from pbspy.model.hook_events import AS_USER_EVENTS, EVENTS, FAIL_ACTIONS, PERIODIC_EVENTS
from pbspy.model.record import replace
from pbspy.model.values import parse_boolean
from pbspy.server.core.access import Caller, owns_server
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

MAX_HOOKS = 1000
_BLANK = Hook(name="")
_CGROUPS_HOOK = {
    "enabled": "false",
    "event": "execjob_begin,execjob_epilogue,execjob_end,execjob_launch,execjob_attach,execjob_resize,"
    "execjob_abort,execjob_postsuspend,execjob_preresume,exechost_periodic,exechost_startup",
    "alarm": "90",
    "order": "100",
    "fail_action": "offline_vnodes",
}


def refusal(text: str, hint: str = "") -> PbsError:
    return PbsError(errors.HOOK_ERROR, text, hint=hint)


def require_root(state: State, caller: Caller) -> None:
    """A hook runs as root on every node, so being a manager is not enough."""
    if not owns_server(state, caller.user, caller.host):
        raise refusal(
            f"{caller} is unauthorized to access hooks data from server {state.server.name}",
            f"only {state.owner} on {state.server.name} may",
        )


def find_hook(state: State, name: str) -> Hook:
    if name not in state.hooks:
        raise refusal(f"{name} does not exist!" if name else "no hook name specified")
    return state.hooks[name]


def create_hook(txn: Txn, name: str, changes: Sequence[Change], plugins: Sequence[str]) -> None:
    hooks = txn.state.hooks
    if name in hooks or name in plugins:
        raise refusal(f"hook name '{name}' already registered, try another name")
    if name.startswith("PBS"):
        raise refusal(f"hook_name '{name}', cannot use PBS as a prefix it is reserved for pbs hooks")
    if not re.fullmatch(r"[A-Za-z][-\w.]{0,199}", name, re.ASCII):
        raise refusal("a hook's name is a letter and up to 199 more letters, digits, dots and dashes")
    if len(hooks) >= MAX_HOOKS:
        raise refusal(f"there may be at most {MAX_HOOKS} hooks")
    position = max((hook.position for hook in hooks.values()), default=0) + 1
    txn.put(_changed(txn.state, Hook(name=name, position=position), changes))


def provide_cgroups_hook(txn: Txn) -> None:
    """OpenPBS comes with it, so a site sets it and imports into it without creating it."""
    if CGROUPS_HOOK not in txn.state.hooks:
        create_hook(txn, CGROUPS_HOOK, [(name, "", text, SET) for name, text in _CGROUPS_HOOK.items()], ())


def set_hook(txn: Txn, name: str, changes: Sequence[Change]) -> None:
    txn.put(_changed(txn.state, find_hook(txn.state, name), changes))


def store_content(txn: Txn, name: str, content: bytes, *, is_script: bool) -> None:
    hook = find_hook(txn.state, name)
    txn.put(replace(hook, script=content) if is_script else replace(hook, config=content))


def delete_hook(txn: Txn, name: str) -> None:
    if not txn.state.quarantine_of("hook", name):
        find_hook(txn.state, name)
    txn.drop("hook", name)


def show_hook(hook: Hook, wanted: Sequence[Change]) -> list[Change]:
    texts = {
        "type": "site",
        "enabled": str(hook.enabled).lower(),
        "event": ",".join(hook.events) or '""',
        "user": hook.user,
        "alarm": str(hook.alarm),
        "freq": str(hook.freq),
        "order": str(hook.order),
        "debug": str(hook.debug).lower(),
        "fail_action": ",".join(hook.fail_action) or "none",
        "log_only": str(hook.log_only).lower(),
    }
    hidden = {"freq": not _has(hook, PERIODIC_EVENTS), "log_only": not hook.log_only}
    names = [name.lower() for name, _, _, _ in wanted] or [name for name in texts if not hidden.get(name)]
    if unknown := [name for name in names if name not in texts]:
        raise refusal(f"unknown hook attribute {unknown[0]}")
    return [(name, "", texts[name], SET) for name in names]


def _changed(state: State, hook: Hook, changes: Sequence[Change]) -> Hook:
    for spelled, _, text, op in changes:
        name = spelled.lower()
        if name == "type":
            if op != UNSET and text != "site":
                raise refusal(f"not allowed to set hook to '{text}' type")
            continue
        if name not in _PARSERS:
            raise refusal(f"Undefined attribute  - {spelled}")
        field = "events" if name == "event" else name
        value = getattr(_BLANK, field) if op == UNSET else _PARSERS[name](name, text.strip())
        if isinstance(value, tuple):
            old = getattr(hook, field)
            if op == ADD:
                chosen = {*old, *value}
            elif op == REMOVE:
                chosen = set(old) - set(value)
            else:
                chosen = set(value)
            value = tuple(word for word in (*EVENTS, *FAIL_ACTIONS) if word in chosen)
        elif op in (ADD, REMOVE):
            raise refusal(f"'{name}' operator not =")
        hook = replace(hook, **{field: value})
    _check_together(state, hook, {name.lower() for name, _, _, op in changes if op in (SET, ADD)})
    return hook


def _check_together(state: State, hook: Hook, named: set[str]) -> None:
    others = [other for other in state.hooks.values() if other.name != hook.name]
    if "provision" in hook.events and (len(hook.events) > 1 or any("provision" in h.events for h in others)):
        raise refusal("Event provision is exclusive with other events, and only one provision hook allowed")
    if "freq" in named and not _has(hook, PERIODIC_EVENTS):
        raise refusal(
            "set_hook_freq: Can't set hook freq value: "
            "hook event must contain at least'exechost_periodic' or 'periodic'"
        )
    if "user" in named and hook.user == "pbsuser" and not _has(hook, AS_USER_EVENTS):
        raise refusal(
            "Can't set hook user value to 'pbsuser': "
            f"hook event must contain at least {','.join(AS_USER_EVENTS)}"
        )
    if "fail_action" in named:
        for action in hook.fail_action:
            if not _has(hook, FAIL_ACTIONS[action]):
                raise refusal(
                    f"Can't set hook fail_action value to '{action}': "
                    f"hook event must contain at least one of {', '.join(FAIL_ACTIONS[action])}"
                )


def _has(hook: Hook, events: Sequence[str]) -> bool:
    return any(event in events for event in hook.events)


def _words(text: str) -> tuple[str, ...]:
    return tuple(word for part in text.lower().split(",") if (word := part.strip('" \t')))


def _number(text: str) -> int:
    return int(text) if re.fullmatch(r"[-+]?\d{1,9}", text, re.ASCII) else 0


def _truth(name: str, text: str) -> bool:
    try:
        return parse_boolean(text)
    except PbsError:
        raise refusal(
            f"unexpected value '{text}', must be (not case sensitive) true|t|y|1|false|f|n|0"
        ) from None


def _events(name: str, text: str) -> tuple[str, ...]:
    if unknown := [word for word in _words(text) if word not in EVENTS]:
        raise refusal(
            f"invalid argument ({unknown[0]}) to event. "
            f'Should be one or more of: {",".join(EVENTS)} or "" for no event'
        )
    return _words(text)


def _fail_actions(name: str, text: str) -> tuple[str, ...]:
    words = () if text.lower() == "none" else _words(text)
    if not set(words) <= FAIL_ACTIONS.keys():
        raise refusal(
            'fail_action value of a hook must be "none" or one or more of '
            '"offline_vnodes","clear_vnodes_upon_recovery", "scheduler_restart_cycle"'
        )
    return words


def _user(name: str, text: str) -> str:
    if text.lower() not in ("pbsadmin", "pbsuser"):
        raise refusal("user value of a hook must be pbsadmin,pbsuser")
    return text.lower()


def _seconds(name: str, text: str) -> int:
    if _number(text) <= 0:
        raise refusal(f"set_hook_{name}: {name} value '{text}' of a hook must be > 0")
    return _number(text)


def _order(name: str, text: str) -> int:
    if not 1 <= (order := _number(text)) <= 1000:
        raise refusal(f"order given ({order}) is outside the acceptable range of [1, 1000] for type 'site'.")
    return order


_PARSERS: dict[str, Callable[[str, str], Any]] = {
    "enabled": _truth,
    "event": _events,
    "user": _user,
    "alarm": _seconds,
    "freq": _seconds,
    "order": _order,
    "debug": _truth,
    "fail_action": _fail_actions,
    "log_only": _truth,
}
