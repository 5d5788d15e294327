import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbspy.cli.pbs.qmgr.directive import DirectiveError, parse, quote
from pbspy.cli.pbs.qmgr.hook_files import from_base64, to_base64
from pbspy.cli.pbs.qmgr.source import Source, split_lines


def directives(text):
    return list(Source(iter(text.splitlines(keepends=True))))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.text("\"' ,;#\\=[]+-ab@é", max_size=10))
def test_any_value_survives_being_printed_and_read(value):
    [line] = directives(f"set queue q comment = {quote(value)}\n")
    assert [item.value for item in parse(line).second] == [value]


def test_a_directive_has_names_and_then_attributes():
    directive = parse("S\tQueues a-1,b@x max_run+=[u:ann=1],[u:ben=2], resources_max.mem -= 1gb")
    assert (directive.verb, directive.kind) == ("set", "queue")
    assert [item.name for item in directive.first] == ["a-1", "b@x"]
    assert [item[:3] for item in directive.second] == [
        ("max_run", "+=", "[u:ann=1],[u:ben=2]"),
        ("resources_max.mem", "-=", "1gb"),
    ]


def test_the_value_of_c_has_a_directive_on_each_line_unless_the_newline_is_quoted():
    first, second = Source(iter(split_lines("\ns n a comment='x\n#y' # it's\nl q # isn't it")))
    assert ([item.value for item in parse(first).second], second) == (["x\n#y"], "l q")


def test_a_comma_inside_a_node_range_does_not_end_the_name():
    assert [item.name for item in parse("list node n[1,3-4],gpu1").first] == ["n[1,3-4]", "gpu1"]


@pytest.mark.parametrize(
    ("marked", "cause"),
    [
        ("s q a b = ^", "stops too soon"),
        ("s q a, ^", "stops too soon"),
        ("s q a b = ^'open", "not closed"),
        ("s q a b = two ^words", "separate attributes"),
        ("s q a b = 1,^,c = 2", "separate attributes"),
    ],
)
def test_a_syntax_error_points_at_its_place(marked, cause):
    with pytest.raises(DirectiveError) as mistake:
        parse(marked.replace("^", ""))
    assert str(mistake.value).endswith(f"\n{' ' * marked.index('^')}^")
    assert cause in mistake.value.cause


def test_comments_semicolons_and_continuations():
    text = "# it's a note \\\nl s; l q a # more\n\ns s \\ \r\n comment='a;#b'\ns s comment=a#b"
    assert [" ".join(line.split()) for line in directives(text)] == [
        *("l s", "l q a", "s s comment='a;#b'", "s s comment=a#b")
    ]


def test_utf16_is_named_as_the_cause():
    with pytest.raises(DirectiveError, match="UTF-16"):
        directives("list server\n".encode("utf-16").decode("utf-8", "surrogateescape"))


def test_base64_may_be_padded_line_by_line_as_openpbs_prints_it():
    assert from_base64(b"YQ==\r\nYmM=\nZGVm\n") == b"abcdef"
    assert from_base64(to_base64(bytes(range(256)))) == bytes(range(256))
    with pytest.raises(DirectiveError, match="not base64"):
        from_base64(b"import pbs; pbs.event()")


def test_base64_on_standard_input_ends_at_an_empty_line_or_the_next_directive():
    source = Source(iter(["import a\n", "YWJj\n", "import b\n", "ZGVm\n", "\n", "quit\n"]))
    read = [(text, source.block(base64=True) if "import" in text else "") for text in source]
    assert read == [("import a", "YWJj\n"), ("import b", "ZGVm\n"), ("quit", "")]
