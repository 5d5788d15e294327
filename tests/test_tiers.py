"""The tiers of this suite."""

import subprocess

import pytest


def tiers(request):
    return [mark.name for mark in request.node.iter_markers() if mark.name in ("quick", "cluster", "site")]


@pytest.mark.parametrize(
    "argv", [["/absent/pbs_server"], "/absent/pbs_mom --name n1", ["/absent/pbspy", "up"]]
)
def test_a_quick_test_cannot_start_a_daemon(request, argv):
    assert tiers(request) == ["quick"]
    with pytest.raises(pytest.fail.Exception, match="a quick test may not start"):
        subprocess.run(argv)


def test_a_fixture_decides_the_tier(request, make_cluster):
    assert tiers(request) == ["cluster"]
    with pytest.raises(FileNotFoundError):
        subprocess.run(["/absent/pbs_server"])


def test_only_postgresql_needs_a_daemon(request, database_url):
    assert tiers(request) == ["cluster" if database_url else "quick"]
