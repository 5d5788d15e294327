"""The small process that supervisors are forked from, with everything that they need already imported.

For each listening socket that the MOM passes it, it forks a supervisor. A supervisor watches one run
at a time and then waits for the next, so a stream of short jobs costs no fork of Python at all.
"""

import ctypes
import encodings.idna  # noqa: F401  (sockets load it on first use, when the package may be out of reach)
import gc
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress

from pbspy.mom.supervisor.life import RunLife
from pbspy.mom.supervisor.mailbox import Mailbox
from pbspy.mom.supervisor.messages import SupervisorIdle

_PR_SET_CHILD_SUBREAPER = 36


def _supervise(listener: socket.socket, libc: ctypes.CDLL) -> None:
    os.setsid()
    if libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) != 0:
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")
    mailbox = Mailbox(listener)
    while mailbox.connected:
        order = mailbox.next_order()
        if order is None:
            mailbox.wait(None, {})
        # Any other order was meant for the last run, which is over.
        elif order["do"] == "take":
            mailbox.orders.extendleft(reversed(order["standing"]))
            RunLife(mailbox, order["plan"]).live()
            mailbox.send(SupervisorIdle(idle=True))


def main() -> None:
    sys.path.remove(".")  # a supervisor works in users' folders
    os.chdir("/")
    os.umask(0)  # every file is made with its mode spelled out
    # A job must not inherit the signals that whoever started the MOM had ignored or blocked.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ, signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    libc = ctypes.CDLL(None, use_errno=True)
    mom = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    gc.freeze()
    while True:
        path, descriptors, _, _ = socket.recv_fds(mom, 4096, 1, socket.MSG_CMSG_CLOEXEC)
        if not descriptors:
            return
        # If the fork fails, the MOM sees the socket close and asks again.
        with socket.socket(fileno=descriptors[0]) as listener, suppress(OSError):
            if os.fork() == 0:
                try:
                    mom.close()
                    _supervise(listener, libc)
                    with suppress(OSError):
                        os.unlink(path)
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(0)
