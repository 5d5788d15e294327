import pytest

from pbspy.cli.lib.hostrange import expand_hosts


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("login", "login"),
        ("node[08-10,3]", "node08 node09 node10 node3"),
        ("node[9-10]", "node9 node10"),
        ("r[1-2]n[1,4].lab,gpu1", "r1n1.lab r1n4.lab r2n1.lab r2n4.lab gpu1"),
    ],
)
def test_ranges_expand_in_order_and_keep_their_padding(text, hosts):
    assert expand_hosts(text) == hosts.split()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n[1-3", "brackets"),
        ("n[[1]]", "brackets"),
        ("n[3-1]", "backwards"),
        ("n[a-c]", "not a number"),
        ("n[]", "not a number"),
        ("a,,b", "empty"),
        ("n[1-999999999999]", "more than"),
        ("r[1-1000]n[1-1000]", "more than"),
    ],
)
def test_a_bad_range_names_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        expand_hosts(text)
