"""Tests on a real kernel, under systemd. `make test-guest` runs them, and `make test` passes them over.

The guest is Debian 12 in QEMU, with no KVM and no network. It is one host, `head`, that is both server and
node; `login` is another of its addresses. Its users are alice, bob and carol. It has two NUMA nodes of 1 GB,
with the cpus 0-3 and 4-7, and each two neighbours are the threads of one core.

A test takes the fixture `guest`, a `Guest` of machine/guest.py, and runs once on each cgroup version.
`guest.cgroups` says which, and `@pytest.mark.cgroups("v2")` picks one. One boot serves all tests:

- After each test its jobs are deleted and the node is put back into service. It undoes anything else itself.
- The MOM keeps the directives of the last `configure_mom`, so a test that depends on them calls that first.
- Starting a Python in the guest costs a second or two of CPU, a restart of the MOM ten, and a boot a minute.
  Job scripts are best written in sh.
"""

import os

import pytest

from tests.guest.machine import image
from tests.guest.machine.guest import Guest
from tests.support.machine import unavailable

VERSIONS = "v2", "v1"


def pytest_configure(config):
    config.addinivalue_line("markers", "cgroups(version): needs the guest on only this cgroup version")


def pytest_collection_modifyitems(items):
    """One guest at a time."""

    def version(item):
        return item.callspec.params["booted"]

    def is_wanted(item):
        only = item.get_closest_marker("cgroups")
        return only is None or version(item) in only.args

    ours = [item for item in items if "booted" in item.fixturenames]
    for item in ours:
        item.add_marker(pytest.mark.timeout(1800))  # the first may have to build the disks
    others = [item for item in items if item not in ours]
    items[:] = others + sorted(filter(is_wanted, ours), key=lambda item: VERSIONS.index(version(item)))


@pytest.fixture(scope="session", params=VERSIONS)
def booted(request):
    if missing := image.what_is_missing():
        unavailable(missing)
    guest = Guest(request.param)
    try:
        guest.start()
        yield guest
    finally:
        if os.environ.get("GUEST_KEEP"):
            guest.keep()
        else:
            guest.remove()


@pytest.fixture
def guest(booted, request):
    failures = request.session.testsfailed
    yield booted
    if request.session.testsfailed > failures:
        print(booted.log_tails())
    booted.tidy()
