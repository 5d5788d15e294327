"""What all clients draw on, and how much of it one user may have. docs/admin.md has the table."""

from collections.abc import Callable
from typing import Generic, TypeVar

from pbspy.link.acceptor import descriptor_limit
from pbspy.link.shares import Quota
from pbspy.model.values import amount
from pbspy.server.core.access import owns_server
from pbspy.server.core.state import State
from pbspy.server.port.loop_shares import LoopShares

MAX_CONNECTIONS_PER_USER = 4096
MIN_MEMORY_PER_USER = 256 << 20
MEMORY_SHARES = 4
# These two always get room. A caller counts as arriving until its name is known.
OWNER = "the server's owner"
OWNER_ARRIVING = "the server's owner, arriving"

T = TypeVar("T")


class Commons(Generic[T]):
    def __init__(self, state: State, evict: Callable[[T], None]) -> None:
        self._state = state
        self.connections = Quota(0, 0, evict, favoured=(OWNER, OWNER_ARRIVING))
        self.memory = Quota(0, 0, evict, favoured=(OWNER,))
        self.time = LoopShares()
        self.resize()

    def resize(self) -> None:
        """The other half of the descriptors is for the daemons' port, the store, hooks and mail."""
        self.connections.total = max(2, (descriptor_limit() - len(self._state.moms)) // 2)
        self.connections.each = min(MAX_CONNECTIONS_PER_USER, self.connections.total // 2)
        longest_script = int(amount(self._state.server.jobscript_max_size) or 0)
        self.memory.each = max(MIN_MEMORY_PER_USER, 2 * longest_script)
        self.memory.total = MEMORY_SHARES * self.memory.each

    def holder_of(self, user: str, host: str) -> str:
        if owns_server(self._state, user, host):
            return OWNER
        # A user who has subordinate ids, for containers, can call under thousands of them.
        return "ids without an account" if user.isdigit() else f"user {user}"
