"""`job_sort_formula`: arithmetic in Python's syntax. It is parsed into closures and never run as code.

Every value is a float, so no power or product can take long or use much memory.
"""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.resources import Catalog

MAX_LENGTH = 4096
MAX_DEPTH = 100
FAIRSHARE_KEYWORDS = ("fairshare_perc", "fair_share_perc", "fairshare_tree_usage", "fairshare_factor")
KEYWORDS = ("queue_priority", "job_priority", "eligible_time", "accrue_type", *FAIRSHARE_KEYWORDS)

_Term = Callable[[Mapping[str, float]], float]

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_OF_ONE_NUMBER = "ceil floor trunc fabs sqrt exp log2 log10 log1p sin cos tan atan tanh"
# Each with the fewest and the most arguments that it takes.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int, int]] = {
    **{name: (getattr(math, name), 1, 1) for name in _OF_ONE_NUMBER.split()},
    "abs": (abs, 1, 1),
    "int": (int, 1, 1),
    "float": (float, 1, 1),
    "round": (round, 1, 1),
    "log": (math.log, 1, 2),
    "pow": (math.pow, 2, 2),
    "fmod": (math.fmod, 2, 2),
    "min": (min, 2, MAX_LENGTH),
    "max": (max, 2, MAX_LENGTH),
}


@dataclass(frozen=True)
class Formula:
    names: frozenset[str]  # the keywords and resources that it reads
    _term: _Term

    def evaluate(self, values: Mapping[str, float]) -> float:
        """Raises ArithmeticError if there is no finite result, as after a division by zero."""
        try:
            result = self._term(values)
        except ValueError as error:
            raise ArithmeticError(str(error)) from None
        if not math.isfinite(result):
            raise OverflowError("the result is too large")
        return result


def parse_formula(text: str) -> Formula:
    if len(text) > MAX_LENGTH:
        raise _malformed(f"a formula may have at most {MAX_LENGTH} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(" ".join(text.split()), mode="eval")
    except (SyntaxError, ValueError) as error:
        raise _malformed(f"{error.args[0]}; write it like 2 * ncpus + eligible_time / 3600") from None
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    names: set[str] = set()
    term = _compile(tree.body, names, 0)
    return Formula(frozenset(names), term)


def check_formula(text: str, catalog: Catalog) -> None:
    known = [*KEYWORDS, *(name for name, resource in catalog.items() if resource.numeric)]
    for name in sorted(parse_formula(text).names.difference(known)):
        if name in catalog:
            hint = f"{name} is a {catalog[name].type}, and a formula takes numbers only"
            raise PbsError(errors.BAD_FORMULA_TYPE, hint=hint)
        nearest = get_close_matches(name.lower(), known, n=1)
        advice = f"did you mean {nearest[0]}?" if nearest else f"the keywords are {', '.join(KEYWORDS)}"
        raise PbsError(errors.BAD_FORMULA_KEYWORD, hint=f"{name} is no resource or keyword; {advice}")


def _compile(node: ast.expr, names: set[str], depth: int) -> _Term:
    if depth > MAX_DEPTH:
        raise _too_deep()

    def terms(*nodes: ast.expr) -> list[_Term]:
        return [_compile(each, names, depth + 1) for each in nodes]

    match node:
        case ast.Constant(value=int() | float() as number):
            if abs(number) > 1e300:
                raise _malformed("a number may be at most 1e300")
            return lambda values: float(number)
        case ast.Name(id=name):
            names.add(name)
            return lambda values: float(values[name])
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _applied(_OPERATORS[type(op)], terms(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _applied(_OPERATORS[type(op)], terms(left, right))
        case ast.Compare(left, ops, others) if all(type(op) in _OPERATORS for op in ops):
            return _applied(_chained([_OPERATORS[type(op)] for op in ops]), terms(left, *others))
        case ast.BoolOp(op, operands):
            return _first_that_is(isinstance(op, ast.Or), terms(*operands))
        case ast.IfExp(test, body, orelse):
            condition, then, otherwise = terms(test, body, orelse)
            return lambda values: then(values) if condition(values) else otherwise(values)
        case ast.Call(ast.Name(id=name), arguments, []):
            return _applied(_function(name, len(arguments)), terms(*arguments))
        case ast.BinOp(op=ast.BitXor()):
            raise _malformed("write a power as a ** b, not a ^ b")
    raise _malformed("a formula holds only numbers, names, arithmetic, comparisons and functions like pow")


def _function(name: str, arguments: int) -> Callable[..., Any]:
    if name not in _FUNCTIONS:
        hint = f"there is no function {name}; there are {', '.join(sorted(_FUNCTIONS))}"
        raise PbsError(errors.BAD_FORMULA_KEYWORD, hint=hint)
    function, fewest, most = _FUNCTIONS[name]
    if not fewest <= arguments <= most:
        raise _malformed(f"{name} has too {'few' if arguments < fewest else 'many'} arguments")
    return function


def _applied(function: Callable[..., Any], terms: list[_Term]) -> _Term:
    return lambda values: float(function(*[term(values) for term in terms]))


def _chained(tests: list[Callable[..., Any]]) -> Callable[..., bool]:
    return lambda *numbers: all(test(numbers[at], numbers[at + 1]) for at, test in enumerate(tests))


def _first_that_is(truth: bool, terms: list[_Term]) -> _Term:
    def evaluate(values: Mapping[str, float]) -> float:
        for term in terms:
            if bool(value := term(values)) == truth:
                break
        return value

    return evaluate


def _malformed(hint: str) -> PbsError:
    return PbsError(errors.BAD_FORMULA, hint=hint)


def _too_deep() -> PbsError:
    return _malformed(f"a formula may be nested at most {MAX_DEPTH} deep")
