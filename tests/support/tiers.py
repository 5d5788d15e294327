"""Every test is in one tier. Its fixtures say which, unless it has the marker of a tier itself."""

import os
import subprocess
from contextlib import contextmanager
from unittest import mock

import pytest

TIERS = "site", "cluster", "quick"
# Fixtures that other fixtures use count too.
FIXTURES = {
    "site": {"make_network", "browser", "booted"},
    "cluster": {"make_cluster", "make_module_cluster", "postgres", "munged", "bare_rig", "rig", "public_rig"},
}
DAEMONS = {"pbs_server", "pbs_sched", "pbs_mom", "pg_ctl", "munged", "chromium"}


def tier_of(item):
    for tier in TIERS:
        if item.get_closest_marker(tier) or FIXTURES.get(tier, set()) & set(item.fixturenames):
            return tier
    # `database_url` asks for its PostgreSQL only when the test runs.
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return "cluster" if parameters.get("database_url") == "postgres" else "quick"


def starts_a_daemon(argv):
    words = os.fsdecode(argv).split() if isinstance(argv, str | bytes | os.PathLike) else argv
    program, *arguments = [os.path.basename(os.fsdecode(word)) for word in words]
    if "--help" in arguments:
        return False
    return program in DAEMONS or (program == "pbspy" and arguments[:1] in (["up"], ["web"]))


@contextmanager
def no_daemons():
    """It sees the programs that this process starts, but not those that they start in turn."""
    start = subprocess.Popen.__init__

    def guarded(self, args, *more, **options):
        if starts_a_daemon(args):
            pytest.fail(f"a quick test may not start {args}: mark it with @pytest.mark.cluster")
        start(self, args, *more, **options)

    with mock.patch.object(subprocess.Popen, "__init__", guarded):
        yield
