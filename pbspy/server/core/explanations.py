"""The scheduler's comments and estimates. They are never stored: a new scheduler sends them again."""

from dataclasses import dataclass, field

from pbspy.model.values import Resources


@dataclass(slots=True)
class Group:
    """Jobs that wait for the same reason, so that one message changes all their comments."""

    number: int
    comment: str = ""
    ineligible: bool = False
    members: set[str] = field(default_factory=set)


class Explanations:
    def __init__(self) -> None:
        self.groups: dict[int, Group] = {}
        self.group_of: dict[str, Group] = {}
        self.estimates: dict[str, Resources] = {}

    def join(self, job_id: str, group: Group) -> None:
        self.leave_group(job_id)
        self.groups[group.number] = self.group_of[job_id] = group
        group.members.add(job_id)

    def leave_group(self, job_id: str) -> None:
        if group := self.group_of.pop(job_id, None):
            group.members.remove(job_id)
            if not group.members:
                del self.groups[group.number]

    def forget(self, job_id: str) -> None:
        self.leave_group(job_id)
        self.estimates.pop(job_id, None)
