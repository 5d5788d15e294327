"""The places in a run's life at which the site's hooks are called."""

import os
from collections.abc import Callable
from functools import partial
from typing import get_args

from pbspy.hooks.messages.calls import Launch
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.run import Exit
from pbspy.model.software import Capability
from pbspy.mom import bulk, planning
from pbspy.mom.hooks.service import NodeHookOutcome, NodeHooks
from pbspy.mom.run import MomScript, NodeRun, StageOnNode
from pbspy.mom.supervisor.asking import OwnersUid
from pbspy.mom.supervisor.messages import LaunchOrder
from pbspy.mom.supervisor.plan import ExecCommand


def _as_launch(command: ExecCommand) -> Launch:
    variables = {os.fsencode(name): os.fsencode(value) for name, value in command["environment"].items()}
    return Launch(os.fsencode(command["program"]), tuple(map(os.fsencode, command["arguments"])), variables)


def _as_command(launch: Launch) -> ExecCommand:
    return ExecCommand(
        program=os.fsdecode(launch.program),
        arguments=[os.fsdecode(word) for word in launch.argv or [launch.program]],
        environment={os.fsdecode(name): os.fsdecode(value) for name, value in launch.environment.items()},
    )


def _new_variables(old: Job, new: Job) -> dict[str, str]:
    before = planning.job_variables(old)
    return {name: value for name, value in planning.job_variables(new).items() if before.get(name) != value}


class RunHooks:
    """Each method returns at once if its event has no hook."""

    def __init__(self, hooks: NodeHooks, server_can: Callable[[Capability], bool]) -> None:
        self._hooks, self._server_can = hooks, server_can
        self.wants = hooks.wants

    @property
    def gate_launch(self) -> bool:
        return self.wants("execjob_prologue") or self.wants("execjob_launch")

    @property
    def replaced_scripts(self) -> list[MomScript]:
        """As in PBS, a classic hook takes the place of the script of its name in `mom_priv`."""
        return [name for name in get_args(MomScript) if self._hooks.has_script_for(f"execjob_{name}")]

    async def begin(self, run: NodeRun) -> None:
        await self._gate(run, "execjob_begin")

    async def approve(self, run: NodeRun, command: ExecCommand) -> None:
        """Let the supervisor launch what it has proposed, as changed by the hooks, or stop the run."""
        before = run.job
        await self._gate(run, "execjob_prologue")
        if run.job.variables != before.variables:
            command["environment"] |= await bulk.work_out(run.job, partial(_new_variables, before, run.job))
        if run.first and not run.stopped and self.wants("execjob_launch"):
            launch = await bulk.work_out(run.job, partial(_as_launch, command))
            outcome = await self._call(run, "execjob_launch", launch=launch)
            self._stop_if_rejected(run, outcome)
            if outcome.launch:
                command = await bulk.work_out(run.job, partial(_as_command, outcome.launch))
        order = LaunchOrder(do="launch", command=command)
        encoded = await bulk.work_out(run.job, partial(bulk.as_json, run.job, order))
        if not run.stopped:
            run.supervisor_link.order(order, encoded)

    async def launch_task(self, run: NodeRun, command: ExecCommand) -> ExecCommand | None:
        if not self.wants("execjob_launch"):
            return command
        outcome = await self._call(run, "execjob_launch", launch=_as_launch(command), for_task=True)
        return _as_command(outcome.launch) if outcome.launch and outcome.rejection is None else None

    async def may_attach(self, run: NodeRun, pid: int) -> bool:
        if not self.wants("execjob_attach"):
            return True
        return (await self._call(run, "execjob_attach", pid=pid)).rejection is None

    async def amended(self, run: NodeRun, was: Job) -> None:
        """Pass a change on to the supervisor, between the hooks that come before and after it."""
        old = planning.run_of(was)
        new = planning.run_of(run.job)
        if bool(old.suspended_by) != bool(new.suspended_by):
            run.log_signal("suspend" if new.suspended_by else "resume")
        if old.suspended_by and not new.suspended_by and self.wants("execjob_preresume"):
            outcome = await self._call(run, "execjob_preresume")
            if outcome.rejection is not None and self._server_can(Capability.REFUSED_RESUMPTIONS):
                still = replace(planning.run_of(run.job), suspended_by=old.suspended_by)
                run.store(job=replace(run.job, run=still))
                self._hooks.keep_suspended(run.id, old.suspended_by)
        await run.send_terms()
        if new.suspended_by and not old.suspended_by:
            await self._after_new_terms(run, "execjob_postsuspend")
        if len(new.seats) < len(old.seats) and not run.exited:
            await self._after_new_terms(run, "execjob_resize")

    async def _after_new_terms(self, run: NodeRun, event: str) -> None:
        if self.wants(event):
            await run.supervisor_link.ask(OwnersUid())  # answered only when the new terms are in force
            await self._call(run, event)

    async def stop(self, run: NodeRun) -> None:
        if run.stage is StageOnNode.RUNNING and not run.stored.aborted:
            await self._once(run, "execjob_preterm")
        run.stop()

    async def ended(self, run: NodeRun) -> None:
        """After the run's last process, and before its output is delivered."""
        ran_its_course = run.was_launched and run.exit_status is not None and not run.abandoned
        if ran_its_course and not run.stored.aborted:
            if self._follows_sisters(run):
                await run.outlast_sisters()
            await self._once(run, "execjob_epilogue")
            return
        await self._once(run, "execjob_abort")
        # As in PBS, the first node's epilogue may undo what its begin and prologue hooks have done.
        has_begun = not self.wants("execjob_begin") or "execjob_begin" in run.stored.hooked
        if run.first and has_begun and not run.was_launched:
            await self._once(run, "execjob_epilogue")

    def _follows_sisters(self, run: NodeRun) -> bool:
        """As in PBS, the first node's epilogue comes last, and so may remove what the sisters have used."""
        is_due = self.wants("execjob_epilogue") and "execjob_epilogue" not in run.stored.hooked
        has_sisters = run.first and len(planning.run_of(run.job).moms) > 1
        return is_due and has_sisters and self._server_can(Capability.LATE_EPILOGUES)

    async def end(self, run: NodeRun) -> None:
        await self._once(run, "execjob_end")

    async def _gate(self, run: NodeRun, event: str) -> None:
        if not run.stopped and not run.forgotten and (outcome := await self._once(run, event)):
            self._stop_if_rejected(run, outcome)

    def _stop_if_rejected(self, run: NodeRun, outcome: NodeHookOutcome) -> None:
        if outcome.exit is not None:
            if outcome.hook_status is not None and not run.stopped:
                run.store(hook_status=int(outcome.hook_status))
            run.stop(outcome.exit, outcome.rejection or "", "hook")

    async def _once(self, run: NodeRun, event: str) -> NodeHookOutcome | None:
        """Also across a restart, unless the MOM died during the hook itself."""
        if not self.wants(event) or event in run.stored.hooked or run.stored.damaged:
            return None
        outcome = await self._call(run, event)
        if outcome.exit is None:
            run.store(hooked=(*run.stored.hooked, event))
        return outcome

    async def _call(
        self, run: NodeRun, event: str, launch: Launch | None = None, pid: int = 0, for_task: bool = False
    ) -> NodeHookOutcome:
        job = run.job
        files = run.output_files()
        status = run.exit_status
        if status is None and event == "execjob_epilogue":
            status = int(Exit.RETRY)  # the run was called off
        outcome = await self._hooks.run(
            event,
            run.as_it_stands(),
            usage=run.usage,
            exit_status=status,
            launch=launch,
            pid=pid,
            stdout_file=files[0],
            stderr_file=files[-1],
            for_task=for_task,
        )
        # The server hears of the other changes from the hooks, and answers with an Amend.
        if outcome.job.variables != job.variables:
            run.store(job=replace(run.job, variables=outcome.job.variables))
        return outcome
