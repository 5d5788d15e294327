"""pbs_iff: vouch for the caller's connection from a reserved port."""

import os
import socket
import sys

from pbspy.cli.lib.command import Command, Failure, run
from pbspy.cli.lib.lists import is_number
from pbspy.cli.lib.options import UsageError, parse_options
from pbspy.ifl import PbsError, errors, protocol
from pbspy.ifl.authenticate import vouch
from pbspy.ifl.channel import open_tcp
from pbspy.ifl.connection import user_name

MANUAL = """\
usage: pbs_iff host port descriptor [client_port]
       pbs_iff -t host port
       pbs_iff --help | --version

Tell the server, from a port below 1024, who owns the connection on a descriptor. Client
libraries run this; it needs the right to bind such a port.

  -t  test: open a connection and vouch for it
"""


def _vouch_for(connection: socket.socket) -> None:
    # Both addresses come from the socket itself, so a caller cannot claim another's connection.
    try:
        vouch(connection.getpeername(), connection.getsockname(), user_name())
    except PermissionError:
        cause = "only root may use a reserved port; set PBS_AUTH_METHOD=munge in pbs.conf"
        raise PbsError(errors.UNAUTHORIZED, cause) from None


def _test(host: str, port: int) -> None:
    channel = open_tcp(host, port, 30)
    channel.send(protocol.encode_request(protocol.CONNECT, user_name()))
    channel.receive()
    _vouch_for(socket.socket(fileno=channel.socket.detach()))


def pbs_iff(command: Command) -> int:
    options, operands = parse_options(command.argv, "t", status=1)
    if len(operands) not in ((2,) if options else (3, 4)) or not all(map(is_number, operands[1:])):
        raise UsageError(status=1)
    if options:
        _test(operands[0], int(operands[1]))
        return 0
    try:
        _vouch_for(socket.socket(fileno=int(operands[2])))
    except PbsError as error:
        # libpbs reads a code, and after a failure a length and a text.
        text = os.fsencode(error.text)
        os.write(1, error.code.to_bytes(4, sys.byteorder) + len(text).to_bytes(4, sys.byteorder) + text)
        raise Failure(error.text) from None
    os.write(1, bytes(4))
    return 0


def main() -> None:
    run("pbs_iff", MANUAL, pbs_iff)
