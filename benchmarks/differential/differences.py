"""Run commands on both systems, and name the ways in which the results differ."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.differential.commands import Command
from benchmarks.differential.launch import Outcome
from benchmarks.differential.systems import State, System

ABSENT = "(absent)"
# OpenPBS gives these to every job. They are reported once, or no sequence would get past its first qsub.
IN_EVERY_JOB = "job Variable_List.PBS_O_INTERACTIVE_"


class Difference(NamedTuple):
    subject: str  # "reply", "output", a type of object, or a type and an attribute: "job Priority"
    openpbs: str
    pbspy: str

    def kind(self, command: Command) -> str:
        """The same for differences that probably have one cause."""
        program = command.words[0]
        if self.subject == "reply":
            return f"{program}: {_outline(self.openpbs)} | {_outline(self.pbspy)}"
        if self.subject == "output":
            return f"{program}: output"
        how = (
            "only in pbspy"
            if self.openpbs == ABSENT
            else "only in OpenPBS"
            if self.pbspy == ABSENT
            else "differs"
        )
        return f"{self.subject.partition('.')[0]}: {how}"


def _outline(reply: str) -> str:
    """The status and the first words of the message, without names and values."""
    status, _, message = reply.partition(" ")
    message = re.sub(r"^(qmgr obj=.*?svr=\S+|\w+:) ", "", message.partition("\n")[0])
    return " ".join([status, *re.findall(r"(?<!\S)-?[A-Za-z]+(?![^\s:,])", message.partition(": ")[0])[:5]])


def between_outcomes(openpbs: Outcome, pbspy: Outcome) -> Iterator[Difference]:
    if (openpbs.status, openpbs.err) != (pbspy.status, pbspy.err):
        yield Difference("reply", *(f"{each.status} {each.err}".strip() for each in (openpbs, pbspy)))
    elif openpbs.out != pbspy.out:
        theirs, ours = openpbs.out.splitlines(), pbspy.out.splitlines()
        only = [line for line in theirs if line not in ours], [line for line in ours if line not in theirs]
        yield Difference("output", *map("\n".join, only if any(only) else (theirs, ours)))


def between_states(openpbs: State, pbspy: State) -> Iterator[tuple[str, Difference]]:
    """Each with the name of its object."""
    for key in sorted(openpbs.keys() | pbspy.keys()):
        kind, name = key
        if key not in openpbs or key not in pbspy:
            yield name, Difference(kind, *(name if key in each else ABSENT for each in (openpbs, pbspy)))
            continue
        for attribute in sorted(openpbs[key].keys() | pbspy[key].keys()):
            theirs, ours = (each[key].get(attribute, ABSENT) for each in (openpbs, pbspy))
            if theirs != ours:
                yield name, Difference(f"{kind} {attribute}", theirs, ours)


class Step(NamedTuple):
    command: Command
    outcomes: list[Outcome]
    differences: list[Difference]
    changed: bool  # the state of either system
    diverged: bool
    # OpenPBS's states.
    before: State
    after: State
    earlier: tuple[Command, ...]


class Pair:
    def __init__(self, openpbs: System, pbspy: System) -> None:
        self.systems = openpbs, pbspy
        self.states = self.read_states()
        # What differs before any command is reported once, and not held against every command.
        self.at_first = set(between_states(*self.states))
        self.standing = {(name, each.subject) for name, each in self.at_first}
        self.in_every_job: set[Difference] = set()
        self.history: tuple[Command, ...] = ()

    def read_states(self) -> list[State]:
        return [system.state() for system in self.systems]

    def reset(self) -> None:
        for system in self.systems:
            system.reset()
        self.history = ()
        self.states = self.read_states()
        # OpenPBS's counts of jobs can go wrong for good. What a reset leaves unequal is not compared.
        self.standing = {(name, each.subject) for name, each in between_states(*self.states)}

    def step(self, command: Command) -> Step:
        outcomes = [system.run(command) for system in self.systems]
        before, self.states = self.states, self.read_states()
        in_state = [
            each for name, each in between_states(*self.states) if (name, each.subject) not in self.standing
        ]
        self.in_every_job |= {each for each in in_state if each.subject.startswith(IN_EVERY_JOB)}
        in_state = [each for each in in_state if each not in self.in_every_job]
        # Where only one system obeyed, the states differ as a matter of course.
        one_refused = bool(outcomes[0].status) != bool(outcomes[1].status)
        found = [*between_outcomes(*outcomes), *([] if one_refused else _without_counters(in_state))]
        changed = before != self.states
        step = Step(
            command, outcomes, found, changed, bool(in_state), before[0], self.states[0], self.history
        )
        self.history += (command,)
        return step

    def shows(self, kind: str, commands: Sequence[Command]) -> Difference | None:
        """The difference of that kind, if the last command gives one after a fresh start."""
        self.reset()
        for command in commands[:-1]:
            if self.step(command).diverged:
                return None
        return next(
            (each for each in self.step(commands[-1]).differences if each.kind(commands[-1]) == kind), None
        )


def _without_counters(differences: list[Difference]) -> list[Difference]:
    """The counts of jobs follow from the jobs, and matter only if nothing else differs."""
    return [
        each for each in differences if not each.subject.endswith((" total_jobs", " state_count"))
    ] or differences
