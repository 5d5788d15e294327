"""`make test-fuzz` is the long run."""

from pbspy.ifl import protocol
from pbspy.server.requests.calls import CALLS
from tests.fuzz.run import fuzz


def test_no_request_causes_an_internal_error_a_crash_or_a_hang(make_cluster):
    counts, faults = fuzz(make_cluster(start=False), seed=0, count=2500)
    assert not faults, "\n".join(faults)
    assert counts.keys() >= protocol.LAYOUTS.keys() - {protocol.SHUTDOWN}
    assert counts.keys() >= {("call", name) for name in CALLS}
    assert min(counts["accepted"], counts["refused"], counts["malformed"]) > 100
