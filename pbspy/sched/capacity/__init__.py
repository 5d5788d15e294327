"""Sets of nodes, what is free on them, and what is claimed when. Nothing here knows of jobs."""
