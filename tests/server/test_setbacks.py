"""Keeping jobs away from a MOM on which they cannot start."""

from pbspy.server.core.runs import setbacks


def barred(site):
    return set(setbacks.barred_users(site.state.moms["n1"]))


def test_one_users_failure_bars_only_her_until_a_trial_works(site):
    site.moms["n1"].broken = {"alice": "no such user"}
    job = site.submit()
    site.start(job, "n1")
    site.advance(60)
    assert (site.job(job).state, barred(site)) == ("Q", {"alice"})
    assert not site.state.nodes["n1"].offline

    site.moms["n1"].broken = {}
    site.advance(setbacks.LONGEST_CHECK_INTERVAL)
    assert not barred(site)


def test_a_node_on_which_nothing_starts_is_offline_until_it_is_mended(site):
    site.moms["n1"].broken = {"": "disk full"}
    site.start(site.submit(), "n1")
    node = site.state.nodes["n1"]
    assert (node.offline, node.comment) == (True, "cannot start jobs: disk full")

    site.moms["n1"].broken = {}
    site.advance(setbacks.LONGEST_CHECK_INTERVAL)
    node = site.state.nodes["n1"]
    assert (node.offline, node.comment) == (False, None)
