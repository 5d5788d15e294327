"""Format 1 of the store kept each job's whole list, with every other member of its `runone` group.

The release with that format wrote the rows. Of the arrays' subjobs, `leader[1]` has succeeded, and
`follower[3]` has a record because it was altered.
"""

from pathlib import Path

import pytest

from tests.server.test_dependencies import sub


@pytest.fixture(params=[1, 2], ids=["started once", "started twice"])
def ids(site, request):
    """By name."""
    lines = Path(__file__).with_name("format_1_dependencies.txt").read_text().splitlines()
    site.rows = {(kind, key): bytes.fromhex(body) for kind, key, body in map(str.split, lines)}
    for _ in range(request.param):
        site.restart_server()
    return {job.name: job.id for job in site.state.jobs.values() if job.index is None}


def test_a_long_list_is_still_waited_for_to_its_end(site, ids):
    site.delete(sub(ids["many"], "1-59"))
    assert site.shown(ids["gather"])["depend"] == f"afterany:{sub(ids['many'], 60)}@head"
    assert site.job(ids["gather"]).state == "H"
    site.run(sub(ids["many"], 60))
    assert site.job(ids["gather"]).state == "Q"


def test_subjobs_still_wait_for_their_partners(site, ids):
    def states(name):
        return "".join(site.job(sub(ids[name], index)).state for index in (1, 2, 3))

    assert (states("follower"), states("late")) == ("QHH", "HHH")
    site.run(ids["first"])
    assert (site.job(ids["second"]).state, states("late")) == ("Q", "QHH")
    site.run(sub(ids["leader"], 3))
    assert (states("follower"), states("late")) == ("QHQ", "QHQ")


def test_only_one_of_a_group_runs(site, ids):
    site.run(ids["rival3"])
    assert [site.kinds(ids[name]) for name in ("rival1", "rival2")] == ["A", "A"]


def test_a_job_still_counts_those_that_name_it(site, ids):
    site.run(ids["earlier"])
    assert site.job(ids["last"]).state == "H"
    site.run(site.submit(f"depend=beforeok:{ids['last']}"))
    assert site.job(ids["last"]).state == "Q"
