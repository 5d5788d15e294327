"""Work on runs and nodes that the timed rules have yet to do.

None of it is stored. After a restart the MOMs say again what they have, and a request that had not been
answered is the client's to repeat.
"""

from collections import deque
from typing import Literal, NamedTuple

from pbspy.model.orders import Report
from pbspy.model.run import RunId


class Stopping(NamedTuple):
    """One of the runs that a `qrerun` or `qterm` is for."""

    run: RunId
    then: Literal["delete", "requeue"]
    force: bool = False
    by: str = ""


class Testimony(NamedTuple):
    """What a MOM says of one run."""

    run: RunId
    report: Report | None  # None if it has no such run
    in_hello: bool = False  # so it may have missed orders
    remembers: bool = True  # its records are whole


class Arrears:
    def __init__(self) -> None:
        self.stopping: deque[Stopping] = deque()
        self.nodes: dict[str, None] = {}  # may not show their MOM's condition yet
        self.used: dict[str, int] = {}  # nodes that a run has left, and when
        # About jobs that are set aside, by MOM and run, with what stood in the way.
        self.unheard: dict[tuple[str, RunId], tuple[Testimony, object]] = {}
