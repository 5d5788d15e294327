"""Reading snapshots, and telling a break from a compatible change.

A line is `key: fact`. A key that extends another by one word belongs to it, as a flag does to its command.
"""

import ast
from pathlib import Path

RELEASED = Path(__file__).with_name("released.txt")
UNRELEASED = Path(__file__).with_name("unreleased.txt")
REQUIRED = "required, "


def parse(text):
    return dict(line.split(": ", 1) for line in text.splitlines() if not line.startswith("#"))


def lines(facts):
    return [f"{key}: {facts[key]}" for key in sorted(facts)]


def additions(released, today):
    return {key: fact for key, fact in today.items() if released.get(key) != fact}


def breaks(released, today):
    found = []
    for key, fact in released.items():
        if key not in today:
            found.append(f"{key}: is gone")
        elif not keeps(fact, today[key]):
            found.append(f"{key}: was {fact}, is now {today[key]}")
    for key, fact in today.items():
        if key not in released and fact.startswith(REQUIRED) and key.rpartition(" ")[0] in released:
            found.append(f"{key}: is new, and yet required")
    return found


def keeps(old, new):
    """Whether all that the old fact allowed is still allowed, with the same meaning."""
    if old in (new, "exists"):
        return True
    if old.startswith(REQUIRED):
        # Whoever gave the value before does not notice a default.
        new = new.removeprefix(REQUIRED)
        return keeps(old.removeprefix(REQUIRED), new.partition(" = ")[0] if new.startswith("of ") else new)
    if old.startswith("def ") and new.startswith("def "):
        return _keeps_calls(_parameters(old), _parameters(new))
    if old.startswith("of ") and new.startswith("of "):
        old_type, _, old_default = old[3:].partition(" = ")
        new_type, _, new_default = new[3:].partition(" = ")
        return old_default == new_default and _includes(_expression(new_type), _expression(old_type))
    return False


def _expression(text):
    return ast.parse(text, mode="eval").body


def _alternatives(node):
    if isinstance(node, ast.BinOp):
        return [*_alternatives(node.left), *_alternatives(node.right)]
    return [node]


def _includes(new, old):
    return all(any(_covers(wide, narrow) for wide in _alternatives(new)) for narrow in _alternatives(old))


def _covers(new, old):
    if isinstance(new, ast.Subscript) and isinstance(old, ast.Subscript):
        return _covers(new.value, old.value) and _includes(new.slice, old.slice)
    if isinstance(new, ast.Tuple) and isinstance(old, ast.Tuple):
        return len(new.elts) == len(old.elts) and all(map(_includes, new.elts, old.elts))
    return ast.dump(new) == ast.dump(old)


def _parameters(fact):
    return ast.parse(f"def f{fact.removeprefix('def ')}: pass").body[0].args


def _positional(parameters):
    return [each.arg for each in [*parameters.posonlyargs, *parameters.args]]


def _defaults(parameters):
    """The default of each parameter. One that is required has None."""
    positional = _positional(parameters)
    nodes = [None] * (len(positional) - len(parameters.defaults)) + parameters.defaults
    names = positional + [each.arg for each in parameters.kwonlyargs]
    pairs = zip(names, nodes + parameters.kw_defaults, strict=True)
    return {name: None if node is None else ast.unparse(node) for name, node in pairs}


def _keeps_calls(old, new):
    if _positional(new)[: len(_positional(old))] != _positional(old):
        return False
    if len(new.posonlyargs) > len(old.posonlyargs):
        return False
    if old.vararg and (not new.vararg or _positional(new) != _positional(old)):
        return False
    if old.kwarg and not new.kwarg:
        return False
    old_defaults, new_defaults = _defaults(old), _defaults(new)
    for name, default in old_defaults.items():
        if name not in new_defaults or default not in (None, new_defaults[name]):
            return False
    return all(name in old_defaults for name, default in new_defaults.items() if default is None)
