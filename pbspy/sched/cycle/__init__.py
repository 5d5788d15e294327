"""One pass over the waiting jobs."""
