"""Taking down what held a run that has lost its supervisor for good."""

import subprocess
from contextlib import suppress

from pbspy import linux
from pbspy.mom.planning import Allotment
from pbspy.mom.supervisor import private_folders
from pbspy.mom.supervisor.account import PLAIN_PATH
from pbspy.mom.supervisor.cgroup import cgroup_at

_PATIENCE = 30


def remove(allotment: Allotment) -> None:
    """It blocks."""
    if group := cgroup_at(allotment.cgroup, allotment.cgroup_v1):

        def is_emptied() -> bool:
            group.kill()
            return not group.pids()

        linux.poll_until(is_emptied, _PATIENCE)
        group.remove()
    if allotment.private_folders:
        with suppress(OSError):
            command = private_folders.removal(allotment.private_folders.values())
            subprocess.run(command, env={"PATH": PLAIN_PATH}, capture_output=True, check=False)
