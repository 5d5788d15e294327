import shutil
import tempfile
from pathlib import Path

import pytest

from tests.upgrade import previous


@pytest.fixture(scope="session")
def old():
    """The folder with the commands of the previous release."""
    folder = Path(tempfile.mkdtemp(prefix="pbspy-previous-"))
    folder.chmod(0o755)
    yield previous.install(folder)
    shutil.rmtree(folder)


@pytest.fixture
def make_old_cluster(old, make_cluster):
    def make(nodes=1, db=None):
        cluster = make_cluster(start=False)
        store = ["--db", db] if db else []
        size = "--nodes", nodes, "--ncpus", 8, "--mem", "8gb"
        cluster.run(old / "pbspy", "up", "--home", cluster.home, *size, "--port", 0, *store)
        return cluster

    return make
