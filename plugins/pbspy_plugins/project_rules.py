"""Let only a project's members charge jobs to it, and fill in the project of a user who has one."""

import grp
import os
import pwd
from contextlib import suppress

from pbspy.hooks.api import JobEvent, ModifyEvent, MoveEvent, Settings, SubmitEvent, hookimpl
from pbspy.model.job import DEFAULT_PROJECT


class Project(Settings, frozen=True):
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    queues: tuple[str, ...] | None = None  # if given, its jobs may go only to these


class Plugin(Settings, frozen=True):
    projects: dict[str, Project]
    required: bool = True

    @hookimpl
    def job_submit(self, event: SubmitEvent) -> None:
        self._enforce(event, event.queue)

    @hookimpl
    def job_modify(self, event: ModifyEvent) -> None:
        if event.job.project != event.before.project:
            self._enforce(event, event.job.queue)

    @hookimpl
    def movejob(self, event: MoveEvent) -> None:
        self._check_queue(event, event.destination)

    def _enforce(self, event: JobEvent, queue: str) -> None:
        owner = event.job.owner or event.requestor
        groups = _groups_of(owner)
        own = [name for name, p in self.projects.items() if owner in p.users or groups.intersection(p.groups)]
        choice = f"yours are {', '.join(own)}" if own else "you are a member of none"
        if event.job.project == DEFAULT_PROJECT:
            if len(own) == 1:
                event.set("project", own[0])
            elif self.required:
                event.reject(f"name a project with -P; {choice}")
        elif event.job.project not in own:
            event.reject(f"{owner} is not a member of project {event.job.project}; {choice}")
        self._check_queue(event, queue)

    def _check_queue(self, event: JobEvent, queue: str) -> None:
        queues = self.projects.get(event.job.project, Project()).queues
        if queues is not None and queue not in queues:
            event.reject(
                f"project {event.job.project} may not use queue {queue}; it may use {', '.join(queues)}"
            )


def _groups_of(user: str) -> set[str]:
    try:
        numbers = os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
    except KeyError:
        return set()
    names = set()
    for number in numbers:
        with suppress(KeyError):
            names.add(grp.getgrgid(number).gr_name)
    return names
