"""Sockets and files of another account, made within the test's own process."""

import os
import pwd
from contextlib import contextmanager

from tests.support.machine import unavailable


@contextmanager
def acting_as(user):
    """What is opened meanwhile is opened by that account. Every thread is affected."""
    if os.getuid():
        unavailable("acting as another user needs root")
    account, gid = pwd.getpwnam(user), os.getegid()
    os.setegid(account.pw_gid)
    os.seteuid(account.pw_uid)
    try:
        yield account.pw_uid
    finally:
        os.seteuid(0)
        os.setegid(gid)
