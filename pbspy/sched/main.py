"""pbs_sched. This module imports little, so that it can take over SIGHUP before the slow imports."""

import signal

_DESCRIPTION = """Schedules the jobs of the server that pbs.conf names. Runs in the foreground; SIGHUP
makes it read sched_priv again, and SIGTERM stops it."""


def main() -> int:
    # The files have yet to be read, so a SIGHUP that comes now asks for nothing.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    from pbspy.link.options import IN_PBS_CONF, daemon_parser

    refused = {
        "c": "the settings are in sched_priv/sched_config",
        "d": IN_PBS_CONF,
        "I": "there is one scheduler",
        "p": "its messages are in its log",
        "t": "it has one thread",
    }
    daemon_parser("pbs_sched", _DESCRIPTION, refused).parse_args()
    from pbspy.sched.daemon import serve

    return serve()
