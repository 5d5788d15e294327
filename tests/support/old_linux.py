"""python -m tests.support.old_linux COMMAND... runs it as if on Linux 4.18: every later system call fails."""

import ctypes
import errno
import os
import struct
import sys

from pbspy import linux

# Since Linux 5.1, each new call has the same number on every architecture. The first is pidfd_send_signal.
FIRST_LATER_CALL = 424
LOAD_NUMBER, SKIP_UNLESS_AT_LEAST, RETURN = 0x20, 0x35, 0x06
ALLOW, FAIL_WITH = 0x7FFF0000, 0x00050000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, FILTER_MODE = 22, 38, 2


def lose_later_calls():
    """For this process and all that it starts."""
    steps = [
        (LOAD_NUMBER, 0, 0, 0),
        (SKIP_UNLESS_AT_LEAST, 0, 1, FIRST_LATER_CALL),
        (RETURN, 0, 0, FAIL_WITH | errno.ENOSYS),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    if os.geteuid():
        linux.call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    linux.call(
        "prctl", PR_SET_SECCOMP, FILTER_MODE, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0
    )


if __name__ == "__main__":
    lose_later_calls()
    os.execvp(sys.argv[1], sys.argv[1:])
