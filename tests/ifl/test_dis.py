import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbspy.ifl import dis
from pbspy.ifl.dis import DisError, Reader

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
texts = st.binary(max_size=120).map(lambda data: data.decode("utf-8", "surrogateescape")) | st.text()
attribute_lists = st.lists(st.tuples(texts, texts, texts, st.integers(0, 10)), max_size=4)
near_dis = st.text("+-0123a", max_size=30).map(str.encode)


def plainly_encoded(items):
    parts = [dis.integer(len(items))]
    for name, resource, value, op in items:
        fields = [name, resource, value] if resource else [name, value]
        size = sum(len(field.encode("utf-8", "surrogateescape")) + 1 for field in fields)
        optional = b"+1" + dis.string(resource) if resource else b"+0"
        parts += dis.integer(size), dis.string(name), optional, dis.string(value), dis.integer(op)
    return b"".join(parts)


def outcome(read, reader):
    try:
        return read(reader), reader.remaining
    except DisError:
        return None


@pytest.mark.parametrize(
    ("number", "data"),
    [(0, b"+0"), (-1, b"-1"), (42, b"2+42"), (100, b"3+100"), (1798205977, b"210+1798205977")],
)
def test_integers_are_spelled_as_pbs_spells_them(number, data):
    assert dis.integer(number) == data
    assert Reader(data).integer() == number


@seeded
@given(st.integers(-(2**63), 2**64), texts, st.binary(), attribute_lists)
def test_what_is_written_is_read_back(number, text, data, items):
    reader = Reader(dis.integer(number) + dis.string(text) + dis.blob(data) + dis.attributes(items))
    assert [reader.integer(), reader.string(), reader.blob(), reader.attributes()] == [
        number,
        text,
        data,
        items,
    ]
    assert reader.remaining == 0


@seeded
@given(attribute_lists)
def test_cached_headers_give_the_same_bytes_as_the_plain_way(items):
    assert dis.attributes(items) == dis.attributes(iter(items)) == plainly_encoded(items)


@seeded
@given(near_dis)
def test_the_quick_path_for_small_numbers_agrees_with_the_general_one(data):
    general = outcome(Reader.integer, Reader(data))
    assert outcome(Reader.unsigned, Reader(data)) == (general if general and general[0] >= 0 else None)


def test_a_list_cut_short_anywhere_is_refused():
    data = dis.attributes([("Resource_List", "ncpus", "4", 0), ("Job_Name", "", "é" * 80, 0)])
    for length in range(len(data)):
        with pytest.raises(DisError):
            Reader(data[:length]).attributes()


@pytest.mark.parametrize(
    "data",
    [b"", b"+", b"+a", b"2+4", b"2+ 4", b"3+1_0", b"0+", b"1+1", b"202+12", b"221+" + b"1" * 21, b"9" * 99],
)
def test_a_malformed_integer_is_refused(data):
    with pytest.raises(DisError):
        Reader(data).integer()


@pytest.mark.parametrize("read", [Reader.blob, Reader.strings, Reader.attributes])
@pytest.mark.parametrize("count", [-1, 2**31, 2**64])
def test_a_count_that_lies_allocates_nothing(read, count):
    tracemalloc.start()
    try:
        with pytest.raises(DisError):
            read(Reader(dis.integer(count) + b"+0" * 50))
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()
