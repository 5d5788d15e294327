"""`import pbs`: classic hook scripts as plugins. Nothing outside this package knows the classic API."""
