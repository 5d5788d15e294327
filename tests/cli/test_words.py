"""Options, ids and dates as people type them."""

import time

import pytest

from pbspy.cli.lib.dates import parse_date
from pbspy.cli.lib.ids import complete_id
from pbspy.cli.lib.options import UsageError, parse_options


def test_options_cluster_repeat_and_follow_operands():
    argv = ["-fx", "7", "-Fjson", "-f", "--home", "h", "8", "-F", "-x", "--", "-f"]
    options = [("f", ""), ("x", ""), ("F", "json"), ("f", ""), ("home", "h"), ("F", "-x")]
    assert parse_options(argv, "fxF:", ["home="]) == (options, ["7", "8", "-f"])


@pytest.mark.parametrize(
    ("word", "message"),
    [("-Y", "invalid option -- 'Y'"), ("-:", "invalid option"), ("-F", "requires an argument -- 'F'")],
)
def test_a_bad_option_gets_getopts_words(word, message):
    with pytest.raises(UsageError, match=message):
        parse_options([word], "F:")


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("7", ("7.head.site", "head.site:99")),
        ("7[]", ("7[].head.site", "head.site:99")),
        ("7[1-9:2].head", ("7[1-9:2].head.site", "head.site:99")),
        ("7.he*", ("7.head.site", "head.site:99")),
        ("7.other", ("7.other", "other")),
        ("7.other@third:5", ("7.other", "third:5")),
        ("7@other", ("7.other", "other")),
        *[
            (bad, None)
            for bad in ("", "not-a-job", "12x34", "7[", "7[a]", "7.", "7@", "7.a b", "R7", "7" * 300)
        ],
    ],
)
def test_job_ids_are_completed(text, found):
    assert complete_id(text, "head.site:99") == found


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("1300", "2027-01-31 13:00:00"),
        ("1200", "2027-01-31 12:00:00"),
        ("0900.30", "2027-02-01 09:00:30"),
        ("300900", "2027-03-30 09:00:00"),
        ("01010000", "2028-01-01 00:00:00"),
        ("02290100", "2028-02-29 01:00:00"),
        ("3001020304", "2030-01-02 03:04:00"),
        ("202001020304", "2020-01-02 03:04:00"),
        *[(bad, None) for bad in ("noon", "2400", "1260", "1200.6", "202702300000", "13010000", "12000", "")],
    ],
)
def test_a_date_is_the_next_one_that_fits(text, meant):
    moment = parse_date(text, time.mktime((2027, 1, 31, 12, 0, 20, 0, 0, -1)))
    assert (moment and time.strftime("%F %T", time.localtime(moment))) == meant
