"""Which pbspy a daemon runs, and what that can do. It is not part of the public interface.

A daemon sends a message, or an enum value, that an earlier release lacks only to a peer with the capability.
"""

import re
from collections.abc import Collection
from enum import StrEnum
from typing import Annotated

from msgspec import Meta

from pbspy.model.record import Record

RELEASE = "0.2.0"  # as in pyproject.toml
PREVIOUS_RELEASE = "0.1.0"
_FIRST_RELEASE = "0.1.0"  # the only one that says nothing of itself

ReleaseNumber = Annotated[str, Meta(pattern=r"\A[0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4}[-+.a-z0-9]{0,30}\Z")]
CapabilityName = Annotated[str, Meta(max_length=64)]


class Capability(StrEnum):
    """The values travel between daemons. Never change one, or give it another meaning."""

    # Of a MOM:
    SCRIPT_PARTS = "script-parts"  # it understands `ScriptPart`
    TRIAL_STARTS = "trial-starts"  # it answers `Check`
    ENCRYPTED_SESSIONS = "encrypted-sessions"  # it checks the certificate of a waiting `qsub -I`
    X11_FORWARDING = "x11-forwarding"  # it opens a display for `qsub -X`
    REBOOTS = "reboots"  # it answers `Reboot`
    # Of a supervisor:
    NODE_FILE_REPEATS = "node-file-repeats"  # it understands `repeats` in its terms
    EARLY_STARTS = "early-starts"  # it understands `Run.lead`
    # Of a scheduler:
    CHANGES_IN_PORTIONS = "changes-in-portions"  # it understands `Changes.more`
    # Of a server:
    MOM_SETUPS = "mom-setups"  # it understands `Hello.setup`, `Reconfigured` and `Loaded`
    SUPERVISOR_COUNTS = "supervisor-counts"  # it understands `Supervising`
    LATE_EPILOGUES = "late-epilogues"  # it understands `Report.epilogue_due`, and sends `Epilogue`
    REFUSED_RESUMPTIONS = "refused-resumptions"  # it understands `JobEffect.stays_suspended_by`


# Those without which some jobs cannot run on a MOM, each with the words for their comment.
NEEDED_FOR = {
    Capability.ENCRYPTED_SESSIONS.value: "an encrypted interactive session",
    Capability.X11_FORWARDING.value: "X11 forwarding",
}


class Software(Record, frozen=True):
    release: ReleaseNumber = _FIRST_RELEASE
    oldest_peer: ReleaseNumber = _FIRST_RELEASE  # the oldest release that it works with
    # As text, for a later release has more of them.
    capabilities: Annotated[frozenset[CapabilityName], Meta(max_length=256)] = frozenset()

    def can(self, capability: Capability) -> bool:
        return capability.value in self.capabilities


THIS_SOFTWARE = Software(RELEASE, PREVIOUS_RELEASE, frozenset(each.value for each in Capability))


def words_for_lack(capability: str, moms: Collection[str]) -> str:
    where = min(moms) if len(moms) == 1 else f"{min(moms)} and {len(moms) - 1} more"
    return f"pbspy on {where} must be upgraded for {NEEDED_FOR.get(capability, capability)}"


def release_order(release: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall("[0-9]+", release)[:3])


def mismatch(one: Software, other: Software) -> str | None:
    """Why two daemons cannot work together. Each of them comes to the same answer."""
    for newer, older in (one, other), (other, one):
        if release_order(older.release) < release_order(newer.oldest_peer):
            return f"pbspy {newer.release} needs {newer.oldest_peer} or later, not {older.release}"
    return None
