"""How a subcommand gives up."""


class SubcommandFailure(Exception):
    """Ends a command with this message and exit status 1."""
