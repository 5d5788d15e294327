"""A client that never hears its job's id finds the job by its ticket."""

import pytest

from pbspy.ifl import PbsError, protocol
from tests.support.waiting import until

HELD = [("Hold_Types", "", "u", protocol.OP_SET)]
SLOW_HOOK = """
import os, time
open({folder!r} + "/entered", "w").close()
while not os.path.exists({folder!r} + "/go"):
    time.sleep(0.01)
"""


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster()


def submit(cluster, ticket, attributes=()):
    with cluster.connect() as client:
        return client.connection.ask(protocol.SUBMIT_JOB, (ticket, "", attributes, b"true")).body


def redeem(cluster, ticket, age=600):
    with cluster.connect() as client:
        return client.call("ticket", f"[{ticket}, {age}]")


def test_a_ticket_finds_its_job_after_a_crash_whether_it_waits_or_has_finished(cluster):
    held, finished = submit(cluster, 11, HELD), submit(cluster, 12)
    array = submit(cluster, 13, [("array_indices_submitted", "", "1-2", protocol.OP_SET)])
    cluster.wait_for(finished)
    cluster.wait_for(array)
    cluster.restart("server")
    assert [redeem(cluster, ticket) for ticket in (11, 12, 13, 14)] == [held, finished, array, ""]


@pytest.mark.parametrize(("ticket", "age"), [(0, 1), (2**63, 1), (5, -1), (5, 10**6), ('"x"', 1)])
def test_a_ticket_out_of_range_is_refused(cluster, ticket, age):
    with pytest.raises(PbsError):
        redeem(cluster, ticket, age)


def test_a_job_that_was_said_not_to_exist_is_never_made(cluster):
    (cluster.work / "slow.py").write_text(SLOW_HOOK.format(folder=str(cluster.work)))
    cluster.qmgr(
        "create hook slow event=queuejob,alarm=300", "import hook slow application/x-python default slow.py"
    )
    with cluster.connect() as client:
        client.connection.send(protocol.SUBMIT_JOB, (21, "", HELD, b"true"))
        until((cluster.work / "entered").exists)
        assert redeem(cluster, 21) == ""
        (cluster.work / "go").touch()
        # Hooks run in turn, so the first submission is over by the time that this one is.
        assert submit(cluster, 22, HELD) == redeem(cluster, 22)
    assert redeem(cluster, 21) == ""


def test_a_submission_that_is_overtaken_by_the_question_about_it_makes_no_job(cluster):
    """A packet that TCP has to send again can come after those of a later connection."""
    assert redeem(cluster, 31) == ""
    with pytest.raises(PbsError):
        submit(cluster, 31, HELD)
    assert redeem(cluster, 31) == ""
