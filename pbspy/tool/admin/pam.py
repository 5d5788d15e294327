"""`pbspy pam`: for `pam_exec`, which admits a login if this exits with 0."""

import argparse
import os
import pwd
import socket
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from pbspy.ifl.conf import read_conf
from pbspy.model.login import LOGIN_SOCKET, LoginRequest
from pbspy.tool.failure import SubcommandFailure

SYSTEM_CONF = "/etc/pbs.conf"
RESTART_PATIENCE = 10  # for a MOM that is only restarting
_ANSWER_PATIENCE = 60


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="pbspy pam",
        description="For pam_exec on a node: refuse a user who has no job here, and put the session of one "
        "who has into that job. Root always passes.",
    )
    parser.add_argument("--home", type=Path, metavar="DIR", help=f"the MOM's; default: as in {SYSTEM_CONF}")
    return parser.parse_args(argv)


def _is_root(user: str) -> bool:
    with suppress(KeyError):
        return pwd.getpwnam(user).pw_uid == 0
    return False


def _ask(path: Path, request: LoginRequest) -> bytes:
    folder = os.open(path.parent, os.O_PATH)  # the path of a socket must be short
    try:
        with socket.socket(socket.AF_UNIX) as mom:
            mom.settimeout(_ANSWER_PATIENCE)
            mom.connect(f"/proc/self/fd/{folder}/{path.name}")
            mom.sendall(msgspec.json.encode(request) + b"\n")
            return mom.makefile("rb").readline()
    finally:
        os.close(folder)


def refusal_by(path: Path, request: LoginRequest) -> str:
    deadline = time.monotonic() + RESTART_PATIENCE
    while True:
        with suppress(ConnectionError, FileNotFoundError, BlockingIOError, TimeoutError):
            if answer := _ask(path, request):
                return answer.decode().strip()
        if time.monotonic() >= deadline:
            return "pbs_mom does not answer on this node"
        time.sleep(0.25)


def main(argv: list[str]) -> int:
    options = _parse(argv)
    kind = os.environ.get("PAM_TYPE")
    user = os.environ.get("PAM_USER")
    if not user or kind not in ("account", "open_session", "close_session"):
        raise SubcommandFailure("this is for an `account` or `session` line of pam_exec")
    if kind == "close_session" or _is_root(user):
        return 0
    # Not by PBS_CONF_FILE or PBS_HOME: PAM's variables may come from the user.
    home = options.home or Path(read_conf(SYSTEM_CONF).get("PBS_HOME", "/var/spool/pbs"))
    # pam_exec's parent is the process that will start the user's shell.
    pid = os.getppid() if kind == "open_session" else None
    origin = os.environ.get("PAM_RHOST", "")
    if refusal := refusal_by(home / LOGIN_SOCKET, LoginRequest(_text(user), _text(origin), pid)):
        print(f"Access denied: {refusal}.")
        return 1
    return 0


def _text(word: str) -> str:
    """A name need not be UTF-8, and a message must be."""
    return word.encode(errors="replace").decode()
