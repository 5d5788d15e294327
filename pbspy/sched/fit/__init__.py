"""Whether a request fits on some nodes, where, and why not."""
