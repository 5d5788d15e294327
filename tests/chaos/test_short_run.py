"""benchmarks/chaos with few jobs, and each kind of fault that is soon over."""

from benchmarks.chaos.attempts import pair_attempts
from benchmarks.chaos.checks import violations
from benchmarks.chaos.cluster import host_names
from benchmarks.chaos.evidence import read_evidence
from benchmarks.chaos.faults import KINDS
from benchmarks.chaos.run import Plan, run
from tests.site.conftest import make_network  # noqa: F401  (a fixture)

JOBS, LONGEST_FAULT = 150, 7
BRIEF = {kind.name for kind in KINDS if kind.seconds[1] <= LONGEST_FAULT}


def test_every_promise_holds_through_each_brief_fault(make_network):  # noqa: F811
    network = make_network(*host_names(nodes=3, standby=True))
    run(network, Plan(seed=1, jobs=JOBS, faults=len(BRIEF), longest_fault=LONGEST_FAULT), print)

    evidence = read_evidence(network.folder)
    assert {check: found for check, found in violations(evidence).items() if found} == {}
    assert {blow.kind for blow in evidence.blows} == BRIEF
    assert len({attempt.start.subject for attempt in pair_attempts(evidence)[0]}) >= JOBS
