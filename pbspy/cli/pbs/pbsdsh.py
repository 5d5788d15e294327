"""pbsdsh: run a program on the nodes of the current job."""

from __future__ import annotations

import signal

from pbspy.cli.lib.command import Command, Failure, run
from pbspy.cli.lib.options import UsageError, illegal, parse_options
from pbspy.ifl.tm import TmError, TmSession

MANUAL = """\
usage: pbsdsh [-c copies | -n index] [-s] [-v] [-o] -- program [argument...]
       pbsdsh --version

Inside a job, start a task for each line of the node file and wait for them all.
Tasks start in the job's folder with the job's environment, and write to the job's output.
A task that fails is reported, but does not change the exit status.

  -c copies  start this many, going round the node file as often as it takes
  -n index   start one, on this line of the node file, counted from 0
  -s         start each only when the one before has ended
  -v         report every start and end
  -o         do not wait for the tasks to end
"""

_MAX_COPIES = 100_000


class _Interrupted(Exception):
    pass


def _number(letter: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10) or (
        letter == "c" and int(text) > _MAX_COPIES
    ):
        raise illegal(letter, f"give a whole number, and at most {_MAX_COPIES} copies")
    return int(text)


class _Tasks:
    def __init__(
        self, command: Command, session: TmSession, program: list[str], flags: dict[str, str]
    ) -> None:
        self._command = command
        self._session = session
        self._program = program
        self._verbose = "v" in flags
        self._wait = "o" not in flags
        self._starting: dict[int, tuple[int, int]] = {}  # by event: index and node
        self._running: dict[int, tuple[int, int, int]] = {}  # by event: index, node and task
        self.failed = False

    def start(self, index: int, node: int) -> None:
        self._starting[self._session.spawn(node, self._program, {})] = index, node

    def wait(self) -> None:
        for event, reply in self._session.results():
            if event in self._starting:
                index, node = self._starting.pop(event)
                if isinstance(reply, TmError):
                    self._fail(f"cannot start task {index} on node {node}: {reply}")
                    continue
                task = reply.unsigned()
                if self._verbose:
                    print(f"pbsdsh: spawned task 0x{index:08X} on logical node {node}", flush=True)
                if self._wait:
                    self._running[self._session.obit(node, task)] = index, node, task
            elif event in self._running:
                index, node, _ = self._running.pop(event)
                if isinstance(reply, TmError):
                    self._fail(f"lost task {index} on node {node}: {reply}")
                elif (status := reply.integer()) or self._verbose:
                    print(f"pbsdsh: task 0x{index:08X} exit status {status}", flush=True)

    def signal(self, number: int) -> None:
        for _, node, task in self._running.values():
            self._session.signal(node, task, number)

    def _fail(self, text: str) -> None:
        self._command.error(text)
        self.failed = True


def _interrupt(number: int, _: object) -> None:
    raise _Interrupted(number)


def _distribute(tasks: _Tasks, nodes: list[int], in_turn: bool) -> int:
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        signal.signal(number, _interrupt)
    try:
        for index, node in enumerate(nodes):
            tasks.start(index, node)
            if in_turn:
                tasks.wait()
        tasks.wait()
    except _Interrupted as interruption:
        for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
            signal.signal(number, signal.SIG_DFL)
        tasks.signal(interruption.args[0])
        tasks.wait()
        return 128 + int(interruption.args[0])
    return int(tasks.failed)


def body(command: Command) -> int:
    options, program = parse_options(command.argv, "c:n:svo", in_order=True)
    flags = dict(options)
    program = program[1:] if program[:1] == ["--"] else program
    if not program or ("c" in flags and "n" in flags):
        raise UsageError(status=1)
    counts = {letter: _number(letter, flags[letter]) for letter in "cn" if letter in flags}
    try:
        session = TmSession.inside_job()
        nodes = session.nodes()
        indices = [counts["n"]] if "n" in counts else range(counts.get("c", len(nodes)))
        chosen = [nodes[index % len(nodes)] for index in indices]
        return _distribute(_Tasks(command, session, program, flags), chosen, "s" in flags)
    except TmError as error:
        raise Failure(str(error)) from None


def main() -> None:
    run("pbsdsh", MANUAL, body)
