"""Setting up a cluster of many hosts: `pbspy init`, `invite`, `join` and `revoke`."""
