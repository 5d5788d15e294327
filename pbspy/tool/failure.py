"""How a subcommand gives up."""


class Failure(Exception):
    """Ends a command with this message and exit status 1."""
