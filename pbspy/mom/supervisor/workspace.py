"""The files and folders that a run has on its node."""

import errno
import os
import stat
from contextlib import suppress
from functools import partial
from itertools import repeat

from pbspy.mom.supervisor.account import CannotStart, JobOwner, NodeFault
from pbspy.mom.supervisor.plan import RETRY, RunPlan
from pbspy.mom.supervisor.private_folders import is_under

_LINES_AT_ONCE = 10_000
# An owner can bring these about, and would meet them on any node.
_OWNERS_OWN = (errno.EACCES, errno.EPERM, errno.EDQUOT)
_BROKEN_MOUNT = (errno.ESTALE, errno.EIO, errno.ENOTCONN, errno.ETIMEDOUT, errno.EHOSTDOWN, errno.ENODEV)


def job_directory(plan: RunPlan, owner: JobOwner) -> str:
    return os.path.join(owner.home, plan["sandbox"]) if plan["sandbox"] else owner.home


def _write_nodes(plan: RunPlan, path: str) -> None:
    lines = plan["terms"]["nodes"].encode().splitlines(keepends=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), "wb") as file:
        for line, times in zip(lines, plan["terms"].get("repeats", repeat(1)), strict=False):
            for done in range(0, times, _LINES_AT_ONCE):
                file.write(line * min(_LINES_AT_ONCE, times - done))


def rewrite_node_file(plan: RunPlan) -> None:
    """Whole or not at all: the job may be reading it."""
    draft = plan["node_file"] + ".new"
    _write_nodes(plan, draft)
    os.rename(draft, plan["node_file"])


def create(plan: RunPlan, owner: JobOwner) -> None:
    if plan["first"] and not os.path.isabs(plan["sandbox"] or plan["workdir"]):
        _require_home(owner)
    _write_nodes(plan, plan["node_file"])
    if plan["script_path"]:
        _write_script(plan, owner)
    _move_aside_if_foreign(plan["tmpdir"], owner)
    _make_private(plan["tmpdir"], owner)
    if plan["sandbox"] and plan["first"]:
        try:
            with owner.acting():
                _make_private(job_directory(plan, owner), owner)
        except OSError as error:
            # The folder that it goes in is the site's.
            kind = CannotStart if error.errno in _OWNERS_OWN else NodeFault
            raise kind(f"cannot make the sandbox {error.filename}: {error.strerror}") from None


def _require_home(owner: JobOwner) -> None:
    try:
        owner.enter(owner.home)
    except OSError as error:
        kind = CannotStart if error.errno in _OWNERS_OWN else NodeFault
        raise kind(f"cannot enter the home directory {owner.home}: {error.strerror}") from None


def _write_script(plan: RunPlan, owner: JobOwner) -> None:
    with open(owner.create(plan["script_path"], 0o700), "wb") as file:
        file.write(plan["script"].encode("latin-1"))
        if "script_file" in plan:
            with open(plan["script_file"], "rb") as source:
                file.writelines(iter(partial(source.read, 1 << 20), b""))


def _move_aside_if_foreign(path: str, owner: JobOwner) -> None:
    """In a `$tmpdir` that anyone can write in, a user could take the names of the jobs to come."""
    with suppress(OSError):
        if os.lstat(path).st_uid != owner.uid:
            os.rename(path, f"{path}.{os.urandom(8).hex()}")


def _make_private(path: str, owner: JobOwner) -> None:
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        # The site may have chosen a folder that anyone can write in.
        found = os.lstat(path)
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != owner.uid:
            raise CannotStart(f"{path} exists and is not a folder of {owner.name}", RETRY, "job") from None
    else:
        if owner.foreign and os.geteuid() == 0:
            os.chown(path, owner.uid, owner.gid, follow_symlinks=False)


def enter(plan: RunPlan, owner: JobOwner) -> None:
    folder = os.path.join(job_directory(plan, owner), plan["workdir"])
    try:
        owner.enter(folder)
    except OSError as error:
        kind = NodeFault if error.errno in _BROKEN_MOUNT else CannotStart
        raise kind(f"cannot enter {os.path.normpath(folder)}: {error.strerror}") from None
    if covered := plan.get("private_folders"):
        here = os.getcwd()
        if here not in covered and is_under(here, covered) and not is_under(here, plan["kept_in_sight"]):
            raise CannotStart(
                f"cannot enter {here}: on this node each job has a /tmp and /dev/shm of its own"
            )


def task_folders(plan: RunPlan, owner: JobOwner) -> list[str]:
    """In order of preference. The job's folder need not exist on a sister."""
    return [os.path.join(job_directory(plan, owner), plan["workdir"]), owner.home, "/"]


def remove_files(plan: RunPlan) -> None:
    spools = [stream["spool"] for stream in plan["terms"]["files"]["streams"]]
    for path in plan["node_file"], plan["script_path"], plan.get("script_file", ""), *spools:
        with suppress(OSError):
            os.unlink(path)


def remove_if_empty(folder: str) -> bool:
    try:
        os.rmdir(folder)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True
