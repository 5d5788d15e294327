"""Run seeded commands on pbspy and on an installed OpenPBS, and report how they differ. It needs root.

The OpenPBS must be on this host, fresh and disposable: its jobs are deleted and its settings change.
"""

import argparse
import operator
import os
import pwd
import random
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks import rig
from benchmarks.differential.commands import Command, Generator
from benchmarks.differential.differences import Difference, Pair, Step
from benchmarks.differential.documented import RULES, TWO_FAULTS
from benchmarks.differential.rules import rule_for
from benchmarks.differential.systems import System
from pbspy.ifl.errors import PbsError

DOCS = Path(__file__).resolve().parents[2] / "docs"
LONGEST_SEQUENCE = 30


@dataclass
class Finding:
    commands: list[Command]
    difference: Difference
    count: int = 0


def size(commands: list[Command]) -> tuple[int, int]:
    return len(commands), sum(len(command.words) for command in commands)


def ends_sequence(step: Step) -> bool:
    rules = (rule_for(RULES, step, each) for each in step.differences)
    return step.diverged or any(rule and rule.lasting for rule in rules)


class Run:
    def __init__(self, pair: Pair) -> None:
        self.pair = pair
        self.programs: Counter[str] = Counter()
        self.documented: Counter[tuple[str, str]] = Counter()
        self.findings: dict[str, Finding] = {}
        self.unclean: Counter[tuple[str, str]] = Counter()
        self.sequences = 0
        self.parts = 0
        self.excused = 0

    def sequence(self, seed: str, most: int) -> None:
        """It ends when the states differ, so that one difference does not cause others."""
        self.pair.reset()
        self.sequences += 1
        self.unclean.update(self.pair.standing - {(name, each.subject) for name, each in self.pair.at_first})
        generator = Generator(random.Random(seed))
        for _ in range(most):
            command = generator.next()
            step = self.pair.step(command)
            self.programs[command.words[0]] += 1
            if any(map(ends_sequence, [step, *self.note(step)])):
                return
            if all(command.label in system.ids for system in self.pair.systems):
                generator.labels.append(command.label)

    def note(self, step: Step) -> list[Step]:
        """Returns the simpler commands that it ran to judge this one."""
        rules = {each: rule_for(RULES, step, each) for each in step.differences}
        tried = list[Step]()
        if not all(rules.values()) and self.has_two_faults(step, tried):
            rules = dict.fromkeys(rules, TWO_FAULTS)
        self.documented.update({(rule.page, rule.quote) for rule in rules.values() if rule})
        if rules and all(rules.values()):
            self.excused += 1
        # A command counts once, under the first of its differences.
        if difference := next((each for each, rule in rules.items() if not rule), None):
            commands = [*step.earlier, step.command]
            finding = self.findings.setdefault(difference.kind(step.command), Finding(commands, difference))
            finding.count += 1
            if size(commands) < size(finding.commands):
                finding.commands, finding.difference = commands, difference
        return tried

    def has_two_faults(self, step: Step, tried: list[Step]) -> bool:
        """Both refuse the command, and a simpler one, on which they agree, gets one of the refusals."""
        if step.changed or not all(outcome.status for outcome in step.outcomes):
            return False
        for part in step.command.parts():
            self.parts += 1
            simpler = self.pair.step(part._replace(label=part.label and f"P{self.parts}"))
            tried.append(simpler)
            replies = (each for each in simpler.differences if each.subject == "reply")
            agree = all(rule_for(RULES, simpler, each) for each in replies)
            if agree and any(map(operator.eq, simpler.outcomes, step.outcomes)):
                return True
        return False

    def shorten(self, kind: str, finding: Finding) -> None:
        """Try the last command with only the submissions that it names; else drop the others one by one."""

        def adopt(commands: list[Command]) -> bool:
            if found := self.pair.shows(kind, commands):
                finding.commands, finding.difference = commands, found
            return bool(found)

        *before, last = finding.commands
        named = [each for each in before if each.label and f"${each.label} " in " ".join((*last.words, ""))]
        if named != before and not adopt([*named, last]):
            for at in reversed(range(len(before))):
                adopt(finding.commands[:at] + finding.commands[at + 1 :])

    def report(self) -> None:
        always = {each for _, each in self.pair.at_first} | self.pair.in_every_job
        for subject, openpbs, pbspy in sorted(always):
            print(f"Always: {subject} is {openpbs!r} on OpenPBS and {pbspy!r} on pbspy")
        for kind, finding in sorted(self.findings.items(), key=lambda item: -item[1].count):
            print(f"\n{finding.count} x {kind}\n    {'; '.join(map(str, finding.commands))}")
            subject, openpbs, pbspy = finding.difference
            print(f"    {subject} on OpenPBS: {openpbs!r}\n    {subject} on pbspy:   {pbspy!r}")
        print("\nDocumented:")
        for (page, quote), count in self.documented.most_common():
            print(f"{count:6} x {page}: {quote}")
        print("\nCommands:", ", ".join(f"{name} {count}" for name, count in self.programs.most_common()))
        for (name, subject), count in self.unclean.items():
            print(f"Not compared in {count} sequences, since a reset left it unequal: {subject} {name}")
        differing = sum(finding.count for finding in self.findings.values())
        print(
            f"{self.programs.total()} commands in {self.sequences} sequences. "
            f"{self.excused} showed only documented differences. "
            f"{differing} showed an undocumented difference, of {len(self.findings)} kinds."
        )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.differential", description=__doc__)
    add = parser.add_argument
    add("--openpbs", metavar="PBS_CONF", required=True, help="the pbs.conf of a running OpenPBS")
    add("--user", default=os.environ.get("SUDO_USER"), help="who submits; default: the user of sudo")
    add("--commands", type=int, default=5000, help="default: %(default)s")
    add("--seed", type=int, default=1, help="default: %(default)s")
    add("--no-shorten", action="store_true", help="report the shortest sequences that happened to occur")
    options = parser.parse_args()
    if os.geteuid():
        parser.error("it needs root, to manage both systems and to become the user")
    if options.user not in {each.pw_name for each in pwd.getpwall() if each.pw_uid}:
        parser.error("--user must name an ordinary user of this host")
    if not os.path.isfile(options.openpbs):
        parser.error(f"--openpbs: {options.openpbs!r} is not a file")
    return options


def main() -> None:
    options = parse_options()
    for rule in (*RULES, TWO_FAULTS):
        if rule.quote not in " ".join((DOCS / rule.page).read_text().split()):
            sys.exit(f"docs/{rule.page} no longer says: {rule.quote}")
    with rig.cluster() as cluster:
        confs = os.path.abspath(options.openpbs), str(cluster.home.conf_file)
        run = Run(Pair(*(System(conf, options.user, cluster.folder) for conf in confs)))
        try:
            while left := options.commands - run.programs.total():
                run.sequence(f"{options.seed}/{run.sequences}", min(left, LONGEST_SEQUENCE))
            if not options.no_shorten:
                for kind, finding in run.findings.items():
                    run.shorten(kind, finding)
            run.pair.reset()
        finally:
            run.report()
    sys.exit(bool(run.findings))


if __name__ == "__main__":
    try:
        main()
    except PbsError as error:
        sys.exit(f"differential: {error}")
