"""What the server asks the scheduler about a waiting job, and what it hears back."""

from typing import Literal

from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.record import Record
from pbspy.model.site import Queue, Server


class Inquiry(Record, frozen=True):
    """Comes with the job as it would be without the obstacles that only the server knows."""

    # To be assumed as well: scheduling switched on, the job's queue started, its nodes out of maintenance.
    server: Server | None = None
    queues: tuple[Queue, ...] = ()
    nodes: tuple[Node, ...] = ()
    # Other forms of the job. Along a ladder each asks for less than the one before.
    ladders: tuple[tuple[Job, ...], ...] = ()
    # When the job is free to start; None if that is up to somebody, so that no estimate is wanted.
    eligible_at: int | None = None
    # When its reservation begins, if that is still to come. The findings are then about that time.
    opens_at: int | None = None


class Obstacle(Record, frozen=True):
    """What has the resources that the job needs, or its turn. A time that nobody knows is None."""

    kind: Literal["running job", "top job", "earlier job", "reservation"]
    id: str
    start: int | None = None
    end: int | None = None


class NodeGroup(Record, frozen=True):
    reason: str
    count: int
    names: tuple[str, ...]  # the first few


class Cures(Record, frozen=True):
    """The changes with which a cycle started the job."""

    rungs: tuple[int | None, ...] = ()  # for each ladder, the first that does
    nodes_to_resume: tuple[str, ...] = ()
    jobs_to_end: tuple[str, ...] = ()  # of the same owner
    qrun: bool = False
    complete: bool = True  # there was time to try everything


class Findings(Record, frozen=True):
    nodes_now: tuple[str, ...] = ()  # where it starts, if it does so at once
    reason: str = ""
    culprit: str = ""
    never: bool = False
    obstacles: tuple[Obstacle, ...] = ()
    tally: tuple[NodeGroup, ...] = ()
    position: int | None = None  # from 1
    waiting: int | None = None
    start: int | None = None
    start_after: int | None = None  # how far the search for `start` had come when its time ran out
    cures: Cures = Cures()


class Standing(Record, frozen=True):
    """In fairshare: the fractions of the cluster that are due and were used, and the factor from 0 to 1."""

    share: float
    usage: float
    factor: float
