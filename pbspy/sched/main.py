"""pbs_sched. This module imports little, so that it can take over SIGHUP before the slow imports."""

import signal
import sys

USAGE = """usage: pbs_sched [--help]

Schedules the jobs of the server that pbs.conf names. Runs in the foreground; SIGHUP makes it
read sched_priv again, and SIGTERM stops it."""


def main() -> int:
    # The files have yet to be read, so a SIGHUP that comes now asks for nothing.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if sys.argv[1:]:
        asked = sys.argv[1] in ("-h", "--help")
        print(USAGE, file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    from pbspy.sched.daemon import serve

    return serve()
