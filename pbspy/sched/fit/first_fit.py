"""The scheduler's placement, for code that runs outside the scheduler."""

from collections.abc import Iterable, Sequence

from pbspy.model.chunks import Placement
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.resources import Catalog
from pbspy.model.site import Queue, Server
from pbspy.sched.capacity.free_amounts import Take, after
from pbspy.sched.capacity.nodes import NodeTable
from pbspy.sched.fit.demand import Demand
from pbspy.sched.fit.placement import fit


class FirstFit:
    """Where jobs would start now, one after another, beside the `running` ones.

    The usable `nodes` are filled in the order given. Only the nodes count: no policy, limit or reservation.
    """

    def __init__(self, nodes: Sequence[Node], catalog: Catalog, running: Iterable[Job] = ()) -> None:
        in_order = [replace(node, position=at) for at, node in enumerate(nodes)]
        self._table = NodeTable(in_order, catalog, None)
        takes: list[Take] = []
        for job in running:
            if job.run is not None:
                takes += self._table.takes_of(job.run.held, job.place.sharing)
        self._free = after(self._table.capacity, takes)

    def place(self, job: Job) -> Placement | None:
        """None if it does not fit. Otherwise what it takes is no longer free."""
        table = self._table
        demand = Demand(job, table, Server(name=""), Queue(name=job.queue))
        nodes = table.serving(job.queue) & table.usable
        found = fit(demand, self._free, nodes, (), check_time=lambda: None)
        if found is None:
            return None
        self._free = after(self._free, found.takes())
        return found.placement()
