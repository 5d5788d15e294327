"""Keeping garbage collections short while thousands of connections are open.

A full collection looks at about fifty objects for each (benchmark: limits, "do not authenticate").
"""

import gc

STEP = 1000


class CrowdFreezer:
    """Takes what is alive out of the collector's sight each time the crowd has grown by `STEP`.

    Cycles among those objects stay until the crowd has gone, so they cannot pile up.
    """

    def __init__(self) -> None:
        self._frozen_at = 0

    def note(self, connections: int) -> None:
        if connections >= self._frozen_at + STEP:
            self._frozen_at = connections
        elif self._frozen_at and connections < STEP // 10:
            self._frozen_at = 0
            gc.unfreeze()
        else:
            return
        gc.collect()
        gc.freeze()
