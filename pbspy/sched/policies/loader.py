"""Finding policies, and calling them so that none can stop the scheduler."""

import inspect
import logging
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from pbspy.sched import api
from pbspy.sched.faults import describe
from pbspy.sched.policies.results import CHECKS, WrongResult, checked_set

log = logging.getLogger(__name__)

_PROJECT = api.hookimpl.project_name
_SITE_MODULE = "pbspy_site_policy_"
# These say whether, when, where or for how long a job may run. Without an answer, it must not start.
_GATES = frozenset({"admit", "next_closure", "exclude_nodes", "group_nodes", "walltime_range"})


class PolicyFailed(Exception):
    """In a hook that gates a start. The failure has been reported, and the text is fit for a comment."""


class Policies:
    """Hooks take their arguments by position here, in the order of `api.Hooks`.

    One that raises counts as having returned None, except that a gate raises `PolicyFailed`.
    """

    def __init__(self, sources: Mapping[str, Callable[[], object]]) -> None:
        """`sources` load a module or a class. The last is asked first."""
        self.problems: dict[str, str] = {}
        self.failures = 0
        self._modules: dict[str, str] = {}  # the policy that each one holds
        self._manager = pluggy.PluginManager(_PROJECT)
        self._manager.add_hookspecs(api.Hooks)
        for name, load in sources.items():
            try:
                self._register(name, load())
            except (Exception, SystemExit) as error:
                self._unregister(name)
                self.failed(f"policy {name} was not loaded", error)
        self._load_problems = dict(self.problems)
        self._calls: dict[str, list[tuple[str, Callable[..., Any]]]] = {}
        self.switch_off(())
        self.declared: list[api.Setting[Any] | api.ConfigFile[Any]] = self.joined("settings")

    def _register(self, name: str, source: object) -> None:
        classes = [source] if isinstance(source, type) else _classes_in(source)
        if isinstance(source, ModuleType):
            self._modules[source.__name__] = name
            self._manager.register(source, f"{name}:")
        for each in classes:
            self._modules.setdefault(each.__module__, name)
            self._manager.register(each(), f"{name}:{each.__name__}")
        for hook, caller in vars(self._manager.hook).items():
            for impl in caller.get_hookimpls():
                if not caller.has_spec():
                    raise TypeError(f"there is no hook {hook}")
                if impl.wrapper or impl.hookwrapper:
                    raise TypeError(f"{hook} is a wrapper, which scheduling hooks cannot have")

    def _unregister(self, name: str) -> None:
        for registered, _ in self._manager.list_name_plugin():
            if registered.rpartition(":")[0] == name:
                self._manager.unregister(name=registered)

    @property
    def names(self) -> set[str]:
        return {name.rpartition(":")[0].lower() for name, _ in self._manager.list_name_plugin()}

    def switch_off(self, names: Collection[str]) -> None:
        """pluggy's own dispatch would let one failure lose every answer, so only its order is used."""
        for hook, caller in vars(self._manager.hook).items():
            self._calls[hook] = [
                (name, _by_position(impl, caller.spec.argnames))
                for impl in reversed(caller.get_hookimpls())
                if (name := impl.plugin_name.rpartition(":")[0]).lower() not in names
            ]

    def answers(self, hook: str, *arguments: object) -> list[Any]:
        """Each result that is not None."""
        results = []
        for name, function in self._calls[hook]:
            try:
                result = function(*arguments)
                if result is not None and hook in CHECKS:
                    results.append(self._checked(name, hook, result))
            except (Exception, SystemExit) as error:
                self._hook_failed(name, hook, error)
        return results

    def first(self, hook: str, *arguments: object) -> Any:
        for name, function in self._calls[hook]:
            try:
                if (result := function(*arguments)) is not None:
                    return self._checked(name, hook, result)
            except (Exception, SystemExit) as error:
                self._hook_failed(name, hook, error)
        return None

    def _checked(self, name: str, hook: str, result: Any) -> Any:
        try:
            result = CHECKS[hook](result)
        except WrongResult as error:
            raise TypeError(f"{hook} cannot return {error}") from None
        if hook == "group_nodes":
            return replace(result, sets=partial(self._checked_sets, name, result))
        return result

    def _checked_sets(
        self, name: str, grouping: api.Grouping, room: api.NodeSet
    ) -> Iterator[tuple[str, api.NodeSet]]:
        try:
            yield from map(checked_set, grouping.sets(room))
        except (Exception, SystemExit) as error:
            self._hook_failed(name, "group_nodes", error)

    def _hook_failed(self, name: str, hook: str, error: BaseException) -> None:
        self.failed(f"policy {name} failed in {hook}", error)
        if hook in _GATES:
            raise PolicyFailed(f"Policy {name} failed in {hook}") from None

    def policy_in(self, module: str) -> str | None:
        """The policy whose code a module holds. For a site's file, also while it is being loaded."""
        if module.startswith(_SITE_MODULE):
            return module.removeprefix(_SITE_MODULE)
        return self._modules.get(module)

    def joined(self, hook: str, *arguments: object) -> list[Any]:
        return [item for result in self.answers(hook, *arguments) for item in result]

    def unsteady_hooks(self, cluster: api.Cluster) -> set[str]:
        """Those that some policy implements without promising to be `steady`."""
        promised: set[str] = set()
        declined: set[str] = set()
        for name, function in self._calls["steady"]:
            try:
                if function(cluster) is True:
                    promised.add(name)
                else:
                    declined.add(name)
            except (Exception, SystemExit) as error:
                declined.add(name)
                self.failed(f"policy {name} failed in steady", error)
        promised -= declined
        return {hook for hook, calls in self._calls.items() for name, _ in calls if name not in promised}

    def forget_failures(self) -> None:
        self.problems = dict(self._load_problems)

    def failed(self, subject: str, error: BaseException) -> None:
        """Once for each subject until the next SIGHUP, or a fault in every cycle would fill the disk."""
        self.failures += 1
        if subject not in self.problems:
            self.problems[subject] = f"{subject}: {describe(error)}"
            log.error("%s", subject, exc_info=error)


def _by_position(impl: pluggy.HookImpl, names: tuple[str, ...]) -> Callable[..., Any]:
    function = impl.function
    if impl.argnames == names:
        return function
    wanted = [names.index(name) for name in impl.argnames]
    if len(wanted) == 1:
        [only] = wanted
        return lambda *arguments: function(arguments[only])
    return lambda *arguments: function(*[arguments[at] for at in wanted])


def _classes_in(module: Any) -> list[type]:
    """Its own classes, and those of its submodules, that implement a hook."""
    return [
        each
        for _, each in inspect.getmembers(module, inspect.isclass)
        if f"{each.__module__}.".startswith(f"{module.__name__}.")
        and any(hasattr(member, f"{_PROJECT}_impl") for _, member in inspect.getmembers(each, callable))
    ]


def _import_file(path: Path) -> ModuleType:
    """From the source itself: cached bytecode can miss an edit made within the same second."""
    module = ModuleType(_SITE_MODULE + path.stem)
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def site_files(folder: Path | None) -> Iterable[Path]:
    return sorted(folder.glob("plugins/[!.]*.py"), reverse=True) if folder else ()


def load_policies(
    folder: Path | None, extra: Mapping[str, object] | None = None, installed: bool = True
) -> Policies:
    """Installed policies, then `folder/plugins/*.py`, then `extra`. Of one name, the last counts."""
    points = (
        sorted(entry_points(group="pbspy"), key=lambda point: point.name, reverse=True) if installed else []
    )
    found: list[tuple[str, Callable[[], object]]] = [(point.name, point.load) for point in points]
    found += [(path.stem, partial(_import_file, path)) for path in site_files(folder)]
    found += [(name, partial(_itself, source)) for name, source in (extra or {}).items()]
    sources: dict[str, Callable[[], object]] = {}
    for name, load in found:
        sources.pop(name, None)
        sources[name] = load
    return Policies(sources)


def _itself(source: object) -> object:
    return source
