"""The state changes only through a transaction, and only the rules in `core` change it."""

import ast
import copy
from functools import cache
from pathlib import Path

import pytest

import pbspy.server
from tests.server.traces import check_leaves_no_trace
from tests.server.walk import walk
from tests.server.walk.world import World

SERVER = Path(pbspy.server.__file__).parent
# What the listeners and the committer may read of a transaction that is over.
OUTCOME = {
    "state",
    "now",
    "clock",
    "before",
    "urgent",
    "scripts",
    "finished",
    "last_runs",
    "erased",
    "entries",
    "orders",
}
OUTCOME |= {"events", "notices", "hints", "faults", "unfinished"}
CORE_READERS = {"earlier_format.rows_changed_with"}
MUTATORS = {"add", "append", "clear", "discard", "extend", "pop", "popitem", "popleft", "remove", "set"}
MUTATORS |= {"setdefault", "update"}
# These build the state, before its first rule.
BUILDERS = {"commits/loading.py": "*", "main.py": "_lead", "core/stored/damage.py": "stand_in check_numbers"}
CACHES = {"settled"}


class RehearsingWorld(World):
    """Each rule first fails at its very end, and only then runs for good."""

    def apply(self, rule, *args, **kwargs):
        if not self.state.tables["server"]:  # a new server whose first rule fails does not go on
            return super().apply(rule, *args, **kwargs)
        # Some rules use up a list that they are given.
        spare_args, spare_kwargs = copy.deepcopy((args, kwargs))
        check_leaves_no_trace(self.state, self.now, lambda txn: rule(txn, *spare_args, **spare_kwargs))
        return super().apply(rule, *args, **kwargs)


@pytest.mark.parametrize("seed", range(2))
def test_no_rule_of_the_random_walk_leaves_a_trace_when_it_fails(seed, monkeypatch):
    monkeypatch.setattr(walk, "World", RehearsingWorld)
    monkeypatch.setattr(walk.Walk, "wind_up", lambda _: None)
    history = walk.Walk(seed)
    history.run(steps=150)
    assert history.auditor.seen["qsub accepted"]


@cache
def _modules():
    paths = sorted(SERVER.rglob("*.py"))
    return [(path.relative_to(SERVER).as_posix(), ast.parse(path.read_text())) for path in paths]


def _names(node):
    """Of `a.b[c].d`: a, b and d."""
    if isinstance(node, ast.Name):
        return [node.id]
    if isinstance(node, ast.Attribute):
        return [*_names(node.value), node.attr]
    return _names(node.value) if isinstance(node, ast.Subscript) else []


def _written(tree):
    """The names that lead to each thing that is assigned to, deleted or changed in place."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            yield _names(node)
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) in MUTATORS:
            yield _names(node.func)


def test_nothing_assigns_to_the_state():
    found = []
    for module, tree in _modules():
        builders = BUILDERS.get(module, "").split()
        if module in ("core/state.py", "core/txn.py") or builders == ["*"]:
            continue
        for part in tree.body:
            if getattr(part, "name", None) not in builders:
                for names in _written(part):
                    if {"state", "_state"} & set(names[:-1]) and CACHES.isdisjoint(names):
                        found.append(f"{module}: {'.'.join(names)}")
    assert found == []


def _acts_on_transactions(tree):
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    from_core = {name.name for node in imports if ".core" in node.module for name in node.names}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and _names(node.value) == ["txn"] and node.attr not in OUTCOME:
            yield ast.unparse(node)
        elif isinstance(node, ast.Call) and ["txn"] in map(_names, node.args):
            called = _names(node.func)
            if from_core & set(called[:1]) and ".".join(called) not in CORE_READERS:
                yield ast.unparse(node)
    yield from (".".join(names) for names in _written(tree) if names[:1] == ["txn"])


def test_outside_core_a_transaction_is_only_read():
    shell = [(module, tree) for module, tree in _modules() if not module.startswith("core/")]
    assert [f"{module}: {act}" for module, tree in shell for act in _acts_on_transactions(tree)] == []
