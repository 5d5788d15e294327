from pbspy.sched.testing import BUNDLED, NOON, Site

__all__ = ["BUNDLED", "NOON", "Site"]
