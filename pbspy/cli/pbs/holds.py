"""What qhold and qrls share."""

from pbspy.cli.lib.command import Command
from pbspy.cli.lib.options import illegal, parse_options
from pbspy.cli.submit.job_options import hold_types


def parse_hold_options(command: Command) -> tuple[str, list[str]]:
    """The types of hold, and the jobs."""
    options, operands = parse_options(command.argv, "h:")
    try:
        return hold_types(dict(options).get("h", "u")), operands
    except ValueError as error:
        raise illegal("h", f"-h: {error}") from None
