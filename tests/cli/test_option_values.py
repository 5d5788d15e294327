"""Values that the commands read or refuse themselves, as PBS's do."""

import pytest

from pbspy.cli.lib.command import Failure
from pbspy.cli.lib.options import UsageError
from pbspy.cli.lib.reservation_options import settings
from pbspy.cli.pbs.qmgr import directive
from pbspy.cli.pbs.qmgr.session import QmgrSession
from pbspy.cli.submit.job_options import Origin
from pbspy.cli.submit.submission import prepare


def submitted(*argv, script=b"true\n"):
    return prepare(argv, Origin({}, {"PBS_SERVER": "head"}), read=lambda _: script).values


def test_dependencies_add_up_and_the_command_line_replaces_those_of_the_script():
    script = b"#PBS -W depend=afterok:1\n#PBS -W depend=afterany:2\n"
    assert submitted(script=script)["depend"] == "afterok:1.head,afterany:2.head"
    typed = "-W", "depend=after:3", "-W", "depend=after:4"
    assert submitted(*typed, script=script)["depend"] == "after:3.head,after:4.head"


def test_an_empty_project_is_the_default_one():
    assert submitted("-P", "")["project"] == "_pbs_project_default"


@pytest.mark.parametrize(
    ("words", "letter"),
    [(("-W", "Remove_Files=0"), "R"), (("-W", "Execution_Time=soon"), "a"), (("-M", "two words"), "M")],
)
def test_a_bad_value_is_refused_under_the_letter_of_its_attribute(words, letter):
    with pytest.raises(UsageError) as caught:
        submitted(*words)
    assert caught.value.message == f"illegal -{letter} value"


@pytest.mark.parametrize("letter", "UGMN")
def test_a_name_for_a_reservation_has_no_blank(letter):
    with pytest.raises(UsageError) as caught:
        settings(letter, "two words", 0)
    assert caught.value.message == f"illegal -{letter} value"


@pytest.mark.parametrize(
    ("value", "rest"), [("4gb", "4gb"), ('"[u:a=-1]"', '=-1]"'), ('"[u:a=1 2]"', ' 2]"')]
)
def test_qmgr_points_at_the_fault_in_a_limit(value, rest):
    session = QmgrSession(None, [], print, check_only=True)
    with pytest.raises(directive.DirectiveError) as caught:
        session.perform(directive.parse(f"set server max_run = {value}"), None)
    _, line, caret = str(caught.value).splitlines()
    assert (caught.value.status, line[caret.index("^") :]) == (4, rest)


def test_default_arguments_that_are_no_options_are_a_directive_error():
    with pytest.raises(Failure) as caught:
        prepare((), Origin({}), lambda _: "word", lambda _: b"true\n")
    assert (caught.value.status, caught.value.message) == (255, "directive error: word ")


def test_a_destination_is_no_longer_than_a_queues_name():
    with pytest.raises(Failure, match="illegally formed destination"):
        submitted("-q", "q" * 16)
    assert submitted("-q", "R12.head.example.org")
