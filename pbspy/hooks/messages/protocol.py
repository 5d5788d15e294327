"""Between a daemon and its hook processes.

    Load       -> one Loaded for each hook                                 (the host)
    RunRequest -> one HookStep for each hook, up to the first rejection    (a worker)

Log and Read may come at any point in between. Each is a sized frame of msgpack. Text here may hold
surrogate escapes, which msgspec refuses, so such a message goes as the standard library's JSON, which
is several times slower (benchmarks/hooks.py).

A daemon that has not been restarted since an upgrade starts the new release's host, so the names on the
wire stay as they were released.
"""

import json
import signal
from pathlib import Path
from typing import cast

import msgspec

from pbspy import framing
from pbspy.hooks.messages.calls import Call, HookVerdict
from pbspy.model.hook import Found, Hook, Read, Tally
from pbspy.model.record import Message, Record
from pbspy.model.resources import Resource

# Requests to the host. Each comes with the descriptors of a new connection.
LOAD = b"l"
FORK = b"f"
MAX_FRAME = 1 << 28
SCRIPT_PART = 1 << 20
MEMORY_LIMIT = 1 << 30
# A process that gets this signal writes its stack to its dump file, and dies.
DUMP_SIGNAL = signal.SIGUSR2


class HookContext(Record, frozen=True):
    """Where the hooks run."""

    folder: str = ""  # for the configuration files of scripts
    node: str = ""  # the MOM's name, or the server's host
    conf: dict[str, str] = {}
    resources: tuple[Resource, ...] = ()  # the site's own

    def config_file(self, hook: str) -> Path | None:
        return Path(self.folder, f"{hook}.CF") if self.folder else None


class Load(Message, frozen=True):
    hooks: tuple[Hook, ...]
    context: HookContext = msgspec.field(name="setting")


class Loaded(Message, frozen=True):
    """With no `hook` and no `problem`, the plugin is not a site hook."""

    hook: Hook | None = None  # with a plugin's events and options filled in
    problem: str = ""


class RunRequest(Message, frozen=True, tag="Run"):
    call: Call
    names: tuple[str, ...]
    so_far: HookVerdict = HookVerdict()
    as_user: bool = False


class JobScriptPart(Message, frozen=True, tag="ScriptPart"):
    """A long job script goes ahead of its `RunRequest` in these, so that the daemon never copies it whole."""

    data: bytes


class HookStep(Message, frozen=True, tag="Step"):
    verdict: HookVerdict
    tally: Tally
    worn_out: bool = False  # its hooks have leaked so much that the worker should be replaced


class Log(Message, frozen=True):
    level: int
    text: str
    job: str | None = None


class Born(Message, frozen=True):
    pid: int


ToWorker = Load | JobScriptPart | RunRequest | Found
FromWorker = Loaded | HookStep | Log | Read | Born


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(ToWorker | FromWorker).decode


def frame(message: Message) -> bytes:
    try:
        body = _encode(message)
    except (UnicodeEncodeError, OverflowError):
        body = json.dumps(msgspec.to_builtins(message)).encode()
    return framing.sized(body)


def unframe(body: bytes) -> ToWorker | FromWorker:
    if body.startswith(b"{"):
        return cast("ToWorker | FromWorker", msgspec.convert(json.loads(body), ToWorker | FromWorker))
    return cast("ToWorker | FromWorker", _decode(body))
