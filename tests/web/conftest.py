"""`pbspy web` in front of a real cluster."""

import pytest

from tests.web.served import Served


@pytest.fixture(scope="module")
def module_web(make_module_cluster):
    with Served(make_module_cluster(nodes=2)) as served:
        yield served


@pytest.fixture
def web(module_web):
    """Two nodes of 4 cpus, left without jobs by the test before."""
    yield module_web
    module_web.clear()
