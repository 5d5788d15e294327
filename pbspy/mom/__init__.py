"""One node: its runs, their files, and the tasks that they start."""
