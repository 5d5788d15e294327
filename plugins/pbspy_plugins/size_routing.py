"""Send a job to the first queue whose bounds it fits."""

from pbspy.hooks.api import Bytes, Duration, Job, Settings, SubmitEvent, hookimpl
from pbspy.model.values import amount


class Route(Settings, frozen=True):
    """Each bound is the most that the whole job may ask for."""

    queue: str
    chunks: int | None = None
    ncpus: int | None = None
    ngpus: int | None = None
    mem: Bytes | None = None
    walltime: Duration | None = None  # a job without one does not fit

    def fits(self, job: Job) -> bool:
        def total(name: str, default: int = 0) -> float:
            return sum(chunk.count * amount(chunk.resources.get(name, default)) for chunk in job.chunks)

        # A job that shrinks to fit may run for as long as its maximum.
        walltime = job.resources.get("walltime", job.resources.get("max_walltime", float("inf")))
        bounds = (
            (self.chunks, sum(chunk.count for chunk in job.chunks)),
            (self.ncpus, total("ncpus", default=1)),
            (self.ngpus, total("ngpus")),
            (self.mem, total("mem")),
            (self.walltime, amount(walltime)),
        )
        return all(most is None or asked <= most for most, asked in bounds)


class Plugin(Settings, frozen=True):
    routes: tuple[Route, ...]
    also_from: tuple[str, ...] = ()  # jobs that name no queue are routed, and those that name one of these

    @hookimpl
    def queuejob(self, event: SubmitEvent) -> None:
        if event.queue and event.queue not in self.also_from:
            return
        for route in self.routes:
            if route.fits(event.job):
                event.route(route.queue)
                return
        event.reject("no queue takes a job of this size and walltime; ask for less, or name a queue with -q")
