import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack

import pytest

from tests.site.hosts import PATH, Network
from tests.support.machine import unavailable
from tests.support.postgres import find_binaries


def _check_machine():
    if os.geteuid() != 0:
        unavailable("hosts in namespaces and separate accounts need root")
    for program in "ip", "unshare", "nsenter", "setpriv", "munged":
        if not shutil.which(program, path=PATH):
            unavailable(f"{program} is not installed")
    if find_binaries() is None:
        unavailable("PostgreSQL is not installed")
    if subprocess.run(["unshare", "-mnupf", "true"], capture_output=True, env={"PATH": PATH}).returncode:
        unavailable("this machine allows no new namespaces")


def _show_logs(network):
    """pytest shows this only for a test that failed."""
    for host in network.hosts.values():
        for daemon in "server", "sched", "mom":
            if lines := host.log(daemon).splitlines()[-30:]:
                print(f"--- {daemon} of {host.name}", *lines, sep="\n")


@pytest.fixture
def make_network():
    _check_machine()
    with ExitStack() as cleanup:

        def make(*names):
            network = Network(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pbspy-site-")), names)
            cleanup.callback(network.power_off)
            cleanup.callback(_show_logs, network)
            network.boot()
            return network

        yield make
