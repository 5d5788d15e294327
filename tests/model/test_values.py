import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbspy.ifl.errors import BadValue
from pbspy.model.environment import (
    find_variable,
    format_arguments,
    format_variables,
    parse_arguments,
    parse_variables,
)
from pbspy.model.indices import IndexSet
from pbspy.model.values import parse_duration, parse_size

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90:00", 5400),
        ("2:12:00:00", 216000),
        ("1-06:00:00", 108000),
        ("90m", 5400),
        ("1H30M", 5400),
        ("2d", 172800),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "shown"), [("1.5gb", "1536mb"), ("2GiB", "2gb"), ("12G", "12gb"), ("0.5k", "512b")]
)
def test_sizes_are_shown_as_stock_clients_can_read_them(text, shown):
    assert str(parse_size(text)) == shown


@pytest.mark.parametrize("text", ["", "1:", "-5", "1e3", "٣", "9" * 19 + "p", "1.5"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(BadValue):
        parse_size(text)


spans = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 40), st.integers(1, 5)), min_size=1, max_size=6)


def both_ways(parts):
    text = ",".join(f"{first}-{first + length}:{step}" for first, length, step in parts)
    return IndexSet.parse(text), {
        i for first, length, step in parts for i in range(first, first + length + 1, step)
    }


@seeded
@given(spans, spans)
def test_index_sets_agree_with_plain_sets(one, other):
    (a, plain_a), (b, plain_b) = both_ways(one), both_ways(other)
    for result, expected in (
        (a, plain_a),
        (a - b, plain_a - plain_b),
        (a & b, plain_a & plain_b),
        (a | b, plain_a | plain_b),
    ):
        assert list(result) == sorted(expected)
        assert len(result) == len(expected)
        assert {i for i in range(105) if i in result} == expected
        assert not result or list(IndexSet.parse(str(result))) == sorted(expected)


@seeded
@given(st.dictionaries(st.from_regex(rb"[A-Z_]{1,5}", fullmatch=True), st.binary()), st.lists(st.binary()))
def test_every_byte_of_variables_and_arguments_survives(variables, arguments):
    assert parse_variables(format_variables(variables)) == variables
    assert parse_arguments(format_arguments(arguments)) == arguments


@seeded
@given(st.lists(st.sampled_from([b"A", b"A=", b"=", b",", b"\\", b"\0", b"b", b"c"])).map(b"".join))
def test_one_variable_is_found_as_among_all(wire):
    assert find_variable(wire, b"A") == parse_variables(wire).get(b"A")


def test_arguments_know_only_the_entities_that_pbs_does():
    wire = (
        b"<jsdl-hpcpa:Argument>&amp;lt; &apos; &#"
        + b"9" * 5000
        + b"</jsdl-hpcpa:Argument><jsdl-hpcpa:Argument>"
    )
    assert parse_arguments(wire) == [b"&lt; ' &#" + b"9" * 5000]
