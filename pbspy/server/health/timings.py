"""How long things have taken since the server started."""

from bisect import bisect_left
from heapq import nlargest
from itertools import accumulate
from operator import itemgetter

from pbspy.ifl.calls.web import HistogramCounts, StallTotals
from pbspy.link.stalls import Stalls
from pbspy.model.orders import Stalled
from pbspy.server.core.txn import Txn

_WORK = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_WAITING = (1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400)


class Histogram:
    def __init__(self, bounds: tuple[float, ...] = _WORK) -> None:
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)
        self._sum = 0.0

    def add(self, seconds: float) -> None:
        self._counts[bisect_left(self._bounds, seconds)] += 1
        self._sum += seconds

    def report(self) -> HistogramCounts:
        return HistogramCounts(
            bounds=list(self._bounds), counts=list(accumulate(self._counts)), sum=self._sum
        )


class Timings:
    def __init__(self) -> None:
        self.cycles = Histogram()
        self.waits: dict[str, Histogram] = {}  # by queue
        self.stalls = Stalls(tick=0.05)
        self.mom_stalls: dict[str, Stalled] = {}  # by MOM, since its own start

    def stall_totals(self) -> dict[str, StallTotals]:
        moms = self.mom_stalls.values()
        return {
            "server": {"count": self.stalls.count, "longest": self.stalls.longest},
            "mom": {
                "count": sum(each.count for each in moms),
                "longest": max((each.longest for each in moms), default=0),
            },
        }

    def worst_stalls(self, most: int) -> list[tuple[str, int, float]]:
        """The daemons that have stalled for longest, each with its count and its longest."""
        found = [(f"MOM {name}", each.count, each.longest) for name, each in self.mom_stalls.items()]
        found.append(("server", self.stalls.count, self.stalls.longest))
        return nlargest(most, (each for each in found if each[1] > 0), key=itemgetter(2))

    def note(self, txn: Txn) -> None:
        for what, job in txn.events:
            if what == "started" and job.run and job.attempts == 1:
                if job.queue not in self.waits:
                    self.waits[job.queue] = Histogram(_WAITING)
                self.waits[job.queue].add(max(0, txn.now - (job.first_eligible or job.queued)))
        for kind, name in txn.urgent:
            if kind == "queue" and name not in txn.state.queues:
                self.waits.pop(name, None)
            elif kind == "mom" and name not in txn.state.moms:
                self.mom_stalls.pop(name, None)
