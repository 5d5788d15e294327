"""Give each job a private folder on each of its nodes, and remove it when the job leaves."""

import os
import pwd
import subprocess
from contextlib import suppress
from pathlib import Path

from pbspy.hooks.api import ExecEvent, LaunchEvent, Settings, hookimpl


class Plugin(Settings, frozen=True):
    folder: str  # "{node}" stands for the node's name
    variable: str = "SCRATCH"

    def __post_init__(self) -> None:
        if not os.path.isabs(self.folder):
            raise ValueError("folder must be a full path")

    @hookimpl
    def execjob_begin(self, event: ExecEvent) -> None:
        path = self._path(event)
        owner = pwd.getpwnam(event.job.user)
        path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        with suppress(FileExistsError):  # a MOM that restarts may run this hook again
            path.mkdir(mode=0o700)
        # The parent may be open to all, so follow no link and adopt nobody else's folder.
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            found = os.fstat(descriptor)
            if found.st_uid != owner.pw_uid and (found.st_uid != os.geteuid() or os.listdir(descriptor)):
                event.reject(f"{path} exists and is not the job's")
            os.fchown(descriptor, owner.pw_uid, owner.pw_gid)
        finally:
            os.close(descriptor)

    @hookimpl
    def execjob_launch(self, event: LaunchEvent) -> None:
        event.set_environment(self.variable, str(self._path(event)))

    @hookimpl
    def execjob_end(self, event: ExecEvent) -> None:
        # rm follows no link, stays out of mounts, and copes with any depth.
        command = ["rm", "-rf", "--one-file-system", "--", str(self._path(event))]
        if complaint := subprocess.run(command, capture_output=True, text=True, errors="replace").stderr:
            event.log(complaint.strip())

    def _path(self, event: ExecEvent) -> Path:
        """The attempt is in the name, because a rerun may begin before the last run is cleaned up."""
        name = f"{event.job.id}.{event.job.attempts}".replace("[", "-").replace("]", "")
        return Path(self.folder.replace("{node}", event.local_node), name)
