"""Public Python names with their signatures, and the hooks that sites and policies implement."""

import ast
import dataclasses
import dis
import enum
import functools
import importlib
import inspect
import re
import types
import typing
from importlib.metadata import distribution
from pathlib import Path
from unittest import mock

import msgspec

import pbspy
from pbspy.hooks import api as hooks_api
from pbspy.model.attributes import AttributeTable
from pbspy.sched import api as sched_api
from tests.surface.notation import literal, signature
from tests.surface.search import find, find_all, is_ours, modules

MODULES_WITH_ALL = ("pbspy.ifl", "pbspy.hooks.api", "pbspy.sched.api", "pbspy_plugins.score")
MODULES_OF_CONSTANTS = ("pbspy.ifl.protocol", "pbspy.ifl.errors")
# Of these classes, only the members that their page names are public.
PAGES = {"pbspy.ifl.Client": "python.md", "pbspy.sched.testing.Site": "policies.md", "pbs": "hooks-pbs.md"}
# PBS's names for what `pbs.event()` and `pbs.server()` lead to.
PBS_CLASSES = ("_event", "_job", "_queue", "_resv", "_server", "_vnode")
_PLAIN_DUNDERS = ("__init__", "__new__", "__post_init__", "__init_subclass__", "__repr__", "__replace__")


def _defined_in(module):
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for part in ast.walk(node):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    yield part.id


def all_of_the_model():
    for module in modules("pbspy.model"):
        for name in {*_defined_in(module), *getattr(module, "__all__", ())} & vars(module).keys():
            if not name.startswith("_") and not isinstance(getattr(module, name), typing.TypeVar):
                yield f"{module.__name__}.{name}"


def _members(kind):
    """What the class and its bases in pbspy define, and what their constructors assign."""
    members = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        members |= dict.fromkeys(vars(base).get("__annotations__", ()))
        if inspect.isfunction(vars(base).get("__init__")):
            steps = dis.get_instructions(base.__init__)
            members |= {step.argval: None for step in steps if step.opname == "STORE_ATTR"}
        members |= vars(base)
    return members


def _is_operator(name, member):
    is_written = inspect.isfunction(member) and Path(member.__code__.co_filename).is_file()
    is_special = name.startswith("__") and name not in _PLAIN_DUNDERS
    return is_special and is_written and is_ours(member)


def _page(path):
    name = PAGES.get("pbs" if path.startswith("pbs.") else path)
    return Path(pbspy.__file__).parents[1].joinpath("docs", name).read_text() if name else ""


def _member_facts(path, kind):
    page = _page(path)
    for name, member in _members(kind).items():
        if _is_operator(name, member):
            yield f"python {path}.{name}", "exists"
        elif name.startswith("_") or (page and not re.search(rf"[`.]{name}\b", page)):
            continue
        elif isinstance(member, staticmethod | classmethod):
            yield f"python {path}.{name}", f"def {signature(getattr(kind, name))}"
        elif inspect.isfunction(member):
            yield f"python {path}.{name}", f"def {signature(member, method=True)}"
        else:
            yield f"python {path}.{name}", "exists"


def _is_made_by_callers(path, kind):
    if path == "pbspy.ifl.Client" or issubclass(kind, hooks_api.Event) or typing.Protocol in kind.__bases__:
        return False
    if inspect.isfunction(kind.__init__) and "draft" in inspect.signature(kind.__init__).parameters:
        return False  # It belongs to one call of a hook.
    is_data = issubclass(kind, msgspec.Struct) or dataclasses.is_dataclass(kind)
    return is_data or inspect.isfunction(kind.__init__) or inspect.isfunction(kind.__new__)


def _class_facts(path, kind):
    if issubclass(kind, enum.Enum):
        yield f"python {path}", "exists"
        yield from _member_facts(path, kind)
        for name, member in kind.__members__.items():
            yield f"python {path}.{name}", f"is {literal(member)}"
        return
    yield f"python {path}", f"def {signature(kind)}" if _is_made_by_callers(path, kind) else "exists"
    yield from _member_facts(path, kind)
    if issubclass(kind, BaseException):
        for base in kind.__mro__[1:-2]:
            yield f"python {path} is caught as {base.__name__}", "exists"


def _value_facts(path, value):
    if isinstance(value, type) and is_ours(value) and not typing.get_origin(value):
        yield from _class_facts(path, value)
    elif inspect.isroutine(value) or isinstance(value, functools._lru_cache_wrapper):
        yield f"python {path}", f"def {signature(value)}" if is_ours(value) else "exists"
    elif type(value) in (bool, int, float, str, bytes):
        yield f"python {path}", f"is {literal(value)}"
    else:
        yield f"python {path}", "exists"
    if isinstance(value, AttributeTable):
        for attribute in value.attributes:
            yield f"python {path} has {attribute.name}", "exists"
    if isinstance(value, types.UnionType):
        for member in typing.get_args(value):
            if isinstance(member, type) and issubclass(member, msgspec.Struct):
                yield f"python {path} has {member.__name__}", "exists"


def _named(path):
    """Nothing, if the name is gone: the comparison reports that."""
    module, _, name = path.rpartition(".")
    try:
        value = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError):
        return
    is_from_the_model = isinstance(value, type) and value.__module__.startswith("pbspy.model.")
    if is_from_the_model and not path.startswith("pbspy.model."):
        yield f"python {path}", "exists"  # Its members are listed under pbspy.model.
    else:
        yield from _value_facts(path, value)


def _pbs_module_facts():
    (plugin,) = distribution("pbspy").entry_points.select(group="pytest11")
    try_hook = inspect.unwrap(plugin.load().pbs_hook)()
    yield "python pbs_hook", f"def {signature(try_hook)}"
    yield from _member_facts("pbs_hook()", typing.get_type_hints(try_hook)["return"])
    # The fixture has made it importable.
    for name, value in vars(importlib.import_module("pbs")).items():
        if name == "MOM_EVENTS":
            yield f"python pbs.{name}", "exists"  # a mask that grows with each new event
        elif not name.startswith("_"):
            yield from _value_facts(f"pbs.{name}", value)
    for name in PBS_CLASSES:
        kind = find(f"class {name}", lambda value, name=name: _is_class(value, name))
        yield from _member_facts(f"pbs.{name}", kind)
    members = find("the members of pbs.event()", lambda value: type(value) is dict and "vnode_list" in value)
    for name in members:
        yield f"python pbs._event.{name}", "exists"


def _is_class(value, name):
    return isinstance(value, type) and is_ours(value) and value.__name__ == name


def _hook_facts():
    for spec in find_all(lambda value: inspect.isfunction(value) and hasattr(value, "pbspy_spec")):
        for argument, kind in typing.get_type_hints(spec).items():
            if argument != "return":
                yield f"hook {spec.__name__} gets {argument}", kind.__name__
    for name, spec in vars(sched_api.Hooks).items():
        if hasattr(spec, "pbspy_sched_spec"):
            yield f"policy {name}", "exists"
            for argument in list(inspect.signature(spec).parameters)[1:]:
                yield f"policy {name} gets {argument}", "exists"
    for setting in find_all(lambda value: isinstance(value, sched_api.Setting)):
        yield f"policy setting {setting.key}", "exists"
    site = type(hooks_api.Event(mock.Mock()).site)
    yield from _member_facts("pbspy.hooks.api.Event.site", site)


def facts(model_names):
    paths = [*model_names, "pbspy.sched.testing.Site"]
    for module in MODULES_WITH_ALL:
        paths += [f"{module}.{name}" for name in importlib.import_module(module).__all__]
    paths.remove("pbspy.sched.api.Hooks")
    yield "python pbspy.sched.api.Hooks", "exists"  # Its members are the `policy` lines.
    for module in MODULES_OF_CONSTANTS:
        names = vars(importlib.import_module(module))
        paths += [
            f"{module}.{name}" for name in names if re.fullmatch("(?!TYPE_CHECKING)[A-Z][A-Z_0-9]+", name)
        ]
    for path in paths:
        yield from _named(path)
    yield from _pbs_module_facts()
    yield from _hook_facts()
