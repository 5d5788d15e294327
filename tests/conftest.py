"""Fixtures for tests on real daemons and databases."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, nullcontext
from pathlib import Path

import pytest

from tests.support import postgres as postgres_support
from tests.support import tiers
from tests.support.cluster import Cluster
from tests.support.machine import hide_login_profile, unavailable
from tests.support.waiting import until

collect_ignore = ["guest"]  # unless it is named, as by `make test-guest`


def pytest_configure(config):
    # A shell starts background commands with SIGINT ignored, which the commands under test would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not hasattr(config, "workerinput"):
        hide_login_profile()
        folder = os.environ[postgres_support.FOLDER_VARIABLE] = tempfile.mkdtemp(prefix="pbspy-pg-")
        config.add_cleanup(postgres_support.Postgres(folder).remove)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(tiers.tier_of(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with tiers.no_daemons() if item.get_closest_marker("quick") else nullcontext():
        return (yield)


@pytest.fixture(scope="session")
def postgres():
    if postgres_support.find_binaries() is None:
        unavailable("PostgreSQL is not installed")
    server = postgres_support.Postgres(os.environ[postgres_support.FOLDER_VARIABLE])
    server.start()
    return server


@pytest.fixture
def postgres_url(postgres):
    with postgres.database() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """Runs a test on both stores. None stands for SQLite."""
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else None


@pytest.fixture(scope="module")
def munged(tmp_path_factory):
    """The socket of a munged with a key of its own."""
    program = shutil.which("munged", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        unavailable("MUNGE is not installed")
    folder = tmp_path_factory.mktemp("munge")
    (folder / "key").write_bytes(os.urandom(64))
    (folder / "key").chmod(0o600)
    files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
    argv = [program, "--foreground", "--force", f"--socket={folder}/s", *files]
    with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as daemon:
        until((folder / "pid").exists, "munged")
        yield f"{folder}/s"
        daemon.kill()


def _remove(cluster):
    try:
        # pytest shows this only for a test that failed.
        print(cluster.log_tails())
        if (cluster.home / "up.json").exists():
            cluster.down()
    finally:
        shutil.rmtree(cluster.folder)


def _cluster_factory():
    with ExitStack() as cleanup:

        def make(nodes=1, ncpus=4, mem="8gb", db=None, start=True):
            # Other accounts cannot enter pytest's own temporary folders.
            folder = Path(tempfile.mkdtemp(prefix="pbspy-"))
            folder.chmod(0o755)
            cluster = Cluster(folder)
            cleanup.callback(_remove, cluster)
            if start:
                store = ["--db", db] if db else []
                cluster.up("--nodes", nodes, "--ncpus", ncpus, "--mem", mem, "--port", 0, *store)
            return cluster

        yield make


@pytest.fixture
def make_cluster():
    yield from _cluster_factory()


@pytest.fixture(scope="module")
def make_module_cluster():
    """Makes clusters that last for all the tests of a module."""
    yield from _cluster_factory()


@pytest.fixture
def cluster(make_cluster):
    """One node of 4 cpus and 8gb, on SQLite."""
    return make_cluster()


@pytest.fixture
def cluster_on_each_store(database_url, make_cluster):
    return make_cluster(db=database_url)
