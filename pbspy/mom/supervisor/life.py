"""A run's life on one node, from top to bottom. None of it needs the MOM until the files are to go."""

import errno
import os
import signal
import time
import traceback
from contextlib import suppress

from pbspy.mom.supervisor import launch, output, processes, shutdown, workspace
from pbspy.mom.supervisor.account import CannotStart, JobOwner, NodeFault
from pbspy.mom.supervisor.mailbox import Mailbox
from pbspy.mom.supervisor.plan import (
    KILL_TIMEOUT,
    NODE_LOST,
    RETRY,
    SCRIPT_TASK,
    SIGNALLED,
    ExecCommand,
    Progress,
    RunPlan,
    Survivor,
)
from pbspy.mom.supervisor.side_programs import SidePrograms
from pbspy.mom.supervisor.staging import Delivery
from pbspy.mom.supervisor.watch import Forgotten, RunWatch

_MAX_DELIVERIES = 2
_TRACERS_GRACE = 5


class RunLife:
    def __init__(self, mailbox: Mailbox, plan: RunPlan) -> None:
        self._watch = RunWatch(mailbox, plan)
        self._side_programs = SidePrograms(self._watch)
        self._plan = plan
        self._tasks = self._watch.tasks
        self._progress = self._watch.progress
        self._kill_timeout = plan.get("kill_timeout", KILL_TIMEOUT)

    def live(self) -> None:
        """Carry on from wherever the run's record says that it is, and return once it is forgotten."""
        watch = self._watch
        try:
            if "boot" not in self._progress:
                self._run()
            else:
                self._take_over()
            self._finish()
            watch.until(lambda: watch.delivery_is_final is not None)
            if not self._progress.get("delivered"):
                self._deliver()
            watch.until(lambda: False)
        except Forgotten:
            watch.forgotten = True
            self._clear_away()
        except Exception as error:
            # The next supervisor reports the cause, but finds only those processes that have the cookie.
            watch.note(Progress(crash=_describe(error)))
            watch.write()
            self._tasks.kill()
            raise

    def _run(self) -> None:
        watch = self._watch
        watch.note(Progress(boot=processes.boot_id()))
        watch.write()
        try:
            if not watch.until(lambda: watch.stopping, 0):
                owner = watch.owner = JobOwner(self._plan["user"], self._plan["group"])
                self._prepare(owner)
                self._launch(owner)
        except Exception as error:
            if isinstance(error, Forgotten) or self._progress.get("launched"):
                raise
            self._fail(_as_failed_start(error))
        if watch.active:
            self._supervise()
        else:
            self._kill_all()
        own = None  # a sister has no script, and so no status
        if self._plan["first"]:
            own = self._tasks.statuses.get(SCRIPT_TASK, SIGNALLED + signal.SIGTERM)
        status = watch.verdict.get("status", own)
        logged_out = not (watch.stopping or watch.verdict or self._plan["executable"])
        self._tasks.hang_up(0 if status is None else status, logged_out)
        # PBS records 0 for an interactive job, whatever it returned; `pbspy run` keeps the truth.
        if self._plan["caller"] and not self._plan["caller"].get("run") and not watch.stopping:
            own = 0
        watch.note(Progress(status=own, used=self._tasks.meter.used()) | watch.verdict)

    def _fail(self, failure: CannotStart) -> None:
        if not self._watch.stopping:
            self._tasks.write(1, os.fsencode(f"pbs_mom: {failure}\n"))
            self._watch.verdict |= Progress(status=failure.status, note=str(failure), fault=failure.fault)

    def _prepare(self, owner: JobOwner) -> None:
        plan = self._plan
        watch = self._watch
        self._progress["directory"] = workspace.job_directory(plan, owner)
        workspace.create(plan, owner)
        self._tasks.confine()
        copier = self._side_programs.copier(owner)
        if complaint := copier.stage_in():
            watch.verdict |= Progress(stagein_failed=not watch.stopping)
            raise CannotStart(complaint, RETRY)
        if plan["caller"]:
            watch.note(Progress(called=True))
            watch.write()
        self._tasks.open_output(owner)
        watch.note(Progress(spooled=list(self._tasks.spools.values())))
        if plan["prologue"] and (status := self._side_programs.prologue()) != 0:
            reason = (
                "the prologue timed out" if status is None else f"the prologue failed with status {status}"
            )
            raise CannotStart(reason) if status == 1 else NodeFault(reason)
        if plan["first"]:
            workspace.enter(plan, owner)
        directory = self._progress["directory"]
        watch.note(Progress(prepared=True, directory=directory, stagein_folders=copier.folders))

    def _launch(self, owner: JobOwner) -> None:
        plan = self._plan
        watch = self._watch
        terminal = self._tasks.terminal
        variables = launch.environment(plan, owner, self._progress["directory"])
        command = launch.job_command(plan, variables | (terminal.variables if terminal else {}))
        if plan["gated"]:
            watch.proposal = command
            watch.tell()
            watch.until(lambda: watch.approved is not None or watch.stopping)
            watch.proposal = None
            if watch.approved is not None:
                command = watch.approved
        if watch.until(lambda: watch.stopping, 0):
            return
        if plan["first"]:
            self._start_script(command, owner, variables["SHELL"])
        else:
            watch.commit(Progress(launched=True))
        watch.activate()
        watch.tell()
        if plan["terms"]["suspended"]:
            self._tasks.meter.set_running(False)
            watch.suspend()

    def _start_script(self, command: ExecCommand, owner: JobOwner, shell: str) -> None:
        if self._tasks.terminal:
            source = os.dup(self._tasks.terminal.device)
        elif self._plan["executable"]:
            source = os.open(os.devnull, os.O_RDONLY)
        else:
            source = launch.shell_input(self._plan, shell)
        try:
            # The one flush in a short run's life: after it, not even a power cut can start the run twice.
            self._watch.commit(Progress(launched=True))
            session = self._tasks.start(SCRIPT_TASK, command, owner, source)
        except OSError:
            self._watch.note(Progress(launched=False))
            raise
        finally:
            os.close(source)
        if leader := processes.look_up(session):
            self._watch.note(Progress(session=session, session_started=leader.started))

    def _supervise(self) -> None:
        watch = self._watch
        tasks = self._tasks

        def hung_up() -> bool:
            return tasks.terminal is not None and tasks.terminal.hung_up

        watch.until(lambda: watch.stopping or tasks.statuses.get(SCRIPT_TASK) is not None or hung_up())
        was_stopped = watch.stopping
        if tasks.statuses.get(SCRIPT_TASK) is None:
            watch.stopping = True
            tasks.sample()
            tasks.meter.set_running(True)
            signals = [signal.SIGCONT, signal.SIGTERM]
            if tasks.terminal:
                signals.append(signal.SIGHUP)
            tasks.tree.signal(*signals)
            watch.until(lambda: not tasks.any_left(), self._plan["kill_delay"])
        elif tasks.cgroup and tasks.cgroup.out_of_memory:
            watch.enforce(only="mem")
        if tasks.cgroup and (kills := tasks.cgroup.oom_kills) and not tasks.cgroup.out_of_memory:
            tasks.write(
                1, b"=>> PBS: the node ran out of memory, and killed %d of the job's processes\n" % kills
            )
        self._kill_all()
        tasks.meter.set_running(False)
        watch.active = False
        watch.tell_of_tasks()
        # systemd stops the MOM before the jobs, so only a job that ends without one pays for the question.
        if not (watch.has_mom or watch.verdict or was_stopped):
            watch.note(Progress(used=tasks.meter.used()))
            watch.write()
            if shutdown.is_under_way():
                watch.verdict = Progress(status=NODE_LOST, note="the node was shut down")

    def _kill_all(self) -> None:
        tasks = self._tasks
        known = self._progress.get("unkillable", [])
        tracers_due = time.monotonic() + min(_TRACERS_GRACE, self._kill_timeout / 2)

        def kill() -> list[processes.ProcessStat]:
            if time.monotonic() > tracers_due:
                tasks.kill_tracers()
            return tasks.kill()

        self._give_up_on(
            processes.kill_until_gone(tasks.any_left, kill, self._watch.pause, self._kill_timeout, known)
        )

    def _give_up_on(self, left: list[Survivor]) -> None:
        """The MOM takes the node offline for as long as they live."""
        if left:
            note = self._progress.get("note") or "some of its processes could not be killed"
            self._watch.note(Progress(unkillable=left, note=note))
            self._watch.tell()

    def _take_over(self) -> None:
        """The run's first supervisor is gone, and with it any knowledge of how the script ended."""
        plan = self._plan
        watch = self._watch
        progress = self._progress
        rebooted = progress["boot"] != processes.boot_id()
        if not rebooted:
            if self._tasks.cgroup:
                self._tasks.cgroup.kill()
            mark = f"PBS_JOBCOOKIE={plan['cookie']}"
            self._give_up_on(processes.kill_survivors(mark, progress, self._kill_timeout))
            self._kill_all()  # whatever else is in its cgroup
        # Otherwise nothing is the owner's yet, and the name service may be what held the last supervisor.
        if progress.get("prepared") or os.path.lexists(plan["tmpdir"]):
            with suppress(CannotStart):
                watch.owner = JobOwner(plan["user"], plan["group"])
        if "status" in progress:
            return
        lost = Progress(
            status=NODE_LOST if progress.get("launched") else RETRY, note="the node was restarted"
        )
        if not rebooted:
            note = ": ".join(filter(None, ["the node lost the job's supervisor", progress.get("crash")]))
            lost |= Progress(note=note, fault="node")
        watch.turn()  # the MOM may have a verdict of its own
        watch.note(watch.verdict or lost)

    def _finish(self) -> None:
        progress = self._progress
        if self._plan["epilogue"] and progress.get("launched") and not progress.get("epilogue_begun"):
            with suppress(OSError):
                self._watch.commit(Progress(epilogue_begun=True))
            with suppress(OSError):
                self._side_programs.epilogue()
        self._watch.note(Progress(exited=True))
        self._watch.tell()

    def _deliver(self) -> None:
        watch = self._watch
        progress = self._progress
        files = self._plan["terms"]["files"]
        spooled = output.due(progress, [stream["spool"] for stream in files["streams"]])
        watch.note(Progress(deliveries=progress.get("deliveries", 0) + 1, spooled=spooled))
        watch.write()
        notes = [progress.get("note", ""), self._close_spools()]
        if watch.owner and progress["deliveries"] <= _MAX_DELIVERIES:
            final = bool(watch.delivery_is_final)
            succeeded = progress["status"] == 0
            delivery = Delivery(final, succeeded, self._plan["umask"], spooled, self._discard, watch.turn)
            result = self._side_programs.copier(watch.owner).deliver(delivery)
            if not progress.get("prepared"):
                result["written"] = False
        else:
            result = output.keep_all(spooled, files["undelivered"])
        result["note"] = "; ".join(filter(None, [*notes, result["note"]]))
        watch.note(result | Progress(delivered=True))
        watch.tell()

    def _close_spools(self) -> str:
        """Returns a warning about what they hold."""
        owner = self._watch.owner
        warning = ""
        for descriptor, spool in self._tasks.spools.items():
            assert owner
            with suppress(OSError):
                if output.is_full(os.path.dirname(spool)):
                    warning = "the node's spool is full, so output may be missing"
                output.restore(owner, descriptor, spool, self._plan["umask"], self._watch.turn)
        self._tasks.close_output()
        return warning

    def _discard(self, spool: str) -> None:
        """The record comes first, or a later supervisor would take the file for lost."""
        self._watch.note(Progress(spooled=[other for other in self._progress["spooled"] if other != spool]))
        self._watch.write()
        with suppress(OSError):
            os.unlink(spool)

    def _clear_away(self) -> None:
        plan = self._plan
        owner = self._watch.owner
        self._kill_all()
        self._watch.active = False
        self._tasks.hang_up(SIGNALLED + signal.SIGKILL, logged_out=False)
        self._tasks.close_output()
        os.chdir("/")
        workspace.remove_files(plan)
        self._side_programs.remove_private_folders()
        if owner:
            if not workspace.remove_if_empty(plan["tmpdir"]):
                self._side_programs.copier(owner).remove(plan["tmpdir"])
                workspace.remove_if_empty(plan["tmpdir"])
            # After a failed stage-out, the sandbox holds the only copy.
            if plan["sandbox"] and plan["first"] and self._progress.get("copied", True):
                self._side_programs.copier(owner).remove(workspace.job_directory(plan, owner))
        self._kill_all()
        self._tasks.release()
        with suppress(FileNotFoundError):
            os.unlink(plan["record"])


def _as_failed_start(error: Exception) -> CannotStart:
    if isinstance(error, CannotStart):
        return error
    if isinstance(error, OSError):
        kind = CannotStart if error.errno == errno.EDQUOT else NodeFault
        return kind(f"cannot set the job up: {error}")
    traceback.print_exception(error)
    # Whether every job would meet it is for the node's check to show.
    return CannotStart(_describe(error), RETRY, "job")


def _describe(error: Exception) -> str:
    return f"internal error: {type(error).__name__}: {error}"[:300]
