"""pbs_hostn: what the resolver says about a host."""

import socket
import sys

from pbspy.cli.lib.command import Command, run
from pbspy.cli.lib.options import UsageError, parse_options

MANUAL = """\
usage: pbs_hostn [-v] hostname
       pbs_hostn --help | --version

Print the primary name of a host. The exit status is 0 even if it has none.

  -v  also print its aliases, its addresses, and the name that each address leads back to
"""


def _name_of(address: str) -> str:
    try:
        return socket.gethostbyaddr(address)[0]
    except OSError:
        return "-null-"


def _in_full(name: str, aliases: list[str], addresses: list[str]) -> list[str]:
    lines = [f"primary name: {name} (from gethostbyname())"]
    lines += [f"aliases:           {alias}" for alias in aliases or [" -none-"]]
    lines.append("     address length:  4 bytes")
    for address in addresses:
        number = int.from_bytes(socket.inet_aton(address), sys.byteorder)
        lines.append(f"     address:      {address:>15}   ({number} dec)  name:  {_name_of(address)}")
    return lines


def pbs_hostn(command: Command) -> int:
    options, operands = parse_options(command.argv, "v", status=1)
    if len(operands) != 1:
        raise UsageError(status=1)
    try:
        name, aliases, addresses = socket.gethostbyname_ex(operands[0])
    except (OSError, UnicodeError) as error:
        sys.stderr.write(f"no name entry found for {operands[0]}\n")
        command.hint(str(error))
        return 0  # As in PBS, whose scripts test the output.
    print("\n".join(_in_full(name, aliases, addresses)) if options else name)
    return 0


def main() -> None:
    run("pbs_hostn", MANUAL, pbs_hostn)
