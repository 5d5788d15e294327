"""qmgr: read and change the settings of the server, queues, nodes, resources, schedulers and hooks."""

import io
import sys
from collections.abc import Iterator

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.options import parse_options
from pbspy.cli.pbs.qmgr.directive import DirectiveError, parse
from pbspy.cli.pbs.qmgr.session import QmgrSession
from pbspy.cli.pbs.qmgr.source import MAX_DIRECTIVE, Source, split_lines
from pbspy.ifl import Outage

DIRECTIVES = """\
  create TYPE NAMES [ATTRIBUTE = VALUE, ...]      delete TYPE NAMES
  set TYPE [NAMES] ATTRIBUTE = VALUE, ...         unset TYPE [NAMES] ATTRIBUTE, ...
  list TYPE [NAMES] [ATTRIBUTE, ...]              print TYPE [NAMES] [ATTRIBUTE, ...]
  import hook NAME CONTENT ENCODING FILE|-        export hook NAME CONTENT ENCODING [FILE]
  active TYPE [NAMES]                             help, history, quit

TYPE is server, queue, node, resource, sched, hook or pbshook. Verbs and types may be shortened.
NAMES are NAME or NAME@SERVER, separated by commas; @default means all. Nodes take ranges: n[01-16].
+= and -= change a number or a list. `print` writes the directives that rebuild an object.
CONTENT is application/x-python or application/x-config, and ENCODING is default or base64.
"""
MANUAL = f"""\
usage: qmgr [-a] [-e] [-n] [-z] [-c directive] [server...]

Run one directive, or those on standard input.

  -a  stop at the first error      -e  print each directive
  -n  check the syntax only        -z  print no errors

{DIRECTIVES}"""
_ABORTED = 2


def main() -> None:
    run("qmgr", MANUAL, qmgr, outage_status=1)


def qmgr(command: Command) -> int:
    found, servers = parse_options(command.argv, "ac:enz", status=1)
    flags = "".join(letter for letter, _ in found)
    typed = "c" not in flags and sys.stdin is not None and sys.stdin.isatty()
    stdin = Source(_typed_lines() if typed else _piped_lines())
    given = [line for letter, value in found if letter == "c" for line in split_lines(value)]

    def complain(message: str, cause: str) -> None:
        if "z" not in flags:
            sys.stdout.flush()
            sys.stderr.write(message + "\n")
            where = "" if typed or given else f"line {stdin.line}"
            command.hint(": ".join(filter(None, (where, cause))))

    try:
        if "n" not in flags:
            for server in servers or [""]:
                command.connect(server)
    except Outage as outage:
        complain(f"{outage.reason}\nqmgr: cannot connect to server {server}", outage.hint)
        return 1
    if not given:
        # Scripts that filter qmgr's output drop this first line.
        print("Max open servers: 49")
    session = QmgrSession(command, servers, complain, check_only="n" in flags)
    status = 0
    history = list[str]()
    try:
        directives = Source(iter(given)) if given else stdin
        for text in directives:
            history.append(text)
            if "e" in flags:
                print(text)
            try:
                outcome = _obey(text, session, stdin, history)
            except DirectiveError as mistake:
                complain(str(mistake), mistake.cause)
                outcome = mistake.status
            if outcome is None:
                break
            if outcome and (given or "a" in flags):
                return outcome if given else _ABORTED
            # As in PBS, a batch exits with the status of its last directive. A check must miss no error.
            status = outcome or (status if "n" in flags else 0)
    except DirectiveError as unreadable:
        complain(str(unreadable), "")
        return unreadable.status
    return status


def _obey(text: str, session: QmgrSession, stdin: Source, history: list[str]) -> int | None:
    """The directive's exit status, or None if it ends the session."""
    directive = parse(text)
    if directive.verb in ("quit", "exit"):
        return None
    if directive.verb == "help":
        sys.stdout.write(DIRECTIVES)
    elif directive.verb == "history":
        sys.stdout.writelines(f"{number}\t{line}\n" for number, line in enumerate(history, 1))
    else:
        return session.perform(directive, stdin)
    return 0


def _piped_lines() -> Iterator[str]:
    if sys.stdin is not None:
        stream = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "surrogateescape")
        try:
            yield from iter(lambda: stream.readline(MAX_DIRECTIVE + 1), "")
        finally:
            stream.detach()


def _typed_lines() -> Iterator[str]:
    import readline  # noqa: F401  # Loading it gives `input` line editing and recall.

    while True:
        try:
            yield input("Qmgr: ") + "\n"
        except EOFError:
            print()
            return
