"""A hook's script and configuration. They pass through a folder in the server's home, not the socket."""

import binascii
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pbspy.cli.pbs.qmgr.directive import DirectiveError
from pbspy.ifl import Client, protocol

SCRIPT = "application/x-python"
CONFIGURATION = "application/x-config"
ENCODINGS = ("default", "base64")
MAX_BYTES = 16 * 2**20
_BYTES_PER_LINE = 57


def read_file(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DirectiveError(f"{path} - {error.strerror}", 1) from None
    if len(content) > MAX_BYTES:
        raise DirectiveError(f"{path} - a hook's file may have 16 MB at most", 1)
    return content


def write_file(path: str, content: bytes) -> None:
    try:
        with open(path, "wb") as file:
            file.write(content)
    except OSError as error:
        raise DirectiveError(f"{path} - {error.strerror}", 1) from None


def to_base64(content: bytes) -> bytes:
    starts = range(0, len(content), _BYTES_PER_LINE)
    return b"".join(binascii.b2a_base64(content[start : start + _BYTES_PER_LINE]) for start in starts)


def from_base64(text: bytes) -> bytes:
    """OpenPBS pads every line by itself, so padding may come in the middle."""
    runs = b"".join(text.split()).split(b"=")
    try:
        return b"".join(binascii.a2b_base64(run + b"=" * (-len(run) % 4), strict_mode=True) for run in runs)
    except binascii.Error as error:
        raise DirectiveError(f"qmgr: the hook's content is not base64: {error}", 1) from None


@contextmanager
def _handover(client: Client, suffix: str) -> Iterator[str]:
    folder = os.path.join(client.connection.conf.get("PBS_HOME", ""), "server_priv", "hooks", "tmp")
    path = os.path.join(folder, f"qmgr_hook{os.urandom(8).hex()}{suffix}")
    if not os.access(folder, os.W_OK):
        user = client.connection.user
        raise DirectiveError(
            f"qmgr: {user} is unauthorized to access hooks data from server {client.server}",
            1,
            f"hooks pass through {folder}, so run qmgr on the server's host as the server's user",
        )
    try:
        yield path
    finally:
        with suppress(FileNotFoundError):
            os.unlink(path)


def import_file(client: Client, kind: int, hook: str, content_type: str, content: bytes, source: str) -> None:
    # The server judges a configuration's format by the ending of its name.
    with _handover(client, os.path.splitext(source)[1] if content_type == CONFIGURATION else "") as path:
        write_file(path, content)
        settings = {"content-type": content_type, "content-encoding": "default"}
        client.manage(protocol.VERB_IMPORT, kind, hook, settings | {"input-file": os.path.basename(path)})


def export_file(client: Client, kind: int, hook: str, content_type: str) -> bytes:
    with _handover(client, "") as path:
        settings = {"content-type": content_type, "content-encoding": "default"}
        client.manage(protocol.VERB_EXPORT, kind, hook, settings | {"output-file": os.path.basename(path)})
        return read_file(path) if os.path.exists(path) else b""
