"""`pbspy simulate`: a workload log, replayed through the real scheduler on a fake clock."""
