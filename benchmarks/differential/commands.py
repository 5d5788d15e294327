"""Seeded commands, right and wrong, from the attribute tables and the commands' options."""

import random
import re
import shlex
from typing import NamedTuple

from benchmarks.differential.values import (
    BY_NAME,
    BY_TYPE,
    DATES,
    QUEUES,
    is_duration,
    pick,
    resource_and_value,
    setting,
)
from pbspy.model.attributes import Attribute, Role
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.site_attributes import NODE_ATTRIBUTES, QUEUE_ATTRIBUTES, SERVER_ATTRIBUTES

# These would start jobs, wait, run a program, call a host, lock the run out, or act as time passes.
LEFT_OUT = {
    *("scheduling", "block", "interactive", "mailer", "mail_from", "pbs_license_info", "Mom", "Port"),
    *("acl_host_enable", "job_history_duration", "route_retry_time", "route_lifetime", "max_job_sequence_id"),
}
# Its manual lists these as additions.
ONLY_IN_PBSPY = {
    "resvport_hosts",
    "resv_max_duration",
    "resv_max_occurrences",
    "resv_max_resources",
    "init_work_dir",
}
TABLES = {
    "job": JOB_ATTRIBUTES,
    "server": SERVER_ATTRIBUTES,
    "queue": QUEUE_ATTRIBUTES,
    "node": NODE_ATTRIBUTES,
}
NAMES = {
    "server": ("",),
    "queue": QUEUES,
    "node": ("v1", "v1", "v1", "v2"),
    "resource": ("seats", "disk", "extra"),
}
PRIORITIES, WORDS = ("0", "5", "-1024", "1024"), ("red", "blue", "a.b-c")
JOB_OPTIONS = {
    "-a": DATES,
    "-A": WORDS,
    "-N": WORDS,
    "-P": WORDS,
    "-p": PRIORITIES,
    "-r": ("y", "n"),
    "-c": BY_NAME["Checkpoint"],
    "-e": BY_NAME["Error_Path"],
    "-o": BY_NAME["Output_Path"],
    "-j": BY_NAME["Join_Path"],
    "-k": BY_NAME["Keep_Files"],
    "-R": BY_NAME["Remove_Files"],
    "-m": BY_NAME["Mail_Points"],
    "-M": ("$USER",),
    "-u": ("$USER",),
    "-S": BY_NAME["Shell_Path_List"],
}
QSUB_OPTIONS = JOB_OPTIONS | {"-v": BY_NAME["Variable_List"]}
QALTER_OPTIONS = JOB_OPTIONS | {"-h": BY_NAME["Hold_Types"]}
QSELECT_OPTIONS = {
    "-s": ("Q", "H", "QW", "F"),
    "-q": QUEUES,
    "-u": ("$USER", "nobody"),
    "-h": BY_NAME["Hold_Types"],
    "-N": ("STDIN", *WORDS),
    "-A": WORDS,
    "-P": WORDS,
    "-r": ("y", "n"),
    "-p": ("0", ".gt.0", ".le.5"),
    "-a": (".gt.203001011000",),
    "-c": ("u", ".ne.n"),
    "-t": ("c.gt.202001011000", "q.lt.202001011000"),
    "-l": ("ncpus.eq.1", "ncpus.gt.1", "mem.ge.1gb", "walltime.lt.1:00:00", "place.ne.pack", "unheard.eq.1"),
}
RSUB_OPTIONS = {
    "-N": WORDS,
    "-U": BY_NAME["acl_users"],
    "-G": ("$USER",),
    "-H": BY_NAME["acl_hosts"],
    "-m": ("a", "bc", "n"),
    "-M": ("$USER",),
    "-E": DATES,
    "-D": BY_TYPE["duration"],
    "-R": DATES,
}
# Without Mom, a node's name would be looked up as a host's.
CREATED_WITH = {"node": "Mom=$MOM,resources_available.ncpus=2", "queue": "queue_type=execution,enabled=true"}
DEPENDENCIES = ("after", "afterok", "afternotok", "afterany", "before", "beforeok", "runone")


class Command(NamedTuple):
    """Its words may hold $USER, $HOST, $MOM, and the labels of earlier commands, such as $J3."""

    words: tuple[str, ...]
    as_root: bool = False
    label: str = ""  # stands for the id that it prints

    def __str__(self) -> str:
        quoted = (word if word[1:].isalnum() else shlex.quote(word) for word in self.words)
        line = "sudo " * self.as_root + " ".join(quoted)
        return f"{self.label}=$({line})" if self.label else line

    def parts(self) -> list["Command"]:
        """Simpler commands, each of which lacks some of what could be wrong with this one."""
        program, *words = self.words
        if program == "qsub":
            options = _options(words[1:])
            simpler = [("-f",), *(("-f", *option) for option in options)]
        elif program == "qalter":
            simpler = [("-N", "red", words[-1])]
        elif program in ("qhold", "qrls"):
            simpler = [(words[-1],)]
        elif program == "pbs_rsub":
            simpler = [tuple(words[:4])]
        elif program == "qmgr" and (found := re.match(r"(?:un)?set (server|queue \S+|node \S+) ", words[1])):
            simpler = [("-c", f"set {found[1]} comment = red")]
        elif program == "qmgr" and (found := re.match(r"(create|set) resource \S+", words[1])):
            simpler = [("-c", f"{found[0]} type=long")]
        else:
            simpler = []
        # A value may be bad as well as forbidden, and 1 is a value of nearly every type.
        simpler += [tuple(map(_with_plain_value, each)) for each in (*simpler, words)]
        others = (each for each in dict.fromkeys(simpler) if each != tuple(words))
        return [self._replace(words=(program, *each)) for each in others]


def _with_plain_value(word: str) -> str:
    word = re.sub(r"^(set .*?) [-+]?= .*", r"\1 = 1", word)
    return re.sub(r"^((?!depend=)[\w.]+)=.*", r"\1=1", word)


def _options(words: list[str]) -> list[tuple[str, ...]]:
    """Of qsub, where only -h is given without a value."""
    ahead = iter(words)
    return [(flag,) if flag == "-h" else (flag, next(ahead)) for flag in ahead]


class Generator:
    """Makes the commands of one sequence. `labels` are those of the jobs and reservations made so far."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.labels: list[str] = []

    def next(self) -> Command:
        weights = {self.qsub: 20, self.qmgr: 30, self.pbs_rsub: 3}
        if self.made("J"):
            weights |= {
                self.qalter: 18,
                self.hold: 8,
                self.qmove: 5,
                self.qorder: 2,
                self.qdel: 5,
                self.qselect: 7,
            }
        if self.made("R"):
            weights[self.pbs_rdel] = 2
        return self.rng.choices(list(weights), list(weights.values()))[0]()

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def made(self, letter: str) -> list[str]:
        return [label for label in self.labels if label[0] == letter]

    def job(self) -> str:
        if self.made("J") and self.chance(0.95):
            return "$" + self.rng.choice(self.made("J"))
        return self.rng.choice(("9999998", "9999998[]", "word"))

    def attribute(self, kind: str) -> Attribute:
        read_only = self.chance(0.05)
        return self.rng.choice(
            [
                each
                for each in TABLES[kind].attributes
                if (each.write == Role.SERVER) == read_only
                and not (each.refused or each.on_request or each.name in LEFT_OUT | ONLY_IN_PBSPY)
            ]
        )

    def option(self, options: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
        flag = self.rng.choice(list(options))
        return flag, pick(self.rng, options[flag])

    def resource_option(self) -> tuple[str, ...]:
        return "-l", "=".join(resource_and_value(self.rng))

    def job_option(self, options: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
        match self.rng.choices(("resource", "letter", "attribute", "depend"), (4, 4, 2, 1))[0]:
            case "resource":
                return self.resource_option()
            case "letter":
                return self.option(options)
            case "attribute":
                return "-W", "=".join(setting(self.rng, self.attribute("job")))
        return "-W", f"depend={self.rng.choice(DEPENDENCIES)}:{self.job()}"

    def qsub(self) -> Command:
        words = [word for _ in range(self.rng.choice((0, 1, 1, 2))) for word in self.job_option(QSUB_OPTIONS)]
        words += ["-h"] * self.chance(0.1)
        words += self.option({"-q": QUEUES}) * self.chance(0.25)
        words += self.option({"-J": ("1-3", "0-8:2", "1-4%2", "3-1")}) * self.chance(0.12)
        # Without -f, OpenPBS's qsub leaves a process behind that serves later ones.
        return Command(("qsub", "-f", *words), label=f"J{len(self.labels) + 1}")

    def qalter(self) -> Command:
        return Command(("qalter", *self.job_option(QALTER_OPTIONS), self.job()), self.chance(0.3))

    def hold(self) -> Command:
        types = self.option({"-h": BY_NAME["Hold_Types"]}) * self.chance(0.6)
        return Command((self.rng.choice(("qhold", "qrls")), *types, self.job()), self.chance(0.4))

    def qmove(self) -> Command:
        return Command(("qmove", self.rng.choice(QUEUES), self.job()), self.chance(0.3))

    def qorder(self) -> Command:
        return Command(("qorder", self.job(), self.job()), self.chance(0.3))

    def qdel(self) -> Command:
        flags = self.rng.choice(((), (), (), ("-x",), ("-W", "force")))
        return Command(("qdel", *flags, self.job()), self.chance(0.3))

    def qselect(self) -> Command:
        flags = self.rng.choice(((), (), (), ("-x",), ("-H",), ("-J",), ("-T",)))
        return Command(
            ("qselect", *flags, *self.option(QSELECT_OPTIONS) * self.chance(0.8)), self.chance(0.3)
        )

    def pbs_rsub(self) -> Command:
        extra = self.resource_option() if self.chance(0.5) else self.option(RSUB_OPTIONS)
        return Command(("pbs_rsub", "-R", DATES[0], "-D", "600", *extra), label=f"R{len(self.labels) + 1}")

    def pbs_rdel(self) -> Command:
        return Command(("pbs_rdel", "$" + self.rng.choice(self.made("R"))), self.chance(0.3))

    def qmgr(self) -> Command:
        kind = self.rng.choices(list(NAMES), (4, 5, 2, 1))[0]
        target = f"{kind} {self.rng.choice(NAMES[kind])}".strip()
        directive = self.about_resource(target) if kind == "resource" else self.about_object(kind, target)
        return Command(("qmgr", "-c", directive), self.chance(0.93))

    def about_resource(self, target: str) -> str:
        verb = self.rng.choice(("create", "create", "set", "delete", "print"))
        if verb in ("delete", "print"):
            return f"{verb} {target}"
        flag = f",flag={self.rng.choice(('h', 'nh', 'q', 'fh', 'r', 'i', 'n', 'z'))}" * self.chance(0.6)
        return f"{verb} {target} type={self.rng.choice((*BY_TYPE, 'word'))}{flag}"

    def about_object(self, kind: str, target: str) -> str:
        verb = self.rng.choices(("set", "unset", "print", "create", "delete"), (30, 5, 2, 2, 1))[0]
        if verb == "create" and kind != "server":
            return f"create {target} {CREATED_WITH[kind]}"
        if verb == "delete" and kind != "server":
            return f"delete {target}"
        if verb == "print":
            return f"print {target}"
        attribute = self.attribute(kind)
        name, value = setting(self.rng, attribute)
        if verb == "unset":
            return f"unset {target} {name}"
        value = value if value.isalnum() else f'"{value}"'
        operator = self.rng.choices(("=", "+=", "-="), (8, 1, 1))[0]
        # OpenPBS's server dies when a duration goes below zero.
        if operator == "-=" and is_duration(attribute, name):
            operator = "+="
        return f"set {target} {name} {operator} {value}"
