"""Adding to output that a job writes in place.

The job chose that file, and its file system may hang. A child does each write, so that the supervisor
goes on enforcing the limits.
"""

import os
import signal
import time
from collections import deque
from contextlib import suppress

from pbspy import linux
from pbspy.mom.supervisor import processes
from pbspy.mom.supervisor.account import JobOwner

_MAX_WAITING = 100
_PATIENCE = 20  # for a write that is all that is left of a run


class InPlaceWriter:
    def __init__(self, tree: processes.ProcessTree) -> None:
        self._tree = tree
        self._waiting: deque[tuple[JobOwner, int, bytes]] = deque()
        self._began = 0.0

    @property
    def busy(self) -> bool:
        return self._tree.writer_pid is not None

    @property
    def is_stuck(self) -> bool:
        return self.busy and time.monotonic() - self._began > _PATIENCE

    def write(self, owner: JobOwner, descriptor: int, data: bytes) -> None:
        if len(self._waiting) < _MAX_WAITING:
            self._waiting.append((owner, descriptor, data))
        self.go_on()

    def go_on(self) -> None:
        """Call this whenever a child may have ended."""
        if self._tree.writer_pid is not None:
            with suppress(ChildProcessError):  # it was reaped with the job's processes
                if not os.waitpid(self._tree.writer_pid, os.WNOHANG)[0]:
                    return
            self._tree.writer_pid = None
        if self._waiting:
            self._began = time.monotonic()
            with suppress(OSError):
                self._tree.writer_pid = _write_in_child(*self._waiting.popleft())

    def wait(self, seconds: float) -> None:
        def is_done() -> bool:
            self.go_on()
            return not self.busy

        linux.poll_until(is_done, seconds)

    def give_up_if_stuck(self) -> None:
        self.go_on()
        if self._tree.writer_pid is not None and self.is_stuck:
            self._waiting.clear()
            os.kill(self._tree.writer_pid, signal.SIGKILL)

    def close(self) -> None:
        """Before the descriptors are closed."""
        self._waiting.clear()


def _write_in_child(owner: JobOwner, descriptor: int, data: bytes) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            processes.close_descriptors(except_for=[descriptor])
            # Quotas, set-id bits and the files of /proc go by who writes, not by who opened.
            with owner.acting():
                os.write(descriptor, data)
        finally:
            os._exit(0)
    return pid
