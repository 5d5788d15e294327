import json
import struct

import pytest

from pbspy.model.record import replace
from pbspy.model.run import Usage
from pbspy.sched.testing import NOON, Site
from pbspy_plugins import fairshare, job_order
from pbspy_plugins.fairshare.pbsfs import main

DAY = 86400
TREE = "science 10 root 75\nalice 11 science 10\nbob 12 science 20 # new\ncarol 20 root 25\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "pbs.conf").write_text("PBS_SERVER=svr\n")
    monkeypatch.setenv("PBS_CONF_FILE", str(tmp_path / "pbs.conf"))
    monkeypatch.setenv("PBS_HOME", str(tmp_path))
    (tmp_path / "sched_priv").mkdir()
    return tmp_path / "sched_priv"


@pytest.fixture
def pbsfs(folder, capsys):
    def run(*argv, status=0):
        assert main(list(argv)) == status
        return capsys.readouterr()[status]

    return run


def make_site(folder, tree="", config="fair_share: true"):
    (folder / "resource_group").write_text(tree)
    (folder / "sched_config").write_text(config)
    return Site(nodes=1, policies={"fairshare": fairshare, "job_order": job_order}, folder=folder)


def use(site, job_id, seconds, state="R"):
    job = site.job(job_id)
    run = replace(job.run, usage={job.run.first_mom: Usage(walltime=seconds, cput=seconds)})
    site.put(replace(job, run=run, state=state))
    site.advance(10)


def stored(folder):
    return json.loads((folder / "usage.json").read_text())["usage"]


def first_of(site, *users):
    jobs = [site.submit("1:ncpus=4", user=user) for user in users]
    winner = users[site.states(*jobs).index("R")]
    site.finish(*jobs)
    return winner


def test_one_switch_gives_equal_shares(folder):
    site = make_site(folder)
    use(site, site.submit(user="alice"), 100, "F")
    use(site, site.submit(user="bob"), 50, "F")
    assert first_of(site, "alice", "bob") == "bob"
    assert first_of(site, "alice", "bob", "carol") == "carol"


def test_one_cycle_does_not_give_everything_to_one_user(folder):
    site = make_site(folder)
    jobs = [site.submit(user=user, walltime=60) for user in ["alice"] * 4 + ["bob"] * 4]
    assert site.states(*jobs) == "RRQQRRQQ"


def test_entities_are_compared_where_their_paths_part(folder, pbsfs):
    site = make_site(folder, TREE)
    for name, usage in (("alice", "100"), ("bob", "150"), ("carol", "1000")):
        pbsfs("-s", name, usage)
    assert first_of(site, "carol", "alice", "bob") == "bob"
    pbsfs("-s", "bob", "9000")
    assert first_of(site, "alice", "bob", "carol") == "carol"
    assert pbsfs("-c", "alice", "carol") == "carol\n"


def test_without_shares_a_job_never_runs_or_else_runs_last(folder):
    site = make_site(folder, TREE)
    job = site.submit(user="stranger")
    assert site.comment(job) == "Can Never Run: Job has zero shares for fairshare"
    site.finish(job)
    site.configure("fairshare_enforce_no_shares: false")
    use(site, site.submit(), 9000, "F")
    assert first_of(site, "stranger", "alice") == "alice"
    assert first_of(site, "stranger") == "stranger"


def test_a_formula_can_weigh_fairshare(folder, pbsfs):
    site = make_site(folder, TREE, config="")
    site.set_server(job_sort_formula="fairshare_factor")
    pbsfs("-s", "carol", "1000")
    assert first_of(site, "carol", "alice") == "alice"
    site.set_server(job_sort_formula="fair_share_perc")
    assert first_of(site, "carol", "alice", "bob") == "bob"


@pytest.mark.parametrize(("limits", "states"), [({}, "RRQ"), ({"walltime": 3600}, "RQR")])
def test_a_start_lowers_a_formulas_score_at_once_if_its_cost_is_known(folder, pbsfs, limits, states):
    site = make_site(folder, TREE, config="")
    site.set_server(job_sort_formula="fairshare_factor")
    pbsfs("-s", "carol", "100")
    pbsfs("-s", "alice", "50")
    jobs = [site.submit("1:ncpus=2", user=user, **limits) for user in ("alice", "alice", "carol")]
    assert site.states(*jobs) == states


def test_usage_is_charged_once_across_restarts_and_reruns(folder):
    site = make_site(folder, TREE)
    job = site.submit()
    use(site, job, 100)
    site.restart()
    use(site, job, 150)
    assert stored(folder) == {"alice": 151}
    site.put(replace(site.job(job), state="Q", run=None))
    use(site, job, 30, "F")
    assert stored(folder) == {"alice": 181}


def test_usage_that_pbsfs_sets_is_added_to(folder, pbsfs):
    site = make_site(folder, TREE)
    job = site.submit()
    use(site, job, 100)
    pbsfs("-s", "alice", "5000")
    use(site, job, 130)
    assert stored(folder) == {"alice": 5030}


def test_usage_decays_also_while_the_scheduler_is_down(folder):
    site = make_site(folder, TREE)
    use(site, site.submit(), 800, "F")
    site.now += 3 * DAY
    site.restart()
    site.cycle()
    assert stored(folder) == {"alice": 801 / 8}


def test_openpbs_s_usage_file_is_taken_over(folder):
    head = struct.pack("=16sdq", b"PBS_MAG!", 2, NOON - DAY)
    (folder / "usage").write_bytes(head + struct.pack("=56sd56sd", b"carol", 500.5, b"bob", 50))
    make_site(folder, TREE).cycle()
    assert stored(folder) == {"carol": 250.25, "bob": 25}


@pytest.mark.parametrize(("text", "problem"), [("{", "is damaged"), ('{"format": 2}', "a later release")])
def test_a_usage_file_that_cannot_be_read_is_reported_and_left_alone(folder, pbsfs, text, problem):
    (folder / "usage.json").write_text(text)
    site = make_site(folder)
    use(site, site.submit(), 100, "F")
    assert first_of(site, "alice", "bob") == "bob"
    assert problem in site.core.problems[0]
    assert problem in pbsfs("-d", status=1)
    assert (folder / "usage.json").read_text() == text


def test_nothing_is_written_until_it_is_switched_on(folder):
    site = make_site(folder, config="")
    use(site, site.submit(), 100, "F")
    assert not (folder / "usage.json").exists()


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("dave 13 sceince 5", "the parent sceince is not on an earlier line; did you mean science?"),
        ("bob 13 root 5", "bob is already in the tree"),
        ("dave root 5", "write a name, a number, the parent and the shares"),
    ],
)
def test_a_mistake_in_the_tree_is_reported_with_its_line(folder, pbsfs, line, problem):
    site = make_site(folder, TREE + line)
    assert f"resource_group, line 5: {problem}" in site.core.problems[0]
    assert f"resource_group, line 5: {problem}" in pbsfs(status=1)


def test_pbsfs_draws_the_tree_and_forgets_strangers(folder, pbsfs):
    site = make_site(folder, TREE, "fair_share: true\nunknown_shares: 5")
    use(site, site.submit(user="dave"), 100, "F")
    assert pbsfs("-t").splitlines() == [
        " TREEROOT(0)",
        "     carol(20)",
        "     science(10)",
        "          bob(12)",
        "          alice(11)",
        "     unknown(1)",
        "          dave(-1)",
    ]
    pbsfs("-e")
    assert pbsfs("-g", "dave", status=1) == "Fairshare Entity dave does not exist.\n"
    assert "is a group" in pbsfs("-s", "science", "1", status=1)
    assert "'lots' is not a number" in pbsfs("-s", "bob", "lots", status=1)


def test_planned_starts_are_shared_out_as_real_ones_are_and_cost_nothing(folder):
    site = make_site(folder, config="fair_share: true\nstrict_ordering: true")
    site.set_server(backfill_depth=3)
    site.submit("1:ncpus=4", user="carol", walltime=600)
    site.cycle()
    jobs = [site.submit("1:ncpus=4", user=user, walltime=600) for user in ["alice"] * 3 + ["bob"] * 2]
    for _ in range(2):
        assert [site.estimate(job) for job in jobs] == [600, 1800, None, 1200, None]
        site.node("n1")
    site.advance(10)
    assert not (folder / "usage.json").exists()


def test_the_file_shows_a_charge_at_once_but_is_not_written_without_pause(folder):
    site = make_site(folder)
    job = site.submit()
    site.cycle()
    shown = []
    for seconds in range(1, 21):
        running = site.job(job)
        site.put(
            replace(
                running,
                run=replace(
                    running.run, usage={running.run.first_mom: Usage(cput=seconds, walltime=seconds)}
                ),
            )
        )
        site.cycle()
        shown.append(stored(folder)["alice"])
    assert shown[:3] == [2, 3, 4] and shown[-1] < 21
    site.advance(2)
    assert stored(folder) == {"alice": 21}
