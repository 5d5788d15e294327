"""What every PBS command shares: connections, error lines, hints, --help and a clean exit."""

from __future__ import annotations

import os
import sys

from pbspy.cli.lib.ids import complete_id
from pbspy.cli.lib.options import HelpWanted, UsageError
from pbspy.ifl.channel import Outage
from pbspy.ifl.client import Client, connect
from pbspy.ifl.conf import load_conf
from pbspy.ifl.connection import default_server
from pbspy.ifl.errors import PbsError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import NoReturn

PBS_VERSION = "23.06.06"
_INTERRUPTED = 130
_BROKEN_PIPE = 141


class Failure(Exception):
    """Ends a command with the line `name: message` and this exit status."""

    def __init__(self, message: str, status: int = 1, *, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.hint = hint


def exit_status(error: PbsError) -> int:
    return error.code % 256 or 1


class Command:
    """One run of a command."""

    def __init__(self, name: str, argv: Sequence[str]) -> None:
        self.name = name
        self.argv = argv
        # Programs parse stderr, so only a person gets more than PBS's own lines.
        self.wants_hints = os.environ.get("PBS_HINTS", "1" if os.isatty(2) else "0") == "1"
        self._conf: dict[str, str] | None = None
        self._clients: dict[str, Client] = {}

    @property
    def conf(self) -> dict[str, str]:
        if self._conf is None:
            self._conf = load_conf()
        return self._conf

    @property
    def default_server(self) -> str:
        return default_server(self.conf)

    def connect(self, server: str = "") -> Client:
        """The connection to a server, which is opened once."""
        server = server or self.default_server
        if server not in self._clients:
            self._clients[server] = connect(server, conf=self.conf)
        return self._clients[server]

    def job_id(self, text: str) -> tuple[str, str] | None:
        """A full job id and its server. A malformed one is reported, and gives None."""
        # As in PBS, a reservation's id is well formed here, and the server knows no such job.
        found = complete_id(text, self.default_server, "RSM")
        if found is None:
            self.error(f"illegally formed job identifier: {text}")
        return found

    def error(self, text: str) -> None:
        sys.stdout.flush()
        sys.stderr.write(f"{self.name}: {text}\n")

    def hint(self, text: str) -> None:
        """Lacks the name of the command, by which programs on a terminal pick out the lines of PBS."""
        if self.wants_hints:
            sys.stdout.flush()
            for line in text.splitlines():
                sys.stderr.write(f"hint: {line}\n")

    def server_hints(self) -> None:
        """Print what the servers have to add about the requests so far."""
        if not self.wants_hints:
            return
        for client in self._clients.values():
            try:
                self.hint("\n".join(client.hints()))
            except PbsError:
                pass  # Advice is not worth failing a command that has done its work.

    def report(self, error: PbsError, subject: str = "", *, always_blank: bool = False) -> int:
        """Print a refusal or an outage as PBS does, with any hints, and return PBS's exit status for it."""
        if isinstance(error, Outage):
            sys.stdout.flush()
            sys.stderr.write(f"{error.reason}\n")
            self.error(error.text)
            self.hint(error.hint)
        else:
            text = error.text or f"Server returned error {error.code}"
            self.error(f"{text} {subject}" if subject or always_blank else text)
            self.hint(error.hint)
            self.server_hints()
        return exit_status(error)

    def close(self) -> None:
        for client in self._clients.values():
            client.close()


def _attempt(command: Command, manual: str, body: Callable[[Command], int], outage_status: int | None) -> int:
    usage = manual.partition("\n\n")[0].rstrip("\n") + "\n"
    try:
        if list(command.argv) in (["--help"], ["--version"]):
            raise HelpWanted(command.argv[0][2:])
        return body(command)
    except HelpWanted as inquiry:
        sys.stdout.write(manual if inquiry.args[0] == "help" else f"pbs_version = {PBS_VERSION}\n")
        return 0
    except UsageError as error:
        if error.message:
            command.error(error.message)
        command.hint(error.hint)
        sys.stderr.write(usage)
        return error.status
    except Failure as error:
        command.error(error.message)
        command.hint(error.hint)
        return error.status
    except PbsError as error:
        status = command.report(error)
        return outage_status if outage_status is not None and isinstance(error, Outage) else status


def execute(
    command: Command, manual: str, body: Callable[[Command], int], outage_status: int | None = None
) -> int:
    """Run `body`, turn whatever it raises into a message, and return the exit status.

    `manual` is the text of --help; its first paragraph is the usage text.
    """
    try:
        status = _attempt(command, manual, body, outage_status)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        return _BROKEN_PIPE
    except Exception as error:
        cause = str(error) if isinstance(error, OSError) else f"internal error: {error!r}"
        sys.stderr.write(f"{command.name}: {cause}\n")
        return 1
    finally:
        command.close()


def run(name: str, manual: str, body: Callable[[Command], int], outage_status: int | None = None) -> NoReturn:
    """Be the process of a command: `execute` it on sys.argv, and exit."""
    for stream_name in ("stdout", "stderr"):
        stream = getattr(sys, stream_name)
        if stream is None:
            setattr(sys, stream_name, open(os.devnull, "w"))  # noqa: SIM115
        else:
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")
    # Tearing the interpreter down would take longer than most commands' work.
    os._exit(execute(Command(name, sys.argv[1:]), manual, body, outage_status))
