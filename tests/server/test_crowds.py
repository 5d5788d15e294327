"""Garbage that a crowd of connections leaves is collected in the end."""

import gc
import weakref

from pbspy.server.port.crowds import STEP, CrowdFreezer


class Ring:
    def __init__(self):
        self.itself = self


def test_a_cycle_is_out_of_sight_until_the_crowd_has_gone():
    freezer, ring = CrowdFreezer(), Ring()
    still_there = weakref.ref(ring)
    try:
        freezer.note(STEP)
        del ring
        freezer.note(STEP - 1)
        gc.collect()
        assert still_there()
        freezer.note(0)
        assert not still_there()
    finally:
        gc.unfreeze()
