"""What passes between a daemon and its hook processes."""
