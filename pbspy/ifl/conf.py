"""pbs.conf: where the cluster is. The file holds `KEY=value` lines that a shell can source."""

from __future__ import annotations

import os

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError

DEFAULT_PORT = 15001

# The environment can set these even if the file does not.
_KEYS = (
    "PBS_SERVER",
    "PBS_SERVER_HOST_NAME",
    "PBS_PRIMARY",
    "PBS_SECONDARY",
    "PBS_HOME",
    "PBS_EXEC",
    "PBS_BATCH_SERVICE_PORT",
    "PBS_AUTH_METHOD",
    "PBS_SUPPORTED_AUTH_METHODS",
    "PBS_OUTPUT_HOST_NAME",
    "PBS_LOG_HIGHRES_TIMESTAMP",
    "PBSPY_LISTEN",
    "PBSPY_MUNGE_SOCKET",
)


def find_conf() -> str:
    """The path that PBS_CONF_FILE names, else the system's file, else the user's own."""
    if path := os.environ.get("PBS_CONF_FILE"):
        return path
    return "/etc/pbs.conf" if os.path.exists("/etc/pbs.conf") else os.path.expanduser("~/.pbspy/pbs.conf")


def _unquote(value: str) -> str:
    if not any(mark in value for mark in "'\"\\#"):
        return value
    import shlex  # It loads `re`, which only a file with quotes should pay for.

    return " ".join(shlex.split(value, comments=True))


def read_conf(path: str) -> dict[str, str]:
    """The settings in one file, whatever the environment says."""
    try:
        with open(path, "rb") as file:
            text = os.fsdecode(file.read()).removeprefix("\ufeff")
    except OSError as error:
        advice = "start a cluster with `pbspy up`, or set PBS_CONF_FILE to the pbs.conf of one"
        raise PbsError(errors.NO_SERVER, f"cannot read {path}: {error.strerror}; {advice}") from None
    conf = {}
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        left, equals, value = line.partition("=")
        key = left.strip().removeprefix("export ").strip()
        try:
            if not equals or not key.isidentifier():
                raise ValueError("expected KEY=value")
            conf[key.upper()] = _unquote(value.strip())
        except ValueError as error:
            raise PbsError(errors.NO_SERVER, f"{path}, line {number}: {error}") from None
    return conf


def load_conf(path: str = "") -> dict[str, str]:
    """The settings in force: the file's, overridden by environment variables of the same names."""
    path = path or find_conf()
    conf = read_conf(path)
    for key in (*conf, *_KEYS):
        if value := os.environ.get(key):
            conf[key] = value
    conf["PBS_CONF_FILE"] = os.path.abspath(path)
    return conf


def require_server_account(uid: int | None, conf: dict[str, str], place: str) -> None:
    """Raises unless `uid`, which answers at `place` on this host, may be the server's."""
    if uid in (0, os.geteuid()) or uid in _owners(conf):
        return
    holder = "no account that the kernel can name" if uid is None else f"uid {uid}"
    raise PbsError(
        errors.BAD_CREDENTIAL,
        f"An impostor may be at {place}: it belongs to {holder}, not to root or the owner of pbs.conf",
    )


def _owners(conf: dict[str, str]) -> list[int]:
    """Of pbs.conf, and of the home unless anybody could have made one there after the real one had gone."""
    paths = [conf.get("PBS_CONF_FILE", "")]
    home = folder = os.path.realpath(conf.get("PBS_HOME") or "/")
    while folder != "/":
        folder = os.path.dirname(folder)
        if not os.path.exists(folder) or os.stat(folder).st_mode & 0o002:
            break
    else:
        paths.append(home)
    return [os.stat(path).st_uid for path in paths if os.path.exists(path)]
