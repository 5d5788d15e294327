"""`qsub -W block=true`: wait for the job, and delete it if the wait is interrupted."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import sys

from pbspy.ifl import Outage, PbsError, protocol
from pbspy.ifl.channel import PacketChannel
from pbspy.ifl.dis import DisError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pbspy.cli.lib.command import Command
    from pbspy.ifl import Client

_NOTICE_TIMEOUT = 10
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 5
_MAX_NOTICE = 1 << 16
_SIGNALS = (_signal.SIGHUP, _signal.SIGINT, _signal.SIGQUIT, _signal.SIGTERM)


class _Interrupted(BaseException):
    """Its argument is the signal."""


def _interrupt(number: int, _frame: object) -> None:
    raise _Interrupted(number)


def _hear(listener: _socket.socket, job_id: str) -> tuple[int, str] | None:
    """The exit status and message, if the next caller has a notice about this job."""
    try:
        channel = PacketChannel(_socket.socket(fileno=listener._accept()[0]))  # type: ignore[attr-defined]
    except OSError:
        return None
    try:
        channel.socket.settimeout(_NOTICE_TIMEOUT)
        about, message, exit_status = protocol.decode_block_notice(channel.receive(_MAX_NOTICE)[1])
    except (OSError, DisError):
        return None
    finally:
        channel.close()
    return (exit_status, message) if about == job_id else None


class Waiter:
    """pbspy answers on the connection that submitted the job; OpenPBS calls back on `port`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._listener: _socket.socket | None = None
        self.port = 0
        if not client.is_pbspy:
            self._listener = _socket.socket()
            self._listener.bind(("", 0))
            self._listener.listen()
            self.port = self._listener.getsockname()[1]

    def _outcome(self, job_id: str) -> tuple[int, str]:
        if self._listener is None:
            return self._client.wait(job_id)
        # Anyone can call the port, so a notice counts only once the server agrees that the job is over.
        notice = None
        pause = _FIRST_PAUSE
        while True:
            self._client.close()
            if notice is not None:
                self._listener.settimeout(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            notice = _hear(self._listener, job_id) or notice
            try:
                if notice is not None and not self._client.knows_job(job_id, finished=False):
                    return self._corrected(job_id, *notice)
            except Outage:
                continue

    def _corrected(self, job_id: str, exit_status: int, message: str) -> tuple[int, str]:
        """By the server's history, if it keeps one."""
        try:
            job = self._client.status(protocol.STATUS_JOB, job_id, ["Exit_status"], "x")[0].as_dict()
        except PbsError:
            return exit_status, message
        recorded = job.get("Exit_status")
        if recorded is None:
            return exit_status, message or "did not run"
        return int(recorded), "" if recorded == "0" else message

    def attend(self, command: Command, job_id: str, announce: Callable[[], None]) -> int:
        """Returns qsub's exit status. Whoever has seen `announce` print the id can count on the deletion."""
        try:
            for number in _SIGNALS:
                if _signal.getsignal(number) != _signal.SIG_IGN:  # nohup must keep its promise
                    _signal.signal(number, _interrupt)
            announce()
            exit_status, message = self._outcome(job_id)
        except _Interrupted as interruption:
            for number in _SIGNALS:
                _signal.signal(number, _signal.SIG_DFL)
            self._client.close()
            try:
                command.error(f"wait for job {job_id} interrupted by signal {interruption}")
                sys.stderr.write(f"Job {job_id} is being deleted\n")
            finally:
                self._client.delete_jobs([job_id])
            return 2
        if message:
            command.error(f"{job_id} {message}")
            return 3
        # Negative statuses are PBS's own failures, and 256 must not pass for success.
        return exit_status % 256 or int(exit_status != 0)
