"""What qenable, qdisable, qstart and qstop share."""

from pbspy.cli.lib.command import Command
from pbspy.cli.lib.ids import split_destination
from pbspy.cli.lib.options import UsageError, parse_options
from pbspy.ifl import PbsError, protocol


def set_on_queues(command: Command, attribute: str, value: bool) -> int:
    _, destinations = parse_options(command.argv, "", status=1)
    if not destinations:
        raise UsageError(status=1)
    status = 0
    for text in destinations:
        destination = split_destination(text)
        if destination is None or not text.strip():
            command.error(f"illegally formed destination: {text}")
            status = 1
            continue
        # An empty name means every queue of the server.
        queue, server = destination
        try:
            setting = {attribute: str(value).upper()}
            command.connect(server).manage(protocol.VERB_SET, protocol.OBJECT_QUEUE, queue, setting)
        except PbsError as error:
            command.report(error, text)
            status = 2
    return status
