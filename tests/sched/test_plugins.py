import re
from pathlib import Path

import pytest

from pbspy.sched.api import Closure, Refusal, SortKey, hookimpl
from pbspy.sched.policies.loader import load_policies
from pbspy.sched.testing import NOON, Site

HEAD = "from pbspy.sched.api import *\n@hookimpl\n"
GUIDE = Path(__file__).parents[2] / "docs" / "policies.md"


def site_with(folder, name, source, **more):
    (folder / "plugins").mkdir()
    (folder / "plugins" / f"{name}.py").write_text(source)
    return Site(folder=folder, **more)


def test_the_guides_policy_passes_the_guides_test(tmp_path, monkeypatch):
    policy, test = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.S)[:2]
    site = site_with(tmp_path, "gpu_nodes", policy, nodes=2)
    site.node("n1", ngpus=1)
    assert site.where(site.submit("1:ncpus=4")) == "n2"
    assert site.comment(site.submit()) == "Not Running: GPU nodes are kept for jobs that request ngpus"
    monkeypatch.syspath_prepend(tmp_path / "plugins")
    names = {}
    exec(test, names)
    [run] = [function for name, function in names.items() if name.startswith("test_")]
    run()


def test_a_file_replaces_the_installed_policy_of_its_name(tmp_path):
    site_with(tmp_path, "fifo", HEAD + "def sort_keys(): return [SortKey(1234, id)]")
    stages = [key.stage for key in load_policies(tmp_path).joined("sort_keys", Site().core.view)]
    assert 1234 in stages and 900 not in stages


def test_a_policy_can_be_switched_off_by_name():
    site = Site(config='disabled_plugins: "node_sort, nonesuch"\nnode_sort_key: "sort_priority HIGH"')
    site.node("n3", priority=9)
    assert site.where(site.submit()) == "n1"
    assert site.core.problems == ("sched_config, line 1: disabled_plugins: there is no policy nonesuch",)


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("def begin_cycle(): raise SystemExit", "policy bad failed in begin_cycle: SystemExit"),
        ("def backfill(): return Backfill('deep')", "backfill cannot return 'deep'"),
        ("def order_nodes(): yield 1 / 0", "policy bad failed in order_nodes"),
        ("def sort_keys(): return [SortKey(1, lambda shape: 1 / 0)]", "sort key failed: ZeroDivisionError"),
        ("def sort_keys(): return [SortKey(1, lambda shape: object())]", "sort key failed: TypeError"),
        ("def job_fields(): return ['colour']", "jobs have no colour"),
        (
            "def begin_cycle(cluster): cluster.following_up or cluster.in_background(int, len)",
            "background work",
        ),
        ("def admitt(shape): pass", "there is no hook admitt"),
        ("def admit(job): pass", "policy bad was not loaded: PluginValidationError"),
        ("def admit(:", "policy bad was not loaded: SyntaxError"),
    ],
)
def test_a_broken_policy_is_reported_once_and_scheduling_goes_on(tmp_path, caplog, source, problem):
    site = site_with(tmp_path, "bad", HEAD + source, nodes=1)
    assert site.states(site.submit("1:ncpus=2"), site.submit("1:ncpus=1"), site.submit("1:ncpus=3")) == "RRQ"
    [reported] = site.core.problems
    assert problem in reported and "\n" not in reported
    assert [bool(record.exc_info) for record in caplog.records] == [True]


def test_each_start_that_a_policy_hears_of_is_undone_once():
    heard = []

    class Listening:
        @hookimpl
        def job_started(self, job):
            heard.append(f"+{job.id}")

        @hookimpl
        def job_stopped(self, job):
            heard.append(f"-{job.id}")

    site = Site(policies={"listening": Listening})
    site.refusing = {site.submit()}
    job = site.submit()
    site.cycle()
    site.refusing = set()
    site.finish(job, "1.svr")
    site.cycle()
    assert heard == ["+1.svr", "+2.svr", "-1.svr", "-2.svr"]


class Lunch:
    @hookimpl
    def next_closure(self, after):
        return (
            Closure(NOON + 1000, NOON + 2000, "at lunch", "would miss lunch") if after < NOON + 2000 else None
        )


def test_starts_estimates_and_shrinking_all_avoid_a_closed_period():
    site = Site(nodes=1, config="strict_ordering: true", policies={"lunch": Lunch})
    long, shrunk = site.submit(walltime=1001), site.submit(min_walltime=10)
    top = site.submit("1:ncpus=4", walltime=500)
    assert site.comment(long) == "Not Running: would miss lunch"
    assert (site.job(shrunk).walltime, site.estimate(top)) == (1000, 2000)
    site.advance(1000)
    assert site.comment(long) == "Not Running: at lunch"
    site.advance(1000)
    assert site.states(long) == "R"


@pytest.mark.parametrize(
    ("hook", "result", "problem"),
    [
        ("admit", "1 / 0", "ZeroDivisionError"),
        ("admit", "exit()", "SystemExit"),
        ("admit", "'no'", "admit cannot return 'no'"),
        ("admit", "Refusal(None)", "admit cannot return None"),
        ("next_closure", "Closure('soon', 'later', '', '')", "next_closure cannot return 'soon'"),
        ("exclude_nodes", "Exclusion(['n1'], 'no')", "exclude_nodes cannot return ['n1']"),
        ("group_nodes", "1 / 0", "ZeroDivisionError"),
        ("group_nodes", "Grouping(lambda nodes: 1 / 0)", "ZeroDivisionError"),
        ("walltime_range", "(1,)", "walltime_range cannot return (1,)"),
    ],
)
def test_a_job_waits_while_a_policy_that_gates_it_fails(tmp_path, caplog, hook, result, problem):
    source = f"def {hook}(shape): return {result} if shape.requests('ncpus') == 2 else None"
    site = site_with(tmp_path, "bad", HEAD + source, nodes=1, config="strict_ordering: true")
    unlucky, other = site.submit("1:ncpus=2"), site.submit("1:ncpus=1")
    site.advance(3600)
    assert site.states(unlucky, other) == "QR"
    assert site.comment(unlucky) == f"Not Running: Policy bad failed in {hook}"
    assert site.ask("never", unlucky).text == ""
    [reported] = site.core.problems
    assert reported.startswith(f"policy bad failed in {hook}: ") and problem in reported
    assert [bool(record.exc_info) for record in caplog.records] == [True]


def test_a_job_starts_once_the_policy_works_again():
    class Flaky:
        failing = True

        @hookimpl
        def steady(self):
            return True

        @hookimpl
        def exclude_nodes(self):
            assert not Flaky.failing

    site = Site(policies={"flaky": Flaky})
    job = site.submit()
    assert site.ask("run", job).text == "Not Running: Policy flaky failed in exclude_nodes"
    Flaky.failing = False
    site.advance(600)
    assert site.states(job) == "R"


def test_no_job_slips_past_a_policy_that_fails_to_name_its_fields():
    class NotBob:
        @hookimpl
        def job_fields(self):
            raise OSError

        @hookimpl
        def admit(self, shape):
            return Refusal("not bob") if shape.job.user == "bob" else None

    site = Site(policies={"not_bob": NotBob})
    assert site.states(site.submit(user="bob"), site.submit(user="alice")) == "QR"


def test_a_job_whose_sort_key_fails_goes_last_and_the_rest_keep_their_order():
    class ByWalltime:
        @hookimpl
        def sort_keys(self):
            return [SortKey(1, lambda shape: shape.job.resources["walltime"])]

    site = Site(nodes=1, policies={"by_walltime": ByWalltime})
    jobs = site.submit("ncpus=4"), site.submit("ncpus=4", walltime=90), site.submit("ncpus=4", walltime=60)
    assert site.states(*jobs) == "QQR"


def test_a_policys_words_are_made_fit_for_a_comment():
    class Wordy:
        @hookimpl
        def admit(self):
            return Refusal("two\nlines \udc80 " + "x" * 10**6, ineligible=1)

    site = Site(policies={"wordy": Wordy})
    comment = site.comment(site.submit())
    assert comment.startswith("Not Running: two lines \\udc80 x") and len(comment) < 1100
    assert site.decisions[-1].ineligible is True
