"""Waiting on conditions."""

import time
from pathlib import Path


def until(condition, what="", patience=60):
    """Poll until `condition()` is true, and return its value."""
    deadline, pause = time.monotonic() + patience, 0.01
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
