"""A run's life on one node, from top to bottom. None of it needs the MOM until the files are to go."""

import os
import signal
import time
from contextlib import suppress

from pbspy.mom.supervisor import launch, output, processes, workspace
from pbspy.mom.supervisor.account import PLAIN_PATH, Account, CannotStart, spawn
from pbspy.mom.supervisor.plan import NODE_LOST, RETRY, SCRIPT_TASK, SIGNALLED, Command, Plan, Progress
from pbspy.mom.supervisor.post import Post
from pbspy.mom.supervisor.staging import Courier
from pbspy.mom.supervisor.tasks import exit_status
from pbspy.mom.supervisor.watch import Forgotten, Watch

_KILL_PAUSE = 0.05
_MAX_DELIVERIES = 2
_MAX_COMPLAINT = 300


class Life:
    def __init__(self, post: Post, plan: Plan) -> None:
        self._watch = Watch(post, plan)
        self._plan, self._tasks, self._progress = plan, self._watch.tasks, self._watch.progress
        self._forgotten = False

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
            self._forgotten = True
            self._clear_away()

    def _run(self) -> None:
        watch = self._watch
        watch.note(Progress(boot=processes.boot_id()))
        watch.write()
        try:
            if not watch.until(lambda: watch.stopping, 0):
                owner = watch.owner = Account(self._plan["user"], self._plan["group"])
                self._prepare(owner)
                self._launch(owner)
        except CannotStart as error:
            self._fail(str(error), error.status)
        except OSError as error:
            self._fail(f"cannot set the job up: {error}", RETRY)
        if watch.active:
            self._supervise()
        own = (
            self._tasks.statuses.get(SCRIPT_TASK, SIGNALLED + signal.SIGTERM) if self._plan["first"] else None
        )
        logged_out = not (watch.stopping or watch.verdict or self._plan["executable"])
        self._tasks.hang_up(watch.verdict.get("status") or own or 0, logged_out)
        # PBS records 0 for an interactive job, whatever it returned; `pbspy run` keeps the truth.
        if self._plan["caller"] and not self._plan["caller"].get("run") and not watch.stopping:
            own = 0
        watch.note(Progress(status=own, used=self._tasks.meter.used()) | watch.verdict)

    def _fail(self, reason: str, status: int) -> None:
        if not self._watch.stopping:
            self._tasks.write(1, os.fsencode(f"pbs_mom: {reason}\n"))
            self._watch.verdict |= Progress(status=status, note=reason)

    def _prepare(self, owner: Account) -> None:
        plan, watch = self._plan, self._watch
        self._progress["directory"] = workspace.job_directory(plan, owner)
        workspace.create(plan, owner)
        if self._tasks.cgroup:
            self._tasks.cgroup.create()
            self._tasks.cgroup.restrict(plan["terms"]["limits"])
        courier = self._courier(owner)
        if complaint := courier.stage_in():
            watch.verdict |= Progress(stagein_failed=not watch.stopping)
            raise CannotStart(complaint, RETRY)
        self._tasks.open_output(owner)
        if plan["prologue"] and (status := self._site_script(plan["prologue"])) != 0:
            reason = (
                "the prologue timed out" if status is None else f"the prologue failed with status {status}"
            )
            raise CannotStart(reason) if status == 1 else CannotStart(reason, RETRY)
        if plan["first"]:
            workspace.enter(plan, owner)
        directory = self._progress["directory"]
        watch.note(Progress(prepared=True, directory=directory, stagein_folders=courier.folders))

    def _launch(self, owner: Account) -> None:
        plan, watch, terminal = self._plan, self._watch, self._tasks.terminal
        variables = launch.environment(plan, owner, self._progress["directory"])
        command = launch.job_command(plan, variables | ({"TERM": terminal.kind} if terminal else {}))
        if plan["gated"]:
            watch.proposal = command
            watch.tell()
            watch.until(lambda: watch.approved or watch.stopping)
            command, watch.proposal = (watch.approved or {}).get("command", command), None
        if watch.until(lambda: watch.stopping, 0):
            return
        # The one flush in a short run's life: after it, not even a power cut can start the run twice.
        watch.commit(Progress(launched=True))
        watch.activate()
        session = self._start_script(command, owner, variables["SHELL"]) if plan["first"] else None
        if session and (leader := processes.look_up(session)):
            watch.note(Progress(session=session, session_started=leader.started))
        watch.tell()
        if plan["terms"]["suspended"]:
            self._tasks.meter.set_running(False)
            self._tasks.family.freeze()

    def _start_script(self, command: Command, owner: Account, shell: str) -> int | None:
        if self._tasks.terminal:
            source = os.dup(self._tasks.terminal.device)
        elif self._plan["executable"]:
            source = os.open(os.devnull, os.O_RDONLY)
        else:
            source = launch.shell_input(self._plan, shell)
        try:
            return self._tasks.start(SCRIPT_TASK, command, owner, source)
        finally:
            os.close(source)

    def _supervise(self) -> None:
        watch, tasks = self._watch, self._tasks

        def hung_up() -> bool:
            return tasks.terminal is not None and tasks.terminal.hung_up

        watch.until(lambda: watch.stopping or tasks.statuses.get(SCRIPT_TASK) is not None or hung_up())
        if tasks.statuses.get(SCRIPT_TASK) is None:
            watch.stopping = True
            tasks.sample()
            tasks.meter.set_running(True)
            tasks.family.signal(signal.SIGCONT, signal.SIGTERM, *[signal.SIGHUP] * bool(tasks.terminal))
            watch.until(lambda: not tasks.any_left(), self._plan["kill_delay"])
        elif tasks.cgroup and tasks.cgroup.out_of_memory:
            watch.enforce(only="mem")
        self._kill_all()
        tasks.meter.set_running(False)
        watch.active = False
        watch.tell_of_tasks()

    def _kill_all(self) -> None:
        while self._tasks.any_left():
            self._tasks.kill()
            self._pause(_KILL_PAUSE)

    def _pause(self, seconds: float) -> None:
        """Wait for a child to end, at most. Once the run is forgotten, a repeated order changes nothing."""
        try:
            self._watch.turn(seconds)
        except Forgotten:
            if not self._forgotten:
                raise

    def _take_over(self) -> None:
        """The run's first supervisor is gone, and with it any knowledge of how the script ended."""
        progress = self._progress
        with suppress(CannotStart):
            self._watch.owner = Account(self._plan["user"], self._plan["group"])
        if progress["boot"] == processes.boot_id():
            leader = (progress["session"], progress["session_started"]) if "session" in progress else None
            if self._tasks.cgroup:
                self._tasks.cgroup.kill()
            while left := processes.survivors(self._plan["cookie"], leader):
                for process in left:
                    processes.send(process, signal.SIGKILL)
                time.sleep(_KILL_PAUSE)
        if "status" not in progress:
            status = NODE_LOST if progress.get("launched") else RETRY
            self._watch.note(Progress(status=status, note="the node lost the job's supervisor"))

    def _finish(self) -> None:
        progress = self._progress
        if self._plan["epilogue"] and progress.get("launched") and not progress.get("epilogue_begun"):
            with suppress(OSError):
                self._watch.commit(Progress(epilogue_begun=True))
            used = progress.get("used") or self._tasks.meter.used()
            job, user, group, name, limits, queue, account = self._plan["epilogue"][1:]
            spent = f"cpupercent={used['cpupercent']},cput={_clock(used['cput'])},mem={used['mem'] >> 10}kb"
            spent += f",vmem={used['vmem'] >> 10}kb,walltime={_clock(used['walltime'])}"
            session, status = str(progress.get("session", 0)), str(progress["status"])
            arguments = [job, user, group, name, session, limits, spent, queue, account, status]
            with suppress(OSError):
                self._site_script([self._plan["epilogue"][0], *arguments])
        self._watch.note(Progress(exited=True))
        self._watch.tell()

    def _site_script(self, arguments: list[str]) -> int | None:
        """Run the prologue or epilogue, with the MOM's rights and nothing of the job's environment."""
        environment = {"PATH": f"{PLAIN_PATH}:/usr/sbin:/sbin:{self._plan['commands']}"}
        for name in "PBS_CONF_FILE", "PBS_JOBID", "PBS_NODEFILE", "TMPDIR":
            environment[name] = self._plan["environment"][name]
        command = Command(program=arguments[0], arguments=arguments, environment=environment)
        os.chdir(os.path.dirname(arguments[0]))
        with open(os.devnull, "r+b", buffering=0) as nothing:
            outputs = self._tasks.outputs if self._tasks.has_output else (nothing.fileno(),) * 2
            pid = spawn(command, None, (nothing.fileno(), *outputs), 0o022)
        return self._wait_for(pid, self._plan["script_timeout"])

    def _wait_for(self, pid: int, seconds: float) -> int | None:
        """A helper's status, or None if it was killed for taking too long or because the run was stopped."""
        deadline = time.monotonic() + seconds
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            cancelled = self._watch.stopping and "status" not in self._progress and not self._forgotten
            if cancelled or time.monotonic() >= deadline:
                os.killpg(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                return None
            self._pause(deadline - time.monotonic())
        return exit_status(ended[1])

    def _courier(self, owner: Account) -> Courier:
        def run(command: Command) -> str:
            os.chdir("/")
            with open(os.memfd_create("complaint"), "r+b", buffering=0) as said, open(os.devnull) as nothing:
                try:
                    pid = spawn(command, owner, (nothing.fileno(), said.fileno(), said.fileno()))
                except OSError as error:
                    return f"cannot execute {command['program']}: {error.strerror}"
                limit, began = self._plan.get("copy_timeout", float("inf")), time.monotonic()
                status = self._wait_for(pid, limit)
                if status is None and time.monotonic() >= began + limit:
                    return f"{command['program']} took over {limit} s, the node's $stagealarm"
                words = os.pread(said.fileno(), _MAX_COMPLAINT, 0).decode(errors="replace").split()
            return "" if status == 0 else " ".join(words) or f"{command['program']} failed"

        directory, folders = (
            workspace.job_directory(self._plan, owner),
            self._progress.get("stagein_folders", []),
        )
        files = self._plan["terms"]["files"]
        if "status" in self._progress and not self._progress.get("prepared"):
            files = files | {"stagein": [], "stageout": []}
        return Courier(owner, files, directory, run, folders)

    def _deliver(self) -> None:
        watch, progress, files = self._watch, self._progress, self._plan["terms"]["files"]
        self._tasks.close_output()
        watch.note(Progress(deliveries=progress.get("deliveries", 0) + 1))
        watch.write()
        if watch.owner and progress["deliveries"] <= _MAX_DELIVERIES:
            final, succeeded = bool(watch.delivery_is_final), progress["status"] == 0
            result = self._courier(watch.owner).deliver(final, succeeded, self._plan["umask"], watch.turn)
            result["written"] &= bool(progress.get("prepared"))
        else:
            spooled = [stream for stream in files["streams"] if os.path.exists(stream["spool"])]
            kept = " and ".join(output.keep(stream, files["undelivered"]) for stream in spooled)
            result = Progress(copied=not kept, written=False, note=kept and f"output is kept as {kept}")
        result["note"] = "; ".join(filter(None, [progress.get("note"), result["note"]]))
        watch.note(result | Progress(delivered=True))
        watch.tell()

    def _clear_away(self) -> None:
        plan, owner = self._plan, self._watch.owner
        self._kill_all()
        self._watch.active = False
        self._tasks.hang_up(SIGNALLED + signal.SIGKILL, logged_out=False)
        self._tasks.close_output()
        os.chdir("/")
        workspace.remove_files(plan)
        if owner:
            if not workspace.remove_if_empty(plan["tmpdir"]):
                self._courier(owner).remove(plan["tmpdir"])
                workspace.remove_if_empty(plan["tmpdir"])
            # After a failed stage-out, the sandbox holds the only copy.
            if plan["sandbox"] and plan["first"] and self._progress.get("copied", True):
                self._courier(owner).remove(workspace.job_directory(plan, owner))
        self._kill_all()
        if self._tasks.cgroup:
            self._tasks.cgroup.remove()
        with suppress(FileNotFoundError):
            os.unlink(plan["record"])


def _clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
