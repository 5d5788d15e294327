"""When the scheduler's caches go out of date. This is the only place that says so.

Each cache has a stamp. What is cached is kept with the stamp's value, and holds while that stays the same.
Code that changes something names what happened, and need not know which caches exist.
"""


class Stamps:
    __slots__ = ("admissions", "candidates", "demands", "hopeless", "layout", "misfits", "shortages")

    def __init__(self) -> None:
        self.layout = 1  # the node table, the timelines, and the `NodeSet`s that policies keep
        self.demands = 0  # each request, as amounts on the nodes of that table
        self.hopeless = 0  # which requests no job's end could make room for
        self.candidates = 0  # what policies said of where, when and how long a shape may run
        self.admissions = 0  # what `admit` said of a shape
        self.shortages = 0  # the starts planned for top jobs, and which shapes lack room whatever is planned
        self.misfits = 0  # which requests do not fit now

    # Each of these outdates all that the one after it does, and more.

    def layout_changed(self) -> None:
        """Nodes have come, gone or been reconfigured, or other resources are counted."""
        self.layout += 1
        self.settings_changed()

    def settings_changed(self) -> None:
        """Anything that a manager sets, or else that policies may go by, such as prime time."""
        self.demands += 1
        self.node_state_changed()

    def node_state_changed(self) -> None:
        """A node has become usable, or has ceased to be."""
        self.hopeless += 1
        self.candidates += 1
        self.resources_freed()

    def resources_freed(self) -> None:
        """A claim has ended or moved. A new one is no such event: it makes nothing fit that did not."""
        self.shortages += 1
        self.plan_withdrawn()

    def plan_withdrawn(self) -> None:
        self.misfits += 1

    # Policies are asked again after these.

    def job_started_or_stopped(self) -> None:
        self.admissions += 1

    def admit_is_unsteady(self) -> None:
        """A cycle begins, and some policy has not promised that `admit` answers as in the last."""
        self.admissions += 1

    def placement_is_unsteady(self) -> None:
        """Likewise, for the hooks whose answers a candidate keeps."""
        self.candidates += 1
