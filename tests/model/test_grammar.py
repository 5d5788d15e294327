import pytest

from pbspy.ifl.errors import PbsError
from pbspy.model.chunks import Place, format_placement, format_select
from pbspy.model.grammar import check_syntax, parse_place, parse_placement, parse_select
from pbspy.model.resources import BUILT_IN


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("2", "2"),
        ("ncpus=2+ncpus=2", "1:ncpus=2+1:ncpus=2"),
        (" 2 :\tNCPUS = 4 + mem=1G ", "2:ncpus=4+1:mem=1gb"),
        ("""1:arch="a+b:c"+1:arch='say "x"'""", """1:arch="a+b:c"+1:arch='say "x"'"""),
        ("1:arch=two words", '1:arch="two words"'),
    ],
)
def test_select(text, meaning):
    check_syntax(text, "select")
    assert format_select(parse_select(text, BUILT_IN)) == meaning


@pytest.mark.parametrize(
    "text",
    ["", "1+", "1:", "ncpus", "2ncpus=1", "1:ncpus=", "1:2", '1:arch="a', "1:arch=(a)", "-1", "9" * 19],
)
def test_what_is_no_select_is_refused_with_an_example(text):
    for read in (lambda: check_syntax(text, "select")), (lambda: parse_select(text, BUILT_IN)):
        with pytest.raises(PbsError) as caught:
            read()
        assert "2:ncpus=4:mem=8gb" in caught.value.hint


def test_place():
    assert parse_place("Scatter : excl:group = HOST", BUILT_IN) == Place("scatter", "excl", "host")


def test_a_placement_may_spread_a_chunk_and_leave_out_brackets():
    placement = parse_placement("(n[0]:ncpus=1+n[1]:ncpus=2) + m:mem=1kb", BUILT_IN)
    assert format_placement(placement) == "(n[0]:ncpus=1+n[1]:ncpus=2)+(m:mem=1kb)"


@pytest.mark.parametrize("text", ["(a", "a)", "((a))", "(a+(b))", "()", "(a)(b)"])
def test_brackets_must_pair(text):
    with pytest.raises(PbsError):
        parse_placement(text, BUILT_IN)
