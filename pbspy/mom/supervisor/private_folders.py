"""A run's own /tmp and /dev/shm on this node.

Each is a folder inside the real one, mounted over it in a namespace that all of the run's tasks enter. The
mounts are made once, before the owner can touch anything, and they vanish with the last process.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack

from pbspy import linux

_OWN_NAMESPACE = "/proc/self/ns/mnt"
_CLONE_NEWNS = 0x20000
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000


def is_under(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(folder + "/") for folder in folders)


def create(stores: Mapping[str, str], kept: Collection[str]) -> int:
    """The namespace's descriptor. The caller's working directory becomes the root.

    `stores` has, for each folder to cover, a new one to hold its files. The `kept` folders stay in sight.
    """
    with ExitStack() as undo:
        outside = _opened(undo, _OWN_NAMESPACE, os.O_RDONLY)
        linux.call("unshare", _CLONE_NEWNS)
        undo.callback(enter, outside)
        # What the host mounts later, as by autofs, comes in, and nothing goes out.
        linux.call("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)
        for covered, store in stores.items():
            os.mkdir(store, 0o700)
            files = f"{store}/files"
            os.mkdir(files, 0o1777)
            inside = [path for path in kept if path.startswith(covered + "/") and os.path.lexists(path)]
            for path in _outermost(inside):
                # The owner could have put a link in place of her folder.
                source = _opened(undo, path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
                target = files
                for name in path.removeprefix(covered + "/").split("/"):
                    target += f"/{name}"
                    os.makedirs(target, 0o755, exist_ok=True)
                _bind(f"/proc/self/fd/{source}", target)
            _bind(files, covered)
        return os.open(_OWN_NAMESPACE, os.O_RDONLY)


def enter(namespace: int) -> None:
    """The working directory becomes the root."""
    linux.call("setns", namespace, _CLONE_NEWNS)


def removal(stores: Iterable[str]) -> list[str]:
    """The command for root, once the run's processes are gone. Nobody else can reach into a store."""
    return ["rm", "-rf", "--one-file-system", "--", *stores]


def _outermost(paths: Iterable[str]) -> list[str]:
    found: list[str] = []
    for path in sorted(paths):
        if not is_under(path, found):
            found.append(path)
    return found


def _opened(undo: ExitStack, path: str, flags: int) -> int:
    descriptor = os.open(path, flags)
    undo.callback(os.close, descriptor)
    return descriptor


def _bind(source: str, target: str) -> None:
    linux.call("mount", os.fsencode(source), os.fsencode(target), None, _MS_BIND | _MS_REC, None)
