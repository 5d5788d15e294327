"""A cluster in one folder on one host: `pbspy up` and `pbspy down`."""
