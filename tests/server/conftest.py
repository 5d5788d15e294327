import pytest

from tests.server.sim import Site


@pytest.fixture
def site():
    site = Site()
    yield site
    site.check()
