"""The parts of `core.depend`."""
