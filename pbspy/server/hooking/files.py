"""Import and export. The content travels as a file in server_priv/hooks/tmp, never over the socket."""

import base64
import binascii
import os
import stat
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from pbspy.model.attributes import Change
from pbspy.model.hook import Hook
from pbspy.server.core.hooks.manage import refusal
from pbspy.server.hooking import content_check

MAX_CONTENT = 2 << 20
CHECK_SECONDS = 120
_SCRIPT = "application/x-python"
_CONFIG = "application/x-config"


class Transfer(NamedTuple):
    path: Path
    is_script: bool
    in_base64: bool


def transfer(folder: Path, attributes: Sequence[Change], file_attribute: str) -> Transfer:
    given = {name: text for name, _, text, _ in attributes}
    if given.get("content-type") not in (_SCRIPT, _CONFIG):
        raise refusal(f"<content-type> must be {_SCRIPT} or {_CONFIG}")
    if given.get("content-encoding") not in ("default", "base64"):
        raise refusal("<content-encoding> must be 'default' or 'base64'")
    name = given.get(file_attribute, "")
    if not name or "/" in name or not name.isprintable():
        raise refusal(f"<{file_attribute}> must be the bare name of a file in {folder}")
    return Transfer(folder / name, given["content-type"] == _SCRIPT, given["content-encoding"] == "base64")


def read_content(name: str, source: Transfer) -> bytes:
    """What is being imported, if it is fit to be. This blocks."""
    with _open(source.path, os.O_RDONLY, "rb") as file:
        content = file.read(2 * MAX_CONTENT)
    try:
        content = base64.b64decode(b"".join(content.split()), validate=True) if source.in_base64 else content
    except binascii.Error as error:
        raise refusal(f"hook '{name}' contents not overwritten: the input is not base64: {error}") from None
    if len(content) > MAX_CONTENT:
        raise refusal(f"hook '{name}' contents not overwritten: the limit is {MAX_CONTENT >> 20} MB")
    if source.is_script:
        _check("script", content, f"Failed to compile script, hook '{name}' contents not overwritten")
    elif source.path.suffix.lower() == ".json":
        _check("json", content, f"Failed to validate config file, hook '{name}' config file not overwritten")
    return content


def write_content(hook: Hook, target: Transfer) -> None:
    content = hook.script if target.is_script else hook.config
    with _open(target.path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, "wb") as file:
        file.write(base64.encodebytes(content) if target.in_base64 else content)


def _open(path: Path, flags: int, mode: str) -> IO[bytes]:
    try:
        descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    except OSError as error:
        raise refusal(f"cannot open {path}: {error.strerror}") from None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise refusal(f"{path} is not a file")
    return open(descriptor, mode)


def _check(language: str, content: bytes, refused: str) -> None:
    command = [sys.executable, "-I", "-S", content_check.__file__, language]
    try:
        done = subprocess.run(command, input=content, capture_output=True, check=True, timeout=CHECK_SECONDS)
    except subprocess.TimeoutExpired:
        raise refusal(f"{refused}: reading it takes over {CHECK_SECONDS} s") from None
    except subprocess.CalledProcessError as error:
        raise refusal(f"{refused}: Python ended with status {error.returncode} while it read it") from None
    if done.stdout:
        raise refusal(f"{refused}: {done.stdout.decode()}")
