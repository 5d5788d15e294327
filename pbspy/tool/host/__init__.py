"""What the subcommands know of this host: its home, its daemons and their processes."""
