"""TM, by which the processes of a job start and watch tasks on its nodes: the numbers, and a client."""

from __future__ import annotations

import os
import time

from pbspy.ifl import dis, protocol
from pbspy.ifl.channel import PacketChannel, open_tcp
from pbspy.ifl.loopback import peer_uid, root_uid

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

PREAMBLE = dis.integer(2) + dis.integer(2)
INIT, TASKS, SPAWN, SIGNAL, OBIT, RESOURCES, PUBLISH, SUBSCRIBE = range(100, 108)
FINALIZE = 112
ATTACH = 113
OKAY = 0
ERROR = 999

SYSTEM = 17000
NOT_CONNECTED = 17002
UNKNOWN_COMMAND = 17003
BAD_ENVIRONMENT = 17005
NOT_FOUND = 17006
WRONG_USER = 17009
WRONG_OWNER = 17010
NO_PROCESS = 17011
HOOK = 17012

_WORDS = {
    SYSTEM: "the node could not do it",
    NOT_CONNECTED: "cannot reach pbs_mom",
    UNKNOWN_COMMAND: "unknown request",
    BAD_ENVIRONMENT: "not executing under PBS",
    NOT_FOUND: "no such job, node or task",
    WRONG_USER: "the job belongs to another user",
    WRONG_OWNER: "the process belongs to another user",
    NO_PROCESS: "no such process",
    HOOK: "rejected by a hook",
}
_RESTART_SECONDS = 120
_ACCEPT_SECONDS = 10


class TmError(Exception):
    def __init__(self, code: int, detail: str = "") -> None:
        words = _WORDS.get(code, f"TM error {code}")
        super().__init__(f"{words}: {detail}" if detail else words)
        self.code = code


def _may_be_mom(uid: int) -> bool:
    """A MOM that is not root runs only its own user's jobs."""
    return uid in (root_uid(), os.geteuid())


def announced_port(aux_folder: str) -> int | None:
    """The port that the MOM with this folder of node files has now."""
    try:
        with open(os.open(f"{aux_folder}/.tm_port", os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return int(file.read(6)) if _may_be_mom(os.fstat(file.fileno()).st_uid) else None
    except (OSError, ValueError):
        return None


class TmSession:
    """Requests are sent at once and return an event number; `results` yields the replies as they come.

    If the MOM restarts meanwhile, whatever is safe to ask twice is asked again. Another user who has taken
    its port is told nothing.
    """

    def __init__(self, port: int, job_id: str, cookie: str = "", task: int = 0, aux_folder: str = "") -> None:
        self._port = port
        self._task = task
        self._aux_folder = aux_folder
        self._opening = PREAMBLE + dis.string(job_id) + dis.string(cookie)
        self._channel: PacketChannel | None = None
        self._events = 0
        self._open: dict[int, tuple[int, bytes]] = {}
        self._lost: list[int] = []
        self._patience = _RESTART_SECONDS if cookie else 0

    @staticmethod
    def inside_job() -> TmSession:
        try:
            port = int(os.environ["PBS_MOMPORT"])
            task = int(os.environ["PBS_TASKNUM"], 16)
            aux_folder = os.path.dirname(os.environ.get("PBS_NODEFILE", ""))
            return TmSession(port, os.environ["PBS_JOBID"], os.environ["PBS_JOBCOOKIE"], task, aux_folder)
        except (KeyError, ValueError):
            raise TmError(BAD_ENVIRONMENT) from None

    def nodes(self) -> list[int]:
        reply = self.wait(self._request(INIT, b""))
        return [reply.integer() for _ in range(reply.count())]

    def spawn(self, node: int, arguments: Sequence[str], environment: Mapping[str, str]) -> int:
        """The reply holds the new task's number."""
        strings = [*arguments, *(f"{name}={value}" for name, value in environment.items()), ""]
        body = dis.integer(node) + dis.integer(len(arguments))
        return self._request(SPAWN, body + b"".join([dis.blob(os.fsencode(text)) for text in strings]))

    def obit(self, node: int, task: int) -> int:
        """The reply comes when the task has ended, and holds its status."""
        return self._request(OBIT, dis.integer(node) + dis.integer(task))

    def signal(self, node: int, task: int, number: int) -> int:
        return self._request(SIGNAL, dis.integer(node) + dis.integer(task) + dis.integer(number))

    def attach(self, pid: int) -> int:
        return self.wait(self._request(ATTACH, dis.integer(os.getuid()) + dis.integer(pid))).unsigned()

    def wait(self, event: int) -> dis.Reader:
        """The reply to one request. Any others that come first are dropped."""
        reply = next(reply for answered, reply in self.results() if answered == event)
        if isinstance(reply, TmError):
            raise reply
        return reply

    def results(self) -> Iterator[tuple[int, dis.Reader | TmError]]:
        """Ends when no request is open, counting those made in the meantime."""
        while self._open or self._lost:
            if self._lost:
                yield self._lost.pop(), TmError(NOT_CONNECTED)
                continue
            try:
                reply = dis.Reader(self._connected().receive()[1])
            except OSError:
                self._disconnect()
                continue
            _, _, status, event = (reply.integer() for _ in range(4))
            if self._open.pop(event, None):
                yield event, reply if status == OKAY else TmError(reply.integer())

    def _request(self, command: int, body: bytes) -> int:
        channel = self._connected()
        self._events += 1
        header = dis.integer(command) + dis.integer(self._events) + dis.integer(self._task)
        packet = protocol.packet(self._opening + header + body)
        self._open[self._events] = command, packet
        try:
            channel.send(packet)
        except OSError:
            self._disconnect()
        return self._events

    def _disconnect(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None
        for event in [event for event, (command, _) in self._open.items() if command not in (INIT, OBIT)]:
            del self._open[event]
            self._lost.append(event)

    def _connected(self) -> PacketChannel:
        deadline = time.monotonic() + self._patience
        while self._channel is None:
            try:
                self._channel = self._call()
            except (OSError, TmError) as error:
                if time.monotonic() >= deadline:
                    raise error if isinstance(error, TmError) else TmError(NOT_CONNECTED) from None
                time.sleep(0.2)
        return self._channel

    def _call(self) -> PacketChannel:
        if self._aux_folder:
            self._port = announced_port(self._aux_folder) or self._port
        channel = open_tcp("127.0.0.1", self._port, None)
        try:
            if (uid := peer_uid(channel.socket, _ACCEPT_SECONDS)) is None:
                raise TimeoutError
            if not _may_be_mom(uid):
                raise TmError(NOT_CONNECTED, f"a process of uid {uid} has taken its port, {self._port}")
            for _, packet in self._open.values():
                channel.send(packet)
        except BaseException:
            channel.close()
            raise
        return channel
