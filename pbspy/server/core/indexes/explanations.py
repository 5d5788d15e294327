"""The scheduler's comments and estimates. They are never stored: a new scheduler sends them again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pbspy.model.job import Job
from pbspy.model.values import Resources
from pbspy.model.wait_reason import WaitReason


@dataclass(slots=True)
class CommentGroup:
    """Jobs that wait for the same reason, so that one message changes all their comments."""

    number: int
    comment: str = ""
    reason: WaitReason | None = None
    ineligible: bool = False
    members: set[str] = field(default_factory=set)


class Explanations:
    def __init__(self) -> None:
        self.groups: dict[int, CommentGroup] = {}
        self.group_of: dict[str, CommentGroup] = {}
        self.estimates: dict[str, Resources] = {}
        self.former_top_jobs: dict[str, Resources] = {}  # each with its last estimate, if that is kept
        self.refusals: dict[str, str] = {}  # why the server would not start a job that the scheduler chose

    def join(self, job_id: str, group: CommentGroup) -> None:
        self.leave_group(job_id)
        self.groups[group.number] = self.group_of[job_id] = group
        group.members.add(job_id)

    def leave_group(self, job_id: str) -> None:
        if group := self.group_of.pop(job_id, None):
            group.members.remove(job_id)
            if not group.members:
                del self.groups[group.number]

    def regroup(self, job_ids: list[str], groups: list[CommentGroup | None]) -> None:
        """Each job into its group, or into none."""
        for job_id, group in zip(job_ids, groups, strict=True):
            if group is None:
                self.leave_group(job_id)
            else:
                self.join(job_id, group)

    def follow(self, before: Mapping[tuple[str, str], Any], jobs: Mapping[str, Job]) -> None:
        """Forget what was said of jobs that have changed. Call it once the change can no longer be undone."""
        for (kind, job_id), old in before.items():
            if kind != "job" or not old:
                continue
            is_planned = job_id in self.estimates or job_id in self.former_top_jobs
            if is_planned or job_id in self.group_of or job_id in self.refusals:
                new = jobs.get(job_id)
                if not new or (new.version, new.state) != (old.version, old.state):
                    self.leave_group(job_id)
                    self.refusals.pop(job_id, None)
                    self.former_top_jobs.pop(job_id, None)
                    # How long a run will take is not sent again, and PBS still shows it after a requeue.
                    if not (new and "soft_walltime" in self.estimates.get(job_id, ())):
                        self.estimates.pop(job_id, None)

    def is_top_job(self, job_id: str) -> bool | None:
        """None if it has not been one since it last changed."""
        if "start_time" in self.estimates.get(job_id, ()):
            return True
        return False if job_id in self.former_top_jobs else None
