"""Work on many jobs that follows from one change, such as on a job's dependants or an array's subjobs.

A rule only adds a fanout. Its transaction does as much of it as it has room for, and later ones do the rest.
"""
