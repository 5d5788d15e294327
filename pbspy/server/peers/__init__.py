"""The server's links to the scheduler and the MOMs."""
