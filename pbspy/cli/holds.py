"""What qhold and qrls share."""

from pbspy.cli.command import Command
from pbspy.cli.job_options import hold_types
from pbspy.cli.options import illegal, parse_options


def parse_hold_options(command: Command) -> tuple[str, list[str]]:
    """The types of hold, and the jobs."""
    options, operands = parse_options(command.argv, "h:")
    try:
        return hold_types(dict(options).get("h", "u")), operands
    except ValueError as error:
        raise illegal("h", f"-h: {error}") from None
