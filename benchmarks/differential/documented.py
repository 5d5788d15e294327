"""The differences that the manual lists as deliberate. A rule is as narrow as the sentence that it cites."""

import re
from typing import NamedTuple

from benchmarks.differential.commands import Command
from benchmarks.differential.differences import Difference


class Rule(NamedTuple):
    """`command` is searched for in the command's words. The other patterns match from the start."""

    page: str
    quote: str
    command: str
    subject: str
    openpbs: str
    pbspy: str


GUIDE, JOBS = "migrate-openpbs.md", "jobs.md"
OBEYED, ILLEGAL, MISSING = "0$", "166 .*Illegal attribute or resource value", r"\(absent\)$"
RULES = (
    Rule(
        JOBS, "`jobscript_max_size = 0` allows no script", "jobscript_max_size = 0$", "reply", ILLEGAL, OBEYED
    ),
    Rule(
        GUIDE,
        "A negative amount of a resource that is used up",
        r"\b(ncpus|seats|naccelerators) ?= ?\"?-1\b",
        "reply",
        OBEYED,
        ILLEGAL,
    ),
    Rule(
        GUIDE,
        "Old and new spellings of run limits",
        r"^qmgr -c set .* max_(run|user_|group_)",
        "reply",
        "37 ",
        OBEYED,
    ),
    Rule(GUIDE, "Leaves old totals behind", "^qalter -l select=", r"job Resource_List\.", "", MISSING),
    Rule(GUIDE, "`qalter -l NAME` without a value", r"^qalter -l \w+= ", "reply", OBEYED, "[1-9]"),
    Rule(
        JOBS, "A whole number or a size, also as a total over chunks", r"\b9{20}\b", "reply", OBEYED, ILLEGAL
    ),
    Rule(
        JOBS,
        "A waiting job's comment names what it waits for",
        "",
        "job comment",
        MISSING,
        "Not Running: Waiting for",
    ),
    Rule(JOBS, "and a deleted one's names the cause", "", "job comment", MISSING, "Dependency "),
    Rule(
        "migrate-torque.md",
        "`walltime=2:12:00:00`",
        r"(time|cput) ?= ?\"?1:2:3:4\b|-D 1:2:3:4",
        "reply",
        ILLEGAL,
        OBEYED,
    ),
    Rule(
        "commands.md", "`3,7,20-22` or `5`", r"^qsub .*-J \d+$", "reply", "2 qsub: illegal -J value", OBEYED
    ),
    Rule("settings.md", "`ngpus` and `procs` are built in", r"\b(ngpus|procs)\b", "reply", "187 ", ""),
    Rule(
        "qmgr.md",
        "`print` writes the entries of a limit with `+=`",
        "^qmgr -c print",
        "output",
        r"(set .* = \"\[.*\n?)+$",
        r"(set .* \+= \"\[.*\n?)+$",
    ),
)


def rule_for(command: Command, difference: Difference) -> Rule | None:
    for rule in RULES:
        patterns = rule.subject, rule.openpbs, rule.pbspy
        if re.search(rule.command, " ".join(command.words)) and all(map(re.match, patterns, difference)):
            return rule
    return None
