"""What a qstat command line asks for."""

from __future__ import annotations

from pbspy.cli.lib.options import UsageError, parse_options
from pbspy.ifl import protocol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pbspy.ifl.dis import Attribute

_STATES = {"i": "EHQTW", "r": "RS", "H": "MFX"}
# The options that each kind of listing takes.
_ALLOWED = {"Q": "QfwFD1", "B": "BfwFD1", "q": "qGMw"}


class QstatRequest:
    """`flags` holds each option's letter once, and `form` is json, dsv or empty."""

    def __init__(self, argv: Sequence[str]) -> None:
        options, self.operands = parse_options(argv, "aBD:EfF:GHiJMnpqQrsTtu:wx1")
        values = dict(options)
        self.flags = "".join(values)
        self.form = values.get("F", "").lower()
        self.delimiter = values.get("D", "|")
        self.users = ",".join(value for letter, value in options if letter == "u")
        self.subject = self.given("QBq")
        self.full = "F" in values or ("f" in values and not self.given("ansTGM"))
        self.states = _STATES.get(self.given("irH"), "")
        self.extension = ("t" if "t" in values else "") + ("x" if self.given("xH") else "")
        if "F" in values and self.form not in ("json", "dsv"):
            raise UsageError(hint="-F takes json or dsv")
        if not self.delimiter or ("u" in values and not self.users):
            raise UsageError(hint="the values of -D and -u cannot be empty")
        if conflict := self._conflict():
            raise UsageError("conflicting options.", hint=conflict)

    def given(self, letters: str) -> str:
        return "".join([letter for letter in letters if letter in self.flags])

    @property
    def shows_requests(self) -> bool:
        return bool(self.given("airHTunsGM"))

    def _conflict(self) -> str:
        for exclusive in ("QBq", "irH", "GM"):
            if len(both := self.given(exclusive)) > 1:
                return f"choose one of -{both[0]} and -{both[1]}"
        if self.subject:
            for letter in self.flags:
                if letter not in _ALLOWED[self.subject]:
                    return f"-{letter} does not go with -{self.subject}"
        if "D" in self.flags and self.form != "dsv":
            return "-D needs -F dsv"
        if "1" in self.flags and not (self.full or self.given("ns")):
            return "-1 needs -f, -n or -s"
        if "p" in self.flags and self.shows_requests:
            return "-p goes with the plain table only"
        # PBS takes -fp, where the full listing has the figures that -p would sum up.
        if self.form and (letters := self.given("GMT" if "f" in self.flags else "GMTp")):
            return f"-{letters[0]} changes a table, so it does not go with -F"
        return ""

    def criteria(self, queue: str) -> list[Attribute]:
        """What to select the jobs of `queue`, or of every queue, by. Empty if all of them are wanted."""
        arrays_only = self.given("Jt") == "J"
        wanted = {"job_state": self.states, "User_List": self.users, "array": "True" * arrays_only}
        if any(wanted.values()):
            wanted["destination"] = queue
        return [(name, "", value, protocol.OP_EQ) for name, value in wanted.items() if value]
