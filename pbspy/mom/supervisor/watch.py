"""What goes on throughout a run's life: obeying the MOM, measuring, saving and reporting."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import assert_never

from pbspy.mom.supervisor import asking, launch, messages, record, workspace
from pbspy.mom.supervisor.account import JobOwner
from pbspy.mom.supervisor.mailbox import Mailbox
from pbspy.mom.supervisor.plan import OVER_LIMIT, ExecCommand, PlanTerms, Progress, RunPlan
from pbspy.mom.supervisor.tasks import Tasks

SAVE_INTERVAL = 5.0
_FIRST_SAMPLE = 0.5
_LIMITED_SAMPLE = 1.0
_SYNC_DELAY = 0.5
_LONGEST_OBEDIENCE = 0.2  # a stream of orders must not keep the limits from being checked


class Forgotten(Exception):
    """The run is over, whatever it was doing."""


class RunWatch:
    def __init__(self, mailbox: Mailbox, plan: RunPlan) -> None:
        self.plan = plan
        self.tasks = Tasks(plan)
        self.progress = record.progress_in(record.read(plan["record"]))
        self.owner: JobOwner | None = None
        self.active = False  # between the launch and the death of the last process
        self.proposal: ExecCommand | None = None
        self.approved: ExecCommand | None = None
        self.stopping = False
        self.forgotten = False
        self.verdict: Progress = {}  # replaces the script's own status
        self.delivery_is_final: bool | None = None
        self._mailbox = mailbox
        self._spawned: dict[str, int] = {}  # tasks by ticket
        self._unwritten: Progress = {}
        self._next_sample = self._next_save = time.monotonic() + SAVE_INTERVAL

    @property
    def has_mom(self) -> bool:
        return self._mailbox.connected

    def note(self, facts: Progress) -> None:
        """They are written at the next `write` or `tell`."""
        self.progress |= facts
        self._unwritten |= facts

    def write(self) -> None:
        # On a full disk the MOM must still hear how the run ended.
        with suppress(OSError):
            if self._unwritten:
                record.append(self.plan["record"], self._unwritten)
            self._unwritten = {}

    def commit(self, facts: Progress) -> None:
        """Make these facts survive a power cut before they are acted on, or raise OSError."""
        record.append(self.plan["record"], self._unwritten | facts, durable=True)
        self.progress |= facts
        self._unwritten = {}

    def tell(self, *, of_all_tasks: bool = False) -> None:
        if self._unwritten.keys() & {"exited", "delivered"}:
            # Usually the server has the news, and the run is forgotten, before this flush is due.
            self._next_save = min(self._next_save, time.monotonic() + _SYNC_DELAY)
        self.write()
        news = messages.ProgressNews(progress=self.progress, proposal=self.proposal)
        if of_all_tasks:
            news["tasks"] = list(self.tasks.statuses.items())
        self._mailbox.send(news)

    def activate(self) -> None:
        self.active = True
        self.tasks.meter.set_running(True)
        self._next_sample = time.monotonic() + _FIRST_SAMPLE

    def until(self, done: Callable[[], object], seconds: float = float("inf")) -> bool:
        deadline = time.monotonic() + seconds
        self._obey()
        while not done():
            if time.monotonic() >= deadline:
                return False
            self.turn(deadline - time.monotonic())
        return True

    def turn(self, seconds: float = 0) -> None:
        tasks = self.tasks
        now = time.monotonic()
        seconds = min(seconds, self._next_save - now)
        if self.active:
            seconds = min(seconds, self._next_sample - now, self._walltime_left())
        self._mailbox.wait(
            0 if self._mailbox.orders else seconds, tasks.terminal.watches() if tasks.terminal else {}
        )
        self._obey()
        tasks.in_place_writer.go_on()
        if self.active:
            tasks.reap()
            if time.monotonic() >= self._next_sample or self._walltime_left() <= 0:
                self._sample()
        if time.monotonic() >= self._next_save:
            self._save()
        self.tell_of_tasks()

    def pause(self, seconds: float) -> None:
        """Wait for a child to end, at most. Once the run is forgotten, a repeated order changes nothing."""
        try:
            self.turn(seconds)
        except Forgotten:
            if not self.forgotten:
                raise

    def tell_of_tasks(self) -> None:
        if self.tasks.news:
            ended = [(task, self.tasks.statuses[task]) for task in self.tasks.news]
            self._mailbox.send(messages.TaskNews(tasks=ended))
            self.tasks.news.clear()

    def enforce(self, only: str = "") -> None:
        limits = self.plan["terms"]["limits"]
        over = self.tasks.meter.exceeded(limits)
        if over and not self.stopping and only in ("", over[0]):
            self.tasks.write(1, f"=>> PBS: job killed: {over[1]}\n".encode())
            self.stopping = True
            self.verdict = Progress(status=OVER_LIMIT[over[0]])
            if over[0] == "pmem":  # it shares its status with mem
                self.verdict["note"] = over[1]

    def _walltime_left(self) -> float:
        terms = self.plan["terms"]
        if self.stopping or terms["suspended"] or "walltime" not in terms["limits"]:
            return float("inf")
        return terms["limits"]["walltime"] - self.tasks.meter.walltime

    def _sample(self) -> None:
        self.tasks.sample()
        self.enforce()
        limited = (
            self.plan["terms"]["limits"].keys() & {"mem", "vmem", "pmem", "cput"} or self.tasks.tree.attached
        )
        longest = _LIMITED_SAMPLE if limited else SAVE_INTERVAL
        pause = min(longest, max(_FIRST_SAMPLE, self.tasks.meter.walltime / 2))
        self._next_sample = time.monotonic() + pause

    def _save(self) -> None:
        self._next_save = time.monotonic() + SAVE_INTERVAL
        if self.active:
            self._sample()
            self.progress["used"] = self.tasks.meter.used()
        try:
            record.save_usage(self.plan["record"], self.progress.get("used") or self.tasks.meter.used())
        except FileNotFoundError:
            raise Forgotten from None  # the MOM's home has been removed
        except OSError:
            pass
        self.tell()

    def _obey(self) -> None:
        deadline = time.monotonic() + _LONGEST_OBEDIENCE
        while (order := self._mailbox.next_order()) is not None:
            self._carry_out(order)
            if self.active and time.monotonic() > deadline:
                return

    def _carry_out(self, order: messages.ToSupervisor) -> None:
        match order["do"]:
            case "take":
                self._mailbox.orders.extendleft(reversed(order["standing"]))
                if not any(standing["do"] == "amend" for standing in order["standing"]):
                    self._amend(order["plan"]["terms"])
                self.tell(of_all_tasks=True)
            case "launch":
                self.approved = order["command"]
            case "amend":
                self._amend(order["terms"])
            case "stop":
                self.stopping = True
                if not self.verdict:
                    self.verdict = order["verdict"]
            case "signal":
                if self.active:
                    self.tasks.tree.signal(order["number"])
            case "write":
                self.tasks.write(order["stream"], order["data"].encode("latin-1"))
            case "deliver":
                self.delivery_is_final = order["final"]
            case "ask":
                self._reply_to(order)
            case "forget":
                raise Forgotten
            case _:
                assert_never(order)

    def _reply_to(self, order: messages.AskOrder) -> None:
        answer = None
        question = asking.for_supervisor(order["question"])
        if question is None:
            self._mailbox.refuse(f"the question {order['question'][0]!r}")
        else:
            answer = self._answer(question)
        self._mailbox.send(messages.QuestionReply(number=order["number"], answer=answer))

    def _amend(self, terms: PlanTerms) -> None:
        old = self.plan["terms"]
        self.plan["terms"] = terms
        # A stage-in may take hours, and the node file and the cgroup are made before it.
        if not (self.tasks.is_confined or self.progress.get("prepared")):
            return
        with suppress(OSError):
            if (terms["nodes"], terms.get("repeats")) != (old["nodes"], old.get("repeats")):
                workspace.rewrite_node_file(self.plan)
        if self.progress.get("exited"):
            return
        if self.tasks.cgroup:
            # cgroup v1 refuses a limit below what the job holds; the next sample then ends the job.
            with suppress(OSError):
                self.tasks.cgroup.restrict(terms)
        if self.active and not self.stopping and terms["suspended"] != old["suspended"]:
            self.tasks.meter.set_running(not terms["suspended"])
            if terms["suspended"]:
                self.suspend()
                self._next_save = time.monotonic()
            else:
                self.tasks.tree.signal(self.plan.get("resume_signal", signal.SIGCONT))

    def suspend(self) -> None:
        number = self.plan.get("suspend_signal", signal.SIGSTOP)
        if number == signal.SIGSTOP:
            self.tasks.tree.freeze()
        else:
            self.tasks.tree.signal(number)

    def _answer(self, question: asking.ForSupervisor) -> object:
        tasks = self.tasks
        match question:
            case asking.RelayOutput():
                return tasks.relay(question.mom, question.stream, question.offset, question.data)
            case asking.FindSpawned():
                return self._spawned.get(question.ticket)
            case asking.ListTasks():
                return list(tasks.statuses)
            case asking.KnowsTask():
                return question.task in tasks.statuses
            case asking.SignalTask():
                return tasks.signal_task(question.task, question.number)
            case asking.PublishData():
                return tasks.publish(question.task, question.name, question.data)
            case asking.FetchPublished():
                return tasks.published(question.task, question.name)
        # The others are only for a run that is under way.
        if self.owner is None or not self.active or self.stopping:
            return None
        match question:
            case asking.TaskEnvironment():
                return launch.environment(self.plan, self.owner, self.progress["directory"])
            case asking.StartTask():
                if question.ticket not in self._spawned:
                    self._spawned[question.ticket] = self._spawn(question.command, self.owner)
                return self._spawned[question.ticket]
            case asking.AttachProcess():
                self._next_sample = time.monotonic()
                return tasks.attach(question.pid, self.owner)
            case asking.AdoptLogin():
                self._next_sample = time.monotonic()
                return tasks.adopt_login(question.pid, question.started)
            case asking.OwnersUid():
                return self.owner.uid
            case _:
                assert_never(question)

    def _spawn(self, command: ExecCommand, owner: JobOwner) -> int:
        task = self.tasks.new_number()
        command["environment"]["PBS_TASKNUM"] = f"{task:08X}"
        try:
            with open(os.devnull, "rb", buffering=0) as nothing:
                self.tasks.start(
                    task, command, owner, nothing.fileno(), workspace.task_folders(self.plan, owner)
                )
        except OSError as error:
            self.tasks.fail(task, f"cannot start {command['program']}: {error}")
        if self.plan["terms"]["suspended"]:
            self.suspend()
        return task
