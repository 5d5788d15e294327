import pytest

from pbspy.model.chunks import Chunk
from pbspy.model.job import Job
from pbspy.model.preempt_order import preempt_methods
from pbspy.model.run import Run


def running(**fields):
    return Job(id="1.s", number=1, state="R", run=Run(1, 0, (), (), {}), **fields)


@pytest.mark.parametrize(
    ("walltime", "now", "methods"),
    [
        (100, 49, ["requeue"]),
        (100, 50, ["suspend"]),
        (100, 90, ["delete", "suspend"]),
        (0, 0, ["delete", "suspend"]),
        (None, 90, ["requeue"]),
    ],
)
def test_the_methods_go_by_the_walltime_that_is_left(walltime, now, methods):
    job = running(resources={} if walltime is None else {"walltime": walltime})
    assert preempt_methods('"CR 50 S 10 DS"', job, now) == methods


def test_methods_that_cannot_help_are_passed_over():
    assert preempt_methods("RD", running(rerunnable=False), 0) == ["delete"]
    with_gpu = running(chunks=(Chunk(1, {"ngpus": 1}),))
    assert preempt_methods("SR", with_gpu, 0, waiting=with_gpu) == ["requeue"]
    assert preempt_methods("SR", with_gpu, 0, waiting=running()) == ["suspend", "requeue"]
