"""Each documented limit, at a tenth of it and at the limit: `python -m benchmarks.limits [WORD...]`."""
