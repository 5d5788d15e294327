"""An unexpected error about one job, reservation or node stays with it: the server sets that one aside."""

import logging
from typing import Literal

from pbspy.model.decisions import SetAside

MAX_CAUSE = 200

RecordKind = Literal["job", "reservation", "node"]

log = logging.getLogger(__name__)


class Culprits:
    def __init__(self) -> None:
        self.unreported: dict[tuple[str, str], SetAside] = {}
        self._logged: set[tuple[str, str]] = set()

    def blame(self, kind: RecordKind, key: str, error: Exception) -> None:
        """Only a record's first error is logged."""
        self.unreported[kind, key] = SetAside(kind, key, describe(error))
        if (kind, key) not in self._logged:
            self._logged.add((kind, key))
            log.error("setting %s %s aside after an internal error", kind, key, exc_info=error)

    def take(self) -> tuple[SetAside, ...]:
        taken = tuple(self.unreported.values())
        self.unreported.clear()
        return taken


def describe(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {error}", MAX_CAUSE)


def one_line(text: str, longest: int) -> str:
    """Fit for a message, whatever a policy or a user has put into it."""
    line = " ".join(text[:longest].splitlines()).encode(errors="backslashreplace").decode()
    return line + "..." if len(text) > longest else line
