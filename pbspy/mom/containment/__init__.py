"""Holding jobs to what they were given on this node: see docs/nodes.md."""
