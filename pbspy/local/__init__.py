"""The `pbspy` command, and clusters that live in one folder on one host."""
