import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbspy.cli.lib.json_text import json_heading, json_scalar
from pbspy.cli.lib.options import UsageError
from pbspy.cli.pbs.qstat.full import DelimitedListing, TextListing, wrapped
from pbspy.cli.pbs.qstat.job_tables import PlainTable, RequestTable
from pbspy.cli.pbs.qstat.json_listing import JsonListing
from pbspy.cli.pbs.qstat.request import QstatRequest
from pbspy.cli.pbs.qstat.values import short_size, short_start

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
any_bytes = st.lists(st.sampled_from([*"\\,\"'=|\n\r\t\x1b 0a.é\u2028\udcff"]), max_size=12).map("".join)


def escaped(value):
    return "".join("\\" + character if character in "\\,\"'" else character for character in value)


def document(*parts):
    listing = JsonListing("Jobs", json_heading("1", "head"))
    return json.loads("".join(map(listing.add, parts)) + listing.end())


@quick
@given(any_bytes, any_bytes, any_bytes)
def test_json_gives_back_whatever_a_job_holds(name, first, second):
    variables = f"Variable_List=A={escaped(first)},B={escaped(second)}"
    job = document([["1.head", f"Job_Name={name}", variables]])["Jobs"]["1.head"]
    assert job == {"Job_Name": name, "Variable_List": {"A": first, "B": second}}


def test_json_is_one_document_with_each_job_once_and_resources_nested():
    one = ["1.head", "resources_used.cput=00:00:01", "Resource_List.ncpus=4", "Resource_List.mem=1gb"]
    assert document([one], [], [["2.head", "Exit_status=-3"], one])["Jobs"] == {
        "1.head": {"resources_used": {"cput": "00:00:01"}, "Resource_List": {"ncpus": 4, "mem": "1gb"}},
        "2.head": {"Exit_status": -3},
    }
    assert list(document([])) == ["timestamp", "pbs_version", "pbs_server"]


@pytest.mark.parametrize("text", ["007", "1.", ".5", "1e5", "-", "", "+1", "٣", "1.2.3", "nan"])
def test_text_that_only_resembles_a_number_stays_text(text):
    assert json.loads(json_scalar(text)) == text


@quick
@given(any_bytes)
def test_no_value_can_start_a_line_of_its_own(value):
    record = [["1.head", f"comment={value}"]]
    assert len(TextListing("Job Id", wrap=False).add(record).encode().decode().splitlines()) == 3
    assert len(DelimitedListing("Job Id", "|").add(record).splitlines()) == 1


@quick
@given(st.lists(st.integers(0, 160), min_size=1, max_size=6))
def test_unfolding_a_wrapped_value_restores_it_and_no_line_is_empty(lengths):
    value = ",".join("x" * length for length in lengths)
    text = wrapped("    Account_Name = ", value)
    assert text.replace("\n\t", "") == "    Account_Name = " + value
    assert all(line.strip() for line in text.split("\n"))


@pytest.mark.parametrize(
    ("size", "unit", "shown"),
    [("300mb", "", "300mb"), ("20000kb", "", "20mb"), ("1kb", "gb", "1gb"), ("4gb", "mw", "512mw")],
)
def test_sizes_are_rounded_up_to_fit(size, unit, shown):
    assert short_size(size, unit) == shown


@pytest.mark.parametrize(
    ("hours", "shown"), [(-1, "--"), (2, "11:00"), (25, "We 10"), (24 * 40, "Apr"), (24 * 400, "2027")]
)
def test_an_estimate_gets_coarser_with_distance(hours, shown):
    now = time.mktime((2026, 3, 3, 9, 0, 0, 0, 0, -1))
    assert short_start(int(now) + hours * 3600, now) == shown


@pytest.mark.parametrize(
    ("job_id", "flags", "shown"),
    [
        ("7.head.example.org", "", "7.head"),
        ("1234567.a-long-server-name", "", "1234567.a-long-s*"),
        ("123456789[1234567].head", "", "123456789[1234567]"),
        ("1234567[100].a-long-server-name.example.org", "w", "1234567[100].a-long-server-name.example.org"),
    ],
)
def test_a_table_never_cuts_a_job_number(job_id, flags, shown):
    assert PlainTable(flags).lines([(job_id, "n", "ann@h", "Q", "workq", "")], {}).split()[0] == shown


def test_progress_is_the_larger_share_of_a_limit_or_the_share_of_subjobs_done():
    job = ("1.h", "n", "ann@h", "R", "q", "00:10:00", "00:30:00", "01:40:00", "01:00:00", "")
    array = ("2[].h", "n", "ann@h", "B", "q", "", "", "", "", "Queued:2 Running:1 Exiting:0 Expired:1")
    assert [line.split()[3] for line in PlainTable("p").lines([job, array], {}).splitlines()] == ["50", "25"]


def test_a_long_host_list_breaks_between_hosts():
    table = RequestTable("n")
    hosts = "+".join(f"node{number}.lab/0*4" for number in range(30))
    row = ["1.h", *({"exec_host": hosts, "job_state": "R"}.get(column, "") for column in table.columns)]
    lines = table.lines([row], {}).splitlines()[1:]
    assert "".join(line.strip() for line in lines) == hosts.replace(".lab", "")
    assert len(lines) > 1 and all(len(line) <= 80 for line in lines)


@pytest.mark.parametrize("line", ["-Q -B", "-ri", "-1", "-Q -u ann", "-D , -f", "-F xml", "-ap", "-G -M"])
def test_options_that_cannot_all_be_honoured_are_refused_with_a_cause(line):
    with pytest.raises(UsageError) as refusal:
        QstatRequest(line.split())
    assert refusal.value.hint


@pytest.mark.parametrize(("wrap", "shown"), [(True, "a^Lb"), (False, "a\\fb")])
def test_a_form_feed_is_shown_as_in_pbs(wrap, shown):
    assert f" = X={shown}\n" in TextListing("Job Id", wrap).add([["1.head", "Variable_List=X=a\fb"]])


def test_a_full_listing_in_json_takes_p():
    assert QstatRequest(["-fp", "-F", "json"]).form == "json"
