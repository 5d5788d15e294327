"""Telling a job that ends by itself from one that the host's shutdown ends."""

import os
import subprocess
from contextlib import suppress

from pbspy.mom.supervisor.account import PLAIN_PATH

_PATIENCE = 20


def is_under_way() -> bool:
    """Any other init signals all processes at once, so a supervisor never sees its job's end."""
    if not os.path.isdir("/run/systemd/system"):
        return False
    with suppress(OSError, subprocess.TimeoutExpired):
        answer = subprocess.run(
            ["systemctl", "is-system-running"],
            cwd="/",
            env={"PATH": PLAIN_PATH},
            capture_output=True,
            timeout=_PATIENCE,
            check=False,
        )
        return answer.stdout.strip() == b"stopping"
    return False
