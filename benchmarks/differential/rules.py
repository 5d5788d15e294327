"""What it takes for a difference to count as one that the manual lists."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from benchmarks.differential.differences import Difference, Step
from benchmarks.differential.systems import State

DETAILS, GUIDE, JOBS = "openpbs-details.md", "migrate-openpbs.md", "jobs.md"
OBEYED, REFUSED, ILLEGAL = "0$", "[1-9]", "166 .*Illegal attribute or resource value"
MISSING = r"\(absent\)$"


class Rule(NamedTuple):
    """Every pattern must fit. `<name>` stands for what that group took in `command` or `subject`."""

    quote: str
    command: str  # searched for in the command's words
    subject: str  # these three match from the start of the difference's fields
    openpbs: str
    pbspy: str
    page: str = DETAILS
    # Searched for in OpenPBS's state, whose lines read `queue q1 Priority=5`.
    before: str = ""
    after: str = ""
    earlier: str = ""  # searched for in the commands of the sequence so far
    check: Callable[[Step, Difference], bool] | None = None
    lasting: bool = False  # later commands would differ because of it, although the states are equal

    def covers(self, step: Step, difference: Difference) -> bool:
        found = re.finditer(self.command, " ".join(step.command.words))
        return any(self._fits(step, difference, each.groupdict()) for each in found)

    def _fits(self, step: Step, difference: Difference, names: dict[str, str]) -> bool:
        def filled(pattern: str) -> str:
            return re.sub(r"(?<!\?P)<(\w+)>", lambda name: re.escape(names[name[1]]), pattern)

        subject = re.match(filled(self.subject), difference.subject)
        if not subject:
            return False
        names |= subject.groupdict()
        return bool(
            re.match(filled(self.openpbs), difference.openpbs)
            and re.match(filled(self.pbspy), difference.pbspy)
            and _has(step.before, filled(self.before))
            and _has(step.after, filled(self.after))
            and re.search(filled(self.earlier), "\n".join(" ".join(each.words) for each in step.earlier))
            and (self.check is None or self.check(step, difference))
        )


def reply(quote: str, command: str, openpbs: str, pbspy: str, **more: Any) -> Rule:
    """A rule about exit status and message."""
    return Rule(quote, command, "reply", openpbs, pbspy, **more)


def _has(state: State, pattern: str) -> bool:
    lines = (
        f"{kind} {name} {key}={value}" for (kind, name), each in state.items() for key, value in each.items()
    )
    return not pattern or bool(re.search(pattern, "\n".join(lines), re.MULTILINE))


def rule_for(rules: Iterable[Rule], step: Step, difference: Difference) -> Rule | None:
    return next((rule for rule in rules if rule.covers(step, difference)), None)
