"""The rules of a run, which is one attempt at a job, from its start to its end record."""
