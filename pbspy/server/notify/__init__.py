"""Telling people what became of their jobs, once it is durable."""
