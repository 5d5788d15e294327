"""Finding out whether jobs can start here, by starting one that does nothing.

A trial takes the path of a real run, but for the site's hooks, prologue and epilogue.
"""

import asyncio
import os
import pwd
import secrets
from collections.abc import Callable

from pbspy.model.orders import Check, Checked, Start
from pbspy.model.record import replace
from pbspy.model.run import RunId
from pbspy.mom import planning
from pbspy.mom.planning import MomContext
from pbspy.mom.run import NodeRun
from pbspy.mom.stored_run import StoredRun
from pbspy.mom.supervisor.account import CannotStart, NodeFault
from pbspy.mom.supervisor_link import SupervisedSoFar
from pbspy.mom.supervisor_pool import SupervisorPool

PREFIX = "check."
PATIENCE = 30
_AT_ONCE = 8


class StartChecks:
    def __init__(self, context: MomContext, pool: SupervisorPool, send: Callable[[Checked], object]) -> None:
        self._context = context
        self._pool = pool
        self._send = send
        self._under_way: set[str] = set()
        self._room = asyncio.Semaphore(_AT_ONCE)

    async def answer(self, check: Check) -> None:
        if check.user in self._under_way:
            return
        self._under_way.add(check.user)
        try:
            async with self._room:
                self._send(await self._check(check))
        finally:
            self._under_way.remove(check.user)

    async def node_problem(self) -> str:
        """Why not even a trial of the MOM's own can start, if it cannot."""
        return (await self._check(Check())).node_problem

    async def _check(self, check: Check) -> Checked:
        problem = await self._trial(check) if check.user else ""
        if check.user and not problem:
            return Checked(check.user)
        try:
            own = await asyncio.to_thread(pwd.getpwuid, os.getuid())
        except KeyError:
            return Checked(check.user, problem, f"this node knows no user with the id {os.getuid()}")
        return Checked(check.user, problem, await self._trial(Check(own.pw_name)))

    async def _trial(self, check: Check) -> str:
        """Why it could not start, if it could not."""
        # Nobody can guess the name, and so put anything in its way.
        job = planning.stand_in(RunId(PREFIX + secrets.token_hex(8), 1), self._context.name)
        workdir = None if check.at_home else "/"
        job = replace(job, user=check.user, group=check.group, shells=("true",), workdir=workdir)
        stored = StoredRun(Start(job, b"true\n", {}, 0), planning.allot(job, self._context), trial=True)
        run = NodeRun(SupervisedSoFar(), stored, self._context, self._pool, lambda _: None)
        try:
            await run.create_record([])
            async with asyncio.timeout(PATIENCE):
                await asyncio.gather(
                    run.supervise(await run.make_plan(gated=False)), _forget_once_exited(run)
                )
        except TimeoutError:
            await run.abandon(NodeFault(f"a start takes over {PATIENCE} s"))
        except CannotStart as error:
            await run.abandon(error)
        if run.abandoned:
            run.clear_away()
        # Those that would end a job, and not queue it again, are no reason to keep jobs away.
        report = run.report()
        return report.note if report.fault else ""


async def _forget_once_exited(run: NodeRun) -> None:
    await run.until_exited()
    run.forgotten = True
    run.dismiss_supervisor()
