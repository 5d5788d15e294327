"""What a test needs of the machine."""

import os

import pytest


def unavailable(reason):
    """Skip the test and say why; under CI, fail it."""
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI allows no skip")
    pytest.skip(reason)
