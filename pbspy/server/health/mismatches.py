"""The daemons that were lately turned away for their release, for `pbspy status`."""

import time

from pbspy.link.channel import REFUSED_SECONDS, Channel

MOST_LISTED = 20
_REMEMBERED_SECONDS = 3 * REFUSED_SECONDS  # one that still runs has called again by then


class Mismatches:
    def __init__(self) -> None:
        self._last_seen: dict[str, float] = {}

    def note(self, link: Channel) -> None:
        """Of a link that has ended. Anyone may call the server, so strangers are left out."""
        if link.mismatch is None or (link.peer and not link.peer.role):
            return
        problem = f"the server turns away {link.peer_name}: {link.mismatch}"
        if problem in self._last_seen or len(self.problems()) < MOST_LISTED:
            self._last_seen[problem] = time.monotonic()

    def problems(self) -> list[str]:
        since = time.monotonic() - _REMEMBERED_SECONDS
        self._last_seen = {problem: seen for problem, seen in self._last_seen.items() if seen > since}
        return list(self._last_seen)
