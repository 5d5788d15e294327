"""The `pbs_hook` fixture, which pytest finds through an entry point."""

from collections.abc import Callable
from typing import Any

import pytest


@pytest.fixture
def pbs_hook() -> Callable[..., Any]:
    """Runs a hook of either kind in the test's own process, and makes `import pbs` work."""
    # Every pytest run in the environment imports this module, so the rest waits until it is wanted.
    from pbspy.hooks.compat.module import PbsModule
    from pbspy.tool.admin.hook import try_hook

    PbsModule.installed()
    return try_hook
