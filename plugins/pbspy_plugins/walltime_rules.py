"""Give jobs a walltime, cap it, and keep users from raising it later."""

from pbspy.hooks.api import (
    Duration,
    Job,
    JobEvent,
    ModifyEvent,
    MoveEvent,
    Settings,
    SubmitEvent,
    format_duration,
    hookimpl,
)


class WalltimeRule(Settings, frozen=True):
    default: Duration | None = None
    required: bool | None = None
    longest: Duration | None = None
    longest_interactive: Duration | None = None


class Plugin(WalltimeRule, frozen=True):
    queues: dict[str, WalltimeRule] = {}  # what a queue's table leaves out comes from the top level
    may_extend: tuple[str, ...] | None = None  # if given, only these users may raise a walltime

    @hookimpl
    def job_submit(self, event: SubmitEvent) -> None:
        self._enforce(event, event.queue)

    @hookimpl
    def job_modify(self, event: ModifyEvent) -> None:
        old = _asked(event.before)
        new = _asked(event.job)
        if old == new or event.requestor in (self.may_extend or ()):
            return
        if self.may_extend is not None and old is not None and (new is None or new > old):
            event.reject(f"walltime cannot be raised above {format_duration(old)} once a job is submitted")
        self._enforce(event, event.job.queue)

    @hookimpl
    def movejob(self, event: MoveEvent) -> None:
        if event.requestor not in (self.may_extend or ()):
            self._check(event, event.destination)

    def _enforce(self, event: JobEvent, queue: str) -> None:
        default = self._rule_for(queue).default
        resources = event.job.resources
        if _asked(event.job) is None and default is not None:
            event.set_resource("walltime", default)
        longest = self._check(event, queue)
        if longest is not None and "min_walltime" in resources and "max_walltime" not in resources:
            event.set_resource("max_walltime", longest)

    def _check(self, event: JobEvent, queue: str) -> int | None:
        """Returns the limit that applies."""
        rule = self._rule_for(queue)
        asked = _asked(event.job)
        longest = rule.longest
        kind = "a job"
        if event.job.interactive is not None and rule.longest_interactive is not None:
            longest = rule.longest_interactive
            kind = "an interactive job"
        if asked is None:
            # A job without a walltime could run for longer than any limit.
            if rule.required or longest is not None:
                event.reject("a walltime is required; add -l walltime=HH:MM:SS")
        elif longest is not None and asked > longest:
            event.reject(
                f"walltime {format_duration(asked)} is above the limit of {format_duration(longest)} "
                f"for {kind} in queue {queue}"
            )
        return longest

    def _rule_for(self, queue: str) -> WalltimeRule:
        own = self.queues.get(queue, self)
        chosen = {name: getattr(own, name) for name in WalltimeRule.__struct_fields__}
        return WalltimeRule(
            **{name: getattr(self, name) if value is None else value for name, value in chosen.items()}
        )


def _asked(job: Job) -> int | None:
    """A job that shrinks to fit counts with the most that it names."""
    named = [job.resources.get(name) for name in ("walltime", "min_walltime", "max_walltime")]
    return max((value for value in named if isinstance(value, int)), default=None)
