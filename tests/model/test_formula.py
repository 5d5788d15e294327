import pytest

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.formula import check_formula, parse_formula
from pbspy.model.resources import BUILT_IN


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (" 2 * ncpus\t+ 1\r\n", 9),
        ("-ncpus ** 2 / 8", -2),
        ("7 // 2 + 7 % 4", 6),
        ("pow(2, -(ncpus / 2))", 0.25),
        ("min(ncpus, 3, 5) + max(1, 2) + log(8, 2) + ceil(0.2)", 9),
        ("100 * (2 < ncpus <= 4) + (5 < ncpus < 9)", 100),
        ("1 / 0 if not ncpus else 5", 5),
        ("(0 and 1 / 0) or ncpus", 4),
    ],
)
def test_a_formula_means_what_it_does_in_python(text, value):
    assert parse_formula(text).evaluate({"ncpus": 4}) == value


@pytest.mark.parametrize("text", ["1 / 0", "9 ** 9 ** 9 ** 9", "log(0)", "(-8) ** 0.5", "1e300 * 1e300"])
def test_no_finite_result_is_an_arithmetic_error(text):
    with pytest.raises(ArithmeticError):
        parse_formula(text).evaluate({})


@pytest.mark.parametrize(
    ("text", "code", "hint"),
    [
        ("ncpus +", errors.BAD_FORMULA, "write it like"),
        ("", errors.BAD_FORMULA, "write it like"),
        ("ncpus ^ 2", errors.BAD_FORMULA, "a ** b"),
        ("ncpus.real", errors.BAD_FORMULA, "only numbers"),
        ("'a' * 9", errors.BAD_FORMULA, "only numbers"),
        ("pow(2)", errors.BAD_FORMULA, "too few"),
        ("9" * 400, errors.BAD_FORMULA, "1e300"),
        ("-" * 3000 + "1", errors.BAD_FORMULA, "100 deep"),
        ("1+" * 3000 + "1", errors.BAD_FORMULA, "4096"),
        ("open(1)", errors.BAD_FORMULA_KEYWORD, "no function open"),
        ("2 * wall_time", errors.BAD_FORMULA_KEYWORD, "did you mean walltime?"),
        ("arch + 1", errors.BAD_FORMULA_TYPE, "arch is a string"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_formula_is_refused_with_its_cause(text, code, hint):
    with pytest.raises(PbsError) as refusal:
        check_formula(text, BUILT_IN)
    assert refusal.value.code == code
    assert hint in refusal.value.hint
