"""Acting as a job's owner."""

import grp
import os
import pwd
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pbspy import linux
from pbspy.mom.supervisor.plan import FAILED_TO_START, RETRY, ExecCommand

PLAIN_PATH = "/usr/local/bin:/usr/bin:/bin"


class CannotStart(Exception):
    """By default the job itself is at fault, and ends."""

    def __init__(self, reason: str, status: int = FAILED_TO_START, fault: str = "") -> None:
        super().__init__(reason)
        self.status = status
        self.fault = fault


class NodeFault(CannotStart):
    """The job may well start on another node."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, RETRY, "node")


def _group_id(group: str, owner: pwd.struct_passwd) -> int:
    """Digits are either a name, or the id of a group that has none: whichever the owner belongs to."""
    meanings = []
    with suppress(KeyError):
        meanings.append(grp.getgrnam(group).gr_gid)
    if group.isdecimal():
        own = os.getgrouplist(owner.pw_name, owner.pw_gid)
        meanings = [gid for gid in (*meanings, int(group)) if gid in own]
    if not meanings:
        raise NodeFault(f"this node knows no group {group} for {owner.pw_name}")
    return meanings[0]


class JobOwner:
    def __init__(self, user: str, group: str) -> None:
        try:
            entry = pwd.getpwnam(user)
        except KeyError:
            # A name service that is down gives the same answer.
            raise NodeFault(f"this node knows no user {user}") from None
        self.name = user
        self.uid = entry.pw_uid
        self.home = entry.pw_dir
        self.shell = entry.pw_shell or "/bin/sh"
        if os.getuid() not in (0, self.uid):
            raise CannotStart(f"pbs_mom does not run as root, so it cannot run jobs for {user}")
        self.gid = _group_id(group, entry) if group else entry.pw_gid
        self.foreign = os.getuid() == 0 and (self.uid, self.gid) != (0, os.getgid())
        self.groups = os.getgrouplist(user, entry.pw_gid) if self.foreign else []

    def become(self) -> None:
        """For good, so only in a child."""
        if self.foreign:
            os.setgroups(self.groups)
            os.setgid(self.gid)
            os.setuid(self.uid)

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Have only the owner's rights. The real uid stays, so the owner cannot signal or trace us."""
        if not self.foreign:
            yield
            return
        gid = os.getegid()
        groups = os.getgroups()
        os.setgroups(self.groups)
        os.setegid(self.gid)
        os.seteuid(self.uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(gid)
            os.setgroups(groups)

    def create(self, path: str, mode: int) -> int:
        """Make a file for the owner in one of the MOM's own folders, where nobody else can put a link."""
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND | os.O_NOFOLLOW, mode)
        if self.foreign:
            os.fchown(descriptor, self.uid, self.gid)
        return descriptor

    def enter(self, folder: str) -> None:
        with self.acting():
            os.chdir(folder)

    def tool(self, *arguments: str) -> ExecCommand:
        environment = {"PATH": PLAIN_PATH, "HOME": self.home, "USER": self.name, "LOGNAME": self.name}
        return ExecCommand(program=arguments[0], arguments=list(arguments), environment=environment)


def spawn(
    command: ExecCommand,
    owner: JobOwner | None,
    streams: tuple[int, int, int],
    umask: int = 0o077,
) -> int:
    """Start a helper in the current folder, as `owner` or else as ourselves. The caller reaps it."""
    switch = owner if owner and owner.foreign else None
    with linux.children_face_oom_killer():
        child = subprocess.Popen(
            command["arguments"],
            executable=command["program"],
            env=command["environment"],
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            start_new_session=True,
            umask=umask,
            user=switch.uid if switch else None,
            group=switch.gid if switch else None,
            extra_groups=switch.groups if switch else None,
        )
    child.returncode = 0  # or Popen would reap it, and its usage would be lost
    return child.pid
