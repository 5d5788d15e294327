"""Telling a job that ends by itself from one that the host's shutdown ends."""

import os
import subprocess

from pbspy.mom.supervisor.account import PLAIN_PATH

SYSTEMD_FOLDER = "/run/systemd/system"
_PATIENCE = 60
_NOT_STOPPING = (b"initializing", b"starting", b"running", b"degraded", b"maintenance", b"offline")


def is_under_way() -> bool:
    """Any other init signals a supervisor together with its job, and so does systemd an ordinary user's."""
    if os.geteuid() != 0 or not os.path.isdir(SYSTEMD_FOLDER):
        return False
    try:
        answer = subprocess.run(
            ["systemctl", "is-system-running"],
            cwd="/",
            env={"PATH": PLAIN_PATH},
            capture_output=True,
            timeout=_PATIENCE,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return True
    except OSError:
        return False
    # Late in a shutdown, systemd no longer answers.
    return answer.stdout.strip() not in _NOT_STOPPING
