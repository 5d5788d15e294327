"""A client's connection, and each user's share of what all connections draw on."""
