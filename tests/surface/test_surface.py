"""What was released stays, and what is added is added on purpose. docs/public.md has the rules."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.surface import compare

RELEASED = compare.parse(compare.RELEASED.read_text())


def test_the_surface_is_the_released_one_and_the_recorded_additions():
    # In a process of its own, since it imports every module and starts every command.
    argv = [sys.executable, "-m", "tests.surface", "--print"]
    done = subprocess.run(argv, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    today = compare.parse(done.stdout)

    breaks = compare.breaks(RELEASED, today)
    assert not breaks, "\n".join(["These break a promise of the release:", *breaks])

    recorded = compare.lines(compare.parse(compare.UNRELEASED.read_text()))
    added = compare.lines(compare.additions(RELEASED, today))
    assert added == recorded, "If these are meant, run `make surface`."


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def (a)", "def (a, b=1)"),
        ("def (a)", "def (a=1, *, b=None, **more)"),
        ("def (a, *, b=1)", "def (a, b=1)"),
        ("def (*ids)", "def (*ids, force=False)"),
        ("exists", "def (a)"),
        ("of str = ''", "of none | str = ''"),
        ("of dict[str, 'a' | 'b'] = {}", "of dict[str, 'a' | 'b' | 'c'] = {}"),
        ("required, of int", "of int = 0"),
        ("required, of int", "required, of int | none"),
        ("required, one value", "one value"),
    ],
)
def test_a_compatible_change_is_an_addition(old, new):
    assert compare.breaks({"thing": old}, {"thing": new}) == []
    assert compare.additions({"thing": old}, {"thing": new}) == {"thing": new}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def (a)", "def (a, b)"),
        ("def (a)", "def (a, *, b)"),
        ("def (a)", "def (b)"),
        ("def (a)", "def (a, /)"),
        ("def (a)", "def (*, a)"),
        ("def (a, b=1)", "def (a, c=2, b=1)"),
        ("def (a=1)", "def (a=2)"),
        ("def (a=None)", "def (a)"),
        ("def (*, a=1)", "def ()"),
        ("def (*ids)", "def (first=0, *ids)"),
        ("def (**fields)", "def ()"),
        ("def ()", "exists"),
        ("is 1", "is 2"),
        ("of int = 0", "of int = 1"),
        ("of int = 0", "required, of int"),
        ("of int | none = 0", "of int = 0"),
        ("of list['a' | 'b'] = []", "of list['a'] = []"),
        ("of tuple[int, int]", "of tuple[int, int, int]"),
        ("required, of int", "of str = ''"),
        ("no value", "one value"),
        ("gauge queue", "gauge queue state"),
    ],
)
def test_any_other_change_is_a_break(old, new):
    assert compare.breaks({"thing": old}, {"thing": new}) == [f"thing: was {old}, is now {new}"]


def test_a_line_that_goes_is_a_break():
    assert compare.breaks({"command qsub -N": "one value"}, {}) == ["command qsub -N: is gone"]


def test_only_a_new_record_may_have_a_new_required_field():
    released = {"record Old": "map"}
    today = released | {
        "record New": "map",
        "record New id": "required, of str",
        "record Old a": "of int = 0",
    }
    assert compare.breaks(released, today) == []
    today["record Old b"] = "required, of str"
    assert compare.breaks(released, today) == ["record Old b: is new, and yet required"]
