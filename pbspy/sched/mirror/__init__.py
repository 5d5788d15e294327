"""The scheduler's copy of the server's state, with its own decisions assumed until the server answers."""
