"""`$restrict_user`: killing the processes of users who have no job on this node."""

import asyncio
import logging
import os
import pwd
import signal
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from pbspy.mom.planning import MomContext
from pbspy.mom.run import NodeRun, StageOnNode
from pbspy.mom.supervisor import processes

log = logging.getLogger(__name__)


class UsersProcess(NamedTuple):
    uid: int
    process: processes.ProcessStat


def users_processes(last_system_uid: int, ancestors: Collection[int]) -> list[UsersProcess]:
    """Those that descend from one of the pids in `ancestors` are left out."""
    everyone = processes.everyone()
    ours = {each.pid for each in processes.descendants((p for p in everyone if p.pid in ancestors), everyone)}
    found = []
    for process in everyone:
        # The real uid, which a set-uid program keeps.
        uid = processes.figure(process.pid, "status", b"Uid") or 0
        if uid > last_system_uid and uid != os.getuid() and process.pid not in ours and not process.dead:
            found.append(UsersProcess(uid, process))
    return found


class Intruders:
    """`runs` is a live view."""

    def __init__(self, context: MomContext, runs: Collection[NodeRun]) -> None:
        self._context = context
        self._runs = runs
        self._uids: dict[str, int] = {}  # as last known, for the name service may fail
        self._logged: set[tuple[int, int]] = set()
        self._sweeping = asyncio.Lock()

    async def sweep(self) -> None:
        if not self._sweeping.locked():  # the name service may be slow
            async with self._sweeping:
                await self._sweep()

    async def _sweep(self) -> None:
        config = self._context.config
        # A job's container may run under other uids, and its supervisor may be an earlier MOM's child.
        supervisors = {run.supervisor_link.pid for run in self._runs if run.stage is StageOnNode.RUNNING}
        if 0 in supervisors:
            return
        ancestors = {os.getpid(), *supervisors}  # ours are hooks, trial starts and new jobs
        # Processes first: a job that starts later has none among them.
        found = await asyncio.to_thread(users_processes, config.restrict_user_maxsysid, ancestors)
        if not found:
            return
        owners = {run.job.user for run in self._runs}
        await asyncio.to_thread(self._look_up, owners.union(config.restrict_user_exceptions))
        if not owners <= self._uids.keys() or self._context.config is not config:
            return  # any of them may be a job's, or have just been excepted
        welcome = {self._uids.get(name) for name in (*owners, *config.restrict_user_exceptions)}
        intruders = [each for each in found if each.uid not in welcome]
        for uid, process in intruders:
            if (process.pid, process.started) not in self._logged:
                log.warning("killed uid %d pid %d(%s)", uid, process.pid, processes.name_of(process.pid))
            processes.send(process, signal.SIGKILL)
        self._logged = {(process.pid, process.started) for _, process in intruders}

    def _look_up(self, names: Collection[str]) -> None:
        for name in names:
            with suppress(KeyError):
                self._uids[name] = pwd.getpwnam(name).pw_uid
