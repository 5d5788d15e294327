import pytest

from tests.server.reservations.scheduled import Site


@pytest.fixture
def site():
    site = Site()
    yield site
    site.check()
