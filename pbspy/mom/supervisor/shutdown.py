"""Telling a job that ends by itself from one that the host's shutdown ends."""

import os
import subprocess
import time

from pbspy.mom.supervisor.account import PLAIN_PATH

SYSTEMD_FOLDER = "/run/systemd/system"
_PATIENCE = 60
_SILENCE = 5.0
_PAUSE = 0.25
_NOT_STOPPING = (b"initializing", b"starting", b"running", b"degraded", b"maintenance", b"offline")


def is_under_way() -> bool:
    """Any other init signals a supervisor together with its job, and so does systemd an ordinary user's."""
    if os.geteuid() != 0 or not os.path.isdir(SYSTEMD_FOLDER):
        return False
    # Late in a shutdown, systemd no longer answers. Nor does it for a moment while it is upgraded.
    deadline = time.monotonic() + _SILENCE
    try:
        while (state := _state()) not in _NOT_STOPPING:
            if state == b"stopping" or time.monotonic() >= deadline:
                return True
            time.sleep(_PAUSE)
    except subprocess.TimeoutExpired:
        return True
    except OSError:
        pass
    return False


def _state() -> bytes:
    answer = subprocess.run(
        ["systemctl", "is-system-running"],
        cwd="/",
        env={"PATH": PLAIN_PATH},
        capture_output=True,
        timeout=_PATIENCE,
        check=False,
    )
    return answer.stdout.strip()
