"""Calling scp. A path on another host is spelt so that scp takes it as text.

Up to OpenSSH 8, scp hands the path to a shell over there, so it must be quoted. From OpenSSH 9 on it
speaks SFTP, in which the quotes would become part of the name.
"""

import re
from collections.abc import Callable

from pbspy.mom.supervisor.plan import Remote

# A host that does not answer must not hold a job in state E.
_OPTIONS = ("-Brp", "-oConnectTimeout=20", "-oServerAliveInterval=20")
_SPECIAL = re.compile(r"[^-\w./,:@%+=\x80-\U0010ffff]")
_WILDCARDS = "*?[]"
_OFFERS_SFTP = re.compile(r"usage: scp \[-\w*s\w*\]")
# How ssh complains of an sshd that is restarting or has too many callers, and of a name server that is away.
_PASSING = re.compile("Connection (refused|reset)|exchange_identification|Temporary failure in name")
# The seconds between tries, for all the files of one stage-in or delivery together.
PAUSES = (1, 4, 10, 15)


def may_pass(complaint: str) -> bool:
    return bool(_PASSING.search(complaint))


def upload(sources: list[str], target: Remote, usage: Callable[[], str]) -> list[str]:
    """scp's arguments. `usage` gives what it says when it has none."""
    options, spelled = _spell(target, usage, is_source=False)
    return [*options, "--", *sources, spelled]


def download(source: Remote, target: str, usage: Callable[[], str]) -> list[str]:
    """The source may have wildcards."""
    options, spelled = _spell(source, usage, is_source=True)
    return [*options, "--", spelled, target]


def _spell(remote: Remote, usage: Callable[[], str], *, is_source: bool) -> tuple[list[str], str]:
    def quote(special: re.Match[str]) -> str:
        is_home = special.start() == 0 and special[0] == "~"
        return special[0] if is_home or (is_source and special[0] in _WILDCARDS) else "\\" + special[0]

    host = remote["host"]
    path = remote["path"]
    # With backslashes, because scp compares the names that arrive with this one, and knows no other quoting.
    quoted = _SPECIAL.sub(quote, path)
    if quoted == path or not _OFFERS_SFTP.search(usage()):
        return list(_OPTIONS), f"{host}:{quoted}"
    return [*_OPTIONS, "-s"], f"{host}:" + (path.replace("\\", "\\\\") if is_source else path)
