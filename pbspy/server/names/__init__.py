"""Users, groups and hosts, as the system's name services know them."""
