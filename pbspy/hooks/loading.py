"""Turn a hook's record into a plugin. This runs site code, so only the host and the test bench do it."""

import inspect
import linecache
import pkgutil
import sys
import traceback
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import pluggy

from pbspy.hooks import specs
from pbspy.hooks.settings import Settings, SettingsError, read_settings
from pbspy.model.hook import Hook
from pbspy.model.hook_events import AS_USER_EVENTS, EVENTS, FAIL_ACTIONS, PERIODIC_EVENTS
from pbspy.model.record import replace

Functions = dict[str, Callable[..., object]]  # by event; each takes `event`
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_OUR_FRAMES = (str(Path(__file__).parent), str(Path(pluggy.__file__).parent), "<frozen importlib")


class NotLoaded(Exception):
    pass


def compile_hook(hook: Hook) -> CodeType:
    """Tracebacks quote the source as it was loaded, wherever the file is."""
    name = hook.origin or f"<hook {hook.name}>"
    lines = hook.script.decode("utf-8-sig", "replace").replace("\r\n", "\n").split("\n")
    linecache.cache[name] = (len(hook.script), None, [line + "\n" for line in lines], name)
    return compile(hook.script, name, "exec", dont_inherit=True)


def describe_failure(error: BaseException) -> str:
    """A traceback of the site's own frames."""
    if isinstance(error, NotLoaded | SettingsError):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_OUR_FRAMES)]
    hint = getattr(error, "hint", "")
    text = "".join(report.format()).rstrip()[-20_000:] + (f": {hint}" if hint else "")
    return text.encode(errors="backslashreplace").decode()


def load_plugin(hook: Hook) -> tuple[Hook, Functions]:
    """There are no functions if it is a plugin of another kind, or is not configured."""
    module = _import(hook)
    kind = getattr(module, "Plugin", None)
    if isinstance(kind, type) and issubclass(kind, Settings):
        if hook.kind == "installed" and not hook.config_suffix:
            return hook, {}
        hook, plugin = read_settings(hook, kind)
        functions = _functions(plugin, hook)
    elif functions := _functions(module, hook):
        hook, _ = read_settings(hook, Settings)
    if not functions and hook.kind == "file":
        raise NotLoaded(f"{hook.origin} has no function marked @hookimpl; import a classic script with qmgr")
    if functions:
        _check_options(hook, functions)
    return replace(hook, events=tuple(event for event in EVENTS if event in functions)), functions


def _check_options(hook: Hook, functions: Functions) -> None:
    """As qmgr does for a script, refuse an option that none of the hook's events would heed."""
    needs = {
        "freq": (hook.freq != Hook(name="").freq, PERIODIC_EVENTS),
        "user": (hook.user == "pbsuser", AS_USER_EVENTS),
        **{action: (action in hook.fail_action, events) for action, events in FAIL_ACTIONS.items()},
    }
    for option, (given, events) in needs.items():
        if given and functions.keys().isdisjoint(events):
            raise NotLoaded(f"{hook.name}.toml: {option} counts only for a hook with {' or '.join(events)}")


def _import(hook: Hook) -> Any:
    if hook.kind == "installed":
        return pkgutil.resolve_name(hook.origin)
    module = ModuleType(f"pbspy_site_{hook.name}")
    module.__file__ = hook.origin
    sys.modules[module.__name__] = module
    exec(compile_hook(hook), module.__dict__)
    return module


def _functions(plugin: object, hook: Hook) -> Functions:
    """A manager of its own finds the plugin's functions and checks their signatures."""
    manager = pluggy.PluginManager(specs.PROJECT)
    manager.add_hookspecs(specs)
    try:
        manager.register(plugin, hook.name)
    except pluggy.PluginValidationError as error:
        raise NotLoaded(f"{hook.origin}: {' '.join(str(error).split())}") from None
    functions: Functions = {}
    for caller in manager.get_hookcallers(plugin) or ():
        found, *others = caller.get_hookimpls()
        where = f"{hook.origin}, line {found.function.__code__.co_firstlineno}"
        if caller.name in EVENTS:
            if others or found.wrapper or found.hookwrapper or found.tryfirst or found.trylast:
                raise NotLoaded(
                    f"{where}: write one plain function for an event, and set `order` in its file"
                )
            if found.argnames != ("event",) or found.function.__code__.co_flags & _SUSPENDS:
                raise NotLoaded(f"{where}: write it as `def {caller.name}(event)`, with no async or yield")
            functions[caller.name] = found.function
        elif hook.kind == "file":
            nearest = get_close_matches(caller.name, EVENTS, n=1)
            advice = f"; did you mean {nearest[0]}?" if nearest else ""
            raise NotLoaded(f"{where}: there is no event {caller.name!r}{advice}")
    return functions
