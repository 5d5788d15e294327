"""The line of events whose hooks no request waits for."""

from pbspy.hooks.messages.calls import Call
from pbspy.model.job import Job
from pbspy.server.hooking.notices import WaitingNotices


def test_a_job_that_is_routed_on_by_its_notice_needs_another():
    notices = WaitingNotices()
    call = Call("postqueuejob", "alice", "head", Job(id="1.head", number=1))
    notices.add(call)
    assert not notices.is_to_come("postqueuejob", "1.head")
    notices.add(call)
    assert notices.is_to_come("postqueuejob", "1.head")
