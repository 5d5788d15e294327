"""What the server knows of how well it and its peers work."""
