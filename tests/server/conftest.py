import pytest

from tests.server.sim import Site

# A check reads every record again, so a site with more jobs than this is checked only at the end.
FEW_JOBS = 20


class CheckedSite(Site):
    """Checks the invariants after every rule, unless the test says that it damages the state on purpose."""

    is_damaged = False

    def apply(self, rule, *args, **kwargs):
        result = super().apply(rule, *args, **kwargs)
        # A test that expects faults takes them out only afterwards.
        if len(self.state.jobs) <= FEW_JOBS and not self.faults and not self.is_damaged:
            self.check()
        return result


@pytest.fixture
def site():
    site = CheckedSite()
    yield site
    site.check()
