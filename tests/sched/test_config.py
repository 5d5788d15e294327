from importlib import import_module

import pytest

from pbspy.sched.api import ConfigFile, Mistake
from pbspy.sched.policies.config import read_config
from pbspy.sched.testing import Site
from pbspy_plugins.backfill import STRICT_ORDERING
from pbspy_plugins.fairshare.settings import DECAY_TIME
from pbspy_plugins.node_sort import NODE_SORT_KEY, Key

GOOD = """# a comment
strict_ordering: true ALL
node_sort_key: "mem LOW" prime
node_sort_key: ncpus HIGH non_prime
"""


def read(folder, content, previous=None):
    (folder / "sched_config").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_config(folder, [STRICT_ORDERING, NODE_SORT_KEY], previous=previous)


@pytest.mark.parametrize(
    "content",
    [
        GOOD,
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("\n", "\r"),
        "\ufeff" + GOOD.partition("\n")[2],
        GOOD.replace(" ", "\t"),
        GOOD.replace("\n", "  # why\n\n  "),
        GOOD.replace("strict_ordering:", "Strict_Ordering :").replace('"', "'").rstrip(),
        b"# caf\xe9\n" + GOOD.encode(),
        GOOD + 'smp_cluster_dist: pack\nprovision_policy: "aggressive_provision"',
    ],
)
def test_a_file_as_people_save_it_means_the_same(tmp_path, content):
    config = read(tmp_path, content)
    assert config.problems == []
    assert config.value(STRICT_ORDERING) is True
    assert config.values(NODE_SORT_KEY, prime=True) == [Key("mem", False)]
    assert config.values(NODE_SORT_KEY, prime=False) == [Key("ncpus", True)]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("strict_orderng: false", "there is no setting 'strict_orderng'; did you mean strict_ordering?"),
        ("strict_ordering: perhaps", "strict_ordering: 'perhaps' is neither true nor false"),
        ("strict_ordering false", "expected `key: value`, not 'strict_ordering false'"),
        ("strict_ordering:", "strict_ordering needs a value"),
        ('node_sort_key: "mem LOW', "node_sort_key: the quote is not closed"),
        ('node_sort_key: "mem LOW" often', "node_sort_key: 'often' is not prime, non_prime or all"),
    ],
)
def test_a_mistake_names_its_line_and_the_last_good_settings_stay(tmp_path, line, problem):
    config = read(tmp_path, f"\nstrict_ordering: false\n{line}\n", previous=read(tmp_path, GOOD))
    assert config.problems == [f"sched_config, line 3: {problem}"]
    assert config.value(STRICT_ORDERING) is True


def test_at_start_up_the_good_lines_of_a_bad_file_count(tmp_path):
    assert read(tmp_path, "nonsense\nstrict_ordering: true").value(STRICT_ORDERING) is True


def test_a_key_for_what_pbspy_lacks_is_reported_and_the_rest_counts(tmp_path):
    config = read(tmp_path, 'peer_queue: "a b@c"\nstrict_ordering: false', previous=read(tmp_path, GOOD))
    assert config.problems == ["sched_config, line 1: peer_queue: a b@c is not supported, and has no effect"]
    assert config.value(STRICT_ORDERING) is False


def test_a_missing_file_gives_the_defaults_and_an_unreadable_one_a_problem(tmp_path):
    assert read_config(tmp_path, []).problems == []
    (tmp_path / "sched_config").mkdir()
    assert read_config(tmp_path, []).problems == ["sched_config: Is a directory"]


def test_a_policys_own_file_keeps_its_last_good_content(tmp_path):
    def parse(lines):
        for number, text in lines:
            if not text.isdigit():
                raise Mistake(number, "not a number")
        return [text for _, text in lines]

    file = ConfigFile("numbers", parse)
    (tmp_path / "numbers").write_text("1\n# two\n3\n")
    good = read_config(tmp_path, [file])
    (tmp_path / "numbers").write_text("1\n\nx\n")
    bad = read_config(tmp_path, [file], previous=good)
    assert (bad.problems, bad.file(file)) == (["numbers, line 3: not a number"], ["1", "3"])


@pytest.mark.parametrize(
    ("policy", "line"),
    [
        ("fifo", 'resources: "ncpus, memm"'),
        ("node_sort", 'node_sort_key: "memm HIGH"'),
        ("job_order", 'job_sort_key: "memm HIGH"'),
        ("fairshare", "fairshare_usage_res: memm\nfair_share: true"),
        ("dynamic_resources", 'server_dyn_res: "memm !/bin/true"'),
    ],
)
def test_an_unknown_resource_is_reported_with_its_line(policy, line):
    site = Site(config=f"# ours\n\n{line}\n", policies={policy: import_module(f"pbspy_plugins.{policy}")})
    site.submit()
    site.cycle()
    [problem] = site.core.problems
    assert problem.startswith(f"sched_config, line 3: {line.partition(':')[0]}: ") and "memm" in problem


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (
            'preempt_order: "SCR"',
            "preempt_order has no effect in this file; use qmgr's `set sched preempt_order`",
        ),
        ("log_filter: 3328", "log_filter has no effect in this file; use qmgr's `set sched log_events`"),
        ("sync_time: 1:00:00", "sync_time: 1:00:00 is not supported, and has no effect"),
    ],
)
def test_a_retired_key_is_reported_and_the_rest_of_the_file_counts(tmp_path, line, problem):
    config = read(tmp_path, f"{line}\nstrict_ordering: false\n", previous=read(tmp_path, GOOD))
    assert config.problems == [f"sched_config, line 1: {problem}"]
    assert config.value(STRICT_ORDERING) is False


def test_half_life_is_the_old_name_of_the_decay_time():
    config = read_config(None, [DECAY_TIME], "half_life: 12:00:00")
    assert (config.value(DECAY_TIME), config.problems) == (43200, [])
