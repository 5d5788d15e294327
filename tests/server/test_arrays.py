"""What an array makes of the fates of its subjobs."""

import pytest

from pbspy.ifl import errors
from pbspy.model.run import Exit, Phase
from pbspy.server.core.jobs import alter
from pbspy.server.core.runs import decisions, progress
from pbspy.server.status import listing
from tests.server.sim import ROOT, refusal


def test_an_array_is_queued_again_while_the_nodes_have_refused_all_its_starts(site):
    array = site.submit("array_indices_submitted=1-4")
    subjob = array.replace("[]", "[1]")
    site.start(subjob, settle=False)
    mom = site.moms["n1"]
    mom.inbox.clear()
    mom.report(site.job(subjob).run_id, Phase.EXITED, exit_status=Exit.RETRY, fault="hook", note="no")
    site.settle()
    assert (site.job(array).state, site.job(array).comment) == ("Q", "Not Running: no")

    site.start(subjob)
    site.apply(progress.rerun, ROOT, subjob, force=False)
    site.settle()
    assert (site.job(array).state, site.job(subjob).state) == ("B", "Q")
    assert site.job(array).comment.startswith("Job Array Began at")


def test_a_subjob_that_cannot_start_holds_its_array_and_both_are_released_together(site):
    array = site.submit("array_indices_submitted=1-4", "run_count=20")
    subjob = array.replace("[]", "[1]")
    site.start(subjob, settle=False)
    mom = site.moms["n1"]
    mom.inbox.clear()
    mom.report(site.job(subjob).run_id, Phase.EXITED, exit_status=Exit.RETRY, fault="hook")
    site.settle()

    assert (site.job(array).state, site.job(subjob).state) == ("H", "H")
    assert site.job(array).comment == f"Job Array Held, too many failed attempts to run subjob {subjob}"
    assert refusal(site.start, array.replace("[]", "[2]")).code == errors.BAD_STATE

    site.apply(alter.hold, ROOT, array, "s", release=True)
    site.settle()

    assert (site.job(array).state, site.job(subjob).state) == ("Q", "Q")
    assert site.job(array).comment.startswith("Job Array Began at")


def test_a_range_of_finished_subjobs_may_be_deleted_again_but_a_single_one_may_not(site):
    array = site.submit("array_indices_submitted=1-4")
    for _ in range(2):
        site.delete(array.replace("[]", "[1-2]"))

    assert str(site.job(array).array.pending) == "3-4"
    assert site.kinds(array.replace("[]", "[1-2]")) == "D"
    assert refusal(site.delete, array.replace("[]", "[1]")).code == errors.SUBJOB_FINISHED


def test_an_array_says_why_its_first_subjob_was_not_started(site):
    array = site.submit("array_indices_submitted=1-4")
    site.apply(decisions.note_refusal, array.replace("[]", "[1]"), "not today")
    assert site.shown(array)["comment"] == "Not Running: PBS Error: not today"


@pytest.mark.parametrize(("fate", "released"), [("deleted", "Q"), ("failed", "B"), ("running", "B")])
def test_a_released_array_is_queued_again_if_no_subjob_runs_or_has_run_to_its_end(site, fate, released):
    array = site.submit("array_indices_submitted=1-3")
    first, second = array.replace("[]", "[1]"), array.replace("[]", "[2]")
    site.start(first)
    site.start(second)
    if fate == "deleted":
        site.delete(first)
    elif fate == "failed":
        site.exit(first, 1)
    site.apply(progress.rerun, ROOT, second, force=False)
    site.settle()
    assert site.job(array).state == "B"

    site.apply(alter.hold, ROOT, array, "u")
    site.apply(alter.hold, ROOT, array, "u", release=True)
    site.restart_server()
    assert site.job(array).state == released

    site.start(second)
    assert (site.job(array).state, site.kinds(array).count("S")) == ("B", 1)


def test_without_the_history_a_subjob_that_was_deleted_as_it_ran_is_told_from_one_that_failed(site):
    array = site.submit("array_indices_submitted=1-3")
    site.start(array.replace("[]", "[1]"))
    site.delete(array.replace("[]", "[1]"))
    site.run(array.replace("[]", "[2]"), 1)
    shown = [listing._finished_subjob(site.job(array), index, None) for index in (1, 2)]
    assert [(each.substate, each.comment) for each in shown] == [
        (91, "Subjob finished"),
        (93, "Subjob failed"),
    ]
