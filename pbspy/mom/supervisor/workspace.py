"""The files and folders that a run has on its node."""

import os
import stat
from contextlib import suppress

from pbspy.mom.supervisor.account import Account, CannotStart
from pbspy.mom.supervisor.plan import RETRY, Plan


def job_directory(plan: Plan, owner: Account) -> str:
    return os.path.join(owner.home, plan["sandbox"]) if plan["sandbox"] else owner.home


def _write_nodes(plan: Plan, path: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), "wb") as file:
        file.write(plan["terms"]["nodes"].encode())


def rewrite_node_file(plan: Plan) -> None:
    """Whole or not at all: the job may be reading it."""
    _write_nodes(plan, draft := plan["node_file"] + ".new")
    os.rename(draft, plan["node_file"])


def create(plan: Plan, owner: Account) -> None:
    _write_nodes(plan, plan["node_file"])
    if plan["script_path"]:
        with open(owner.create(plan["script_path"], 0o700), "wb") as file:
            file.write(plan["script"].encode("latin-1"))
    _move_aside_if_foreign(plan["tmpdir"], owner)
    _make_private(plan["tmpdir"], owner)
    if plan["sandbox"] and plan["first"]:
        try:
            with owner.acting():
                _make_private(job_directory(plan, owner), owner)
        except OSError as error:
            raise CannotStart(f"cannot make the sandbox {error.filename}: {error.strerror}") from None


def _move_aside_if_foreign(path: str, owner: Account) -> None:
    """In a `$tmpdir` that anyone can write in, a user could take the names of the jobs to come."""
    with suppress(OSError):
        if os.lstat(path).st_uid != owner.uid:
            os.rename(path, f"{path}.{os.urandom(8).hex()}")


def _make_private(path: str, owner: Account) -> None:
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        # The site may have chosen a folder that anyone can write in.
        found = os.lstat(path)
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != owner.uid:
            raise CannotStart(f"{path} exists and is not a folder of {owner.name}", RETRY) from None
    else:
        if owner.foreign and os.geteuid() == 0:
            os.chown(path, owner.uid, owner.gid, follow_symlinks=False)


def enter(plan: Plan, owner: Account) -> None:
    folder = os.path.join(job_directory(plan, owner), plan["workdir"])
    try:
        owner.enter(folder)
    except OSError as error:
        raise CannotStart(f"cannot enter {os.path.normpath(folder)}: {error.strerror}") from None


def enter_for_task(plan: Plan, owner: Account) -> None:
    """The job's folder need not exist on a sister."""
    for folder in os.path.join(job_directory(plan, owner), plan["workdir"]), owner.home, "/":
        with suppress(OSError):
            return owner.enter(folder)
    return None


def remove_files(plan: Plan) -> None:
    spools = [stream["spool"] for stream in plan["terms"]["files"]["streams"]]
    for path in plan["node_file"], plan["script_path"], *spools:
        with suppress(OSError):
            os.unlink(path)


def remove_if_empty(folder: str) -> bool:
    try:
        os.rmdir(folder)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True
