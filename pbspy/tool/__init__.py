"""The `pbspy` command, and its subcommands that set up and look after a cluster."""
