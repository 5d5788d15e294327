"""The parts of `core.jobs.depend`."""
