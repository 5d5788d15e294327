"""What goes on throughout a run's life: obeying the MOM, measuring, saving and reporting."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pbspy.mom.supervisor import launch, record, workspace
from pbspy.mom.supervisor.account import Account
from pbspy.mom.supervisor.plan import OVER_LIMIT, Command, Plan, Progress, Terms
from pbspy.mom.supervisor.post import Post
from pbspy.mom.supervisor.tasks import Tasks

SAVE_INTERVAL = 5.0
_FIRST_SAMPLE = 0.5
_LIMITED_SAMPLE = 1.0
_SYNC_DELAY = 0.5
_LONGEST_OBEDIENCE = 0.2  # a stream of orders must not keep the limits from being checked


class Forgotten(Exception):
    """The run is over, whatever it was doing."""


class Watch:
    def __init__(self, post: Post, plan: Plan) -> None:
        self.plan, self.tasks = plan, Tasks(plan)
        self.progress = record.progress_in(record.read(plan["record"]))
        self.owner: Account | None = None
        self.active = False  # between the launch and the death of the last process
        self.proposal: Command | None = None
        self.approved: dict[str, Any] | None = None
        self.stopping = False
        self.forgotten = False
        self.verdict: Progress = {}  # replaces the script's own status
        self.delivery_is_final: bool | None = None
        self._post = post
        self._spawned: dict[str, int] = {}  # tasks by ticket
        self._unwritten: Progress = {}
        self._next_sample = self._next_save = time.monotonic() + SAVE_INTERVAL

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

    def tell(self, **more: object) -> None:
        if self._unwritten.keys() & {"exited", "delivered"}:
            # Usually the server has the news, and the run is forgotten, before this flush is due.
            self._next_save = min(self._next_save, time.monotonic() + _SYNC_DELAY)
        self.write()
        self._post.send(progress=self.progress, proposal=self.proposal, **more)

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
        tasks, now = self.tasks, time.monotonic()
        seconds = min(seconds, self._next_save - now)
        if self.active:
            seconds = min(seconds, self._next_sample - now, self._walltime_left())
        self._post.wait(
            0 if self._post.orders else seconds, tasks.terminal.watches() if tasks.terminal else {}
        )
        self._obey()
        tasks.scribe.go_on()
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
            self._post.send(tasks=[(task, self.tasks.statuses[task]) for task in self.tasks.news])
            self.tasks.news.clear()

    def enforce(self, only: str = "") -> None:
        limits = self.plan["terms"]["limits"]
        over = self.tasks.meter.exceeded(limits)
        if over and not self.stopping and only in ("", over[0]):
            self.tasks.write(1, f"=>> PBS: job killed: {over[1]}\n".encode())
            self.stopping, self.verdict = True, Progress(status=OVER_LIMIT[over[0]])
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
            self.plan["terms"]["limits"].keys() & {"mem", "vmem", "pmem", "cput"}
            or self.tasks.family.attached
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
        while self._post.orders and not (self.active and time.monotonic() > deadline):
            match self._post.orders.popleft():
                case {"do": "take", "plan": plan, "standing": standing}:
                    self._post.orders.extendleft(reversed(standing))
                    if not any(order["do"] == "amend" for order in standing):
                        self._amend(plan["terms"])
                    self.tell(tasks=list(self.tasks.statuses.items()))
                case {"do": "launch"} as order:
                    self.approved = order
                case {"do": "amend", "terms": terms}:
                    self._amend(terms)
                case {"do": "stop", "verdict": verdict}:
                    self.stopping, self.verdict = True, self.verdict or verdict
                case {"do": "signal", "number": number} if self.active:
                    self.tasks.family.signal(number)
                case {"do": "write", "stream": stream, "data": data}:
                    self.tasks.write(stream, data.encode("latin-1"))
                case {"do": "deliver", "final": final}:
                    self.delivery_is_final = final
                case {"do": "ask", "number": number, "question": question}:
                    self._post.send(number=number, answer=self._answer(question))
                case {"do": "forget"}:
                    raise Forgotten

    def _amend(self, terms: Terms) -> None:
        old, self.plan["terms"] = self.plan["terms"], terms
        if not self.progress.get("prepared") or self.progress.get("exited"):
            return
        with suppress(OSError):
            if (terms["nodes"], terms.get("repeats")) != (old["nodes"], old.get("repeats")):
                workspace.rewrite_node_file(self.plan)
            if self.tasks.cgroup:
                self.tasks.cgroup.restrict(terms["limits"])
        if self.active and not self.stopping and terms["suspended"] != old["suspended"]:
            self.tasks.meter.set_running(not terms["suspended"])
            if terms["suspended"]:
                self.tasks.family.freeze()
            else:
                self.tasks.family.signal(signal.SIGCONT)

    def _answer(self, question: list[Any]) -> object:
        tasks, owner = self.tasks, self.owner if self.active and not self.stopping else None
        match question:
            case ["relay", mom, stream, offset, data]:
                return tasks.relay(mom, stream, offset, data)
            case ["environment"] if owner:
                return launch.environment(self.plan, owner, self.progress["directory"])
            case ["spawn", ticket, command] if owner:
                if ticket not in self._spawned:
                    self._spawned[ticket] = self._spawn(command, owner)
                return self._spawned[ticket]
            case ["spawned", ticket]:
                return self._spawned.get(ticket)
            case ["attach", pid] if owner:
                self._next_sample = time.monotonic()
                return tasks.attach(pid, owner)
            case ["uid"] if owner:
                return owner.uid
            case ["tasks"]:
                return list(tasks.statuses)
            case ["knows", task]:
                return task in tasks.statuses
            case ["signal", task, number]:
                return tasks.signal_task(task, number)
            case ["publish", task, name, data]:
                return tasks.publish(task, name, data)
            case ["published", task, name]:
                return tasks.published(task, name)
        return None

    def _spawn(self, command: Command, owner: Account) -> int:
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
            self.tasks.family.freeze()
        return task
