"""The subcommands that look after a cluster of either kind."""
