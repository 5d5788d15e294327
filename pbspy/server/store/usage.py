"""Whether a home has had a store. If it has, an empty one is a loss and not a new cluster."""

import os
from pathlib import Path

from pbspy.server.store.interface import StoreLost

_MARK = "store_in_use"


def mark_used(server_priv: Path) -> None:
    """Only once the store has the server's record."""
    if not (server_priv / _MARK).exists():
        (server_priv / _MARK).touch(0o640)
        folder = os.open(server_priv, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def was_used(server_priv: Path) -> bool:
    if (server_priv / _MARK).exists():
        return True
    # The first release left no mark, but its server set some of the disk aside and logged each start.
    logs = filter(Path.is_file, server_priv.parent.glob("server_logs/[0-9]*"))
    return (server_priv / "reserve").exists() or any(map(_tells_of_a_start, logs))


def refuse_if_used(server_priv: Path, finding: str) -> None:
    """Call it when the store has turned out to be missing or empty."""
    if was_used(server_priv):
        raise StoreLost(
            f"{finding}, but this home has had a store. Put it back, or make a new home from a backup with "
            f"`pbspy restore`. To begin a new cluster instead, move {server_priv.parent} away"
        )


def _tells_of_a_start(log: Path) -> bool:
    with log.open("rb") as lines:
        return any(b";started with " in line and b" job(s) and " in line for line in lines)
