"""What a test needs of the machine."""

import ctypes
import os
import pwd
from pathlib import Path

import pytest

_CLONE_NEWNS, _MS_BIND, _MS_REC, _MS_SLAVE = 0x20000, 0x1000, 0x4000, 0x80000


def hide_login_profile():
    """Where this account may have a mount namespace, give the test run one with empty shell profiles.

    Jobs start in a login shell. A profile can be slow, print into a job's output, or leave a lock behind
    when a test kills it, as pyenv's does. Nothing changes outside the run.
    """
    libc = ctypes.CDLL(None)
    if libc.unshare(_CLONE_NEWNS) or libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None):
        return
    for name in ".profile", ".bash_profile", ".bash_login":
        path = Path(pwd.getpwuid(os.geteuid()).pw_dir, name)
        libc.mount(b"/dev/null", bytes(path), None, ctypes.c_ulong(_MS_BIND), None)


def unavailable(reason):
    """Skip the test and say why; under CI, fail it."""
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI allows no skip")
    pytest.skip(reason)
