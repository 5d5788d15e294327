"""The differences that the manual lists as deliberate. A rule is as narrow as the sentence that it cites."""

from collections import Counter

from benchmarks.differential import documented_jobs, documented_settings
from benchmarks.differential.differences import Difference, Step
from benchmarks.differential.rules import ILLEGAL, JOBS, OBEYED, REFUSED, Rule, reply

# No pattern can tell: the run tries simpler commands.
TWO_FAULTS = reply("A command has two faults", "", "", "")


def _differ_in_the_name(step: Step, difference: Difference) -> bool:
    """One refusal has a word more, which is the attribute or the resource that the command sets."""
    _, *replies = difference
    shorter, longer = sorted((reply.split() for reply in replies), key=len)
    typed = " ".join(step.command.words).replace("-P ", "project=")
    return any(
        longer[:at] + longer[at + 1 :] == shorter and word.removeprefix("Resource_List.") in typed
        for at, word in enumerate(longer)
    )


def _openpbs_miscounts(step: Step, difference: Difference) -> bool:
    """pbspy's count, and not its own, is that of the jobs which OpenPBS lists."""
    kind, attribute = difference.subject.split()
    jobs = [each for (of_kind, _), each in step.after.items() if of_kind == "job"]
    for (of_kind, name), shown in step.after.items():
        if of_kind == kind and shown[attribute] == difference.openpbs:
            states = Counter(job["job_state"] for job in jobs if kind == "server" or job["queue"] == name)
            waiting = "Queued:{Q} Held:{H} Waiting:{W}".format_map(states)
            counts = {
                "total_jobs": str(states.total() - (states["F"] if kind == "queue" else 0)),
                "state_count": f"Transit:0 {waiting} Running:0 Exiting:0 Begun:0 ",
            }
            if counts[attribute] == difference.pbspy:
                return True
    return False


RULES = (
    Rule(
        "The counts of jobs", "", "(queue|server) (total_jobs|state_count)", "", "", check=_openpbs_miscounts
    ),
    *documented_settings.RULES,
    *documented_jobs.RULES,
    reply("The attribute's name at the end of a refusal", "", REFUSED, REFUSED, check=_differ_in_the_name),
    reply(
        "A negative amount of a resource that is used up",
        r"\b(ncpus|seats|naccelerators|hpm|nodect|nchunk|mpiprocs|ompthreads|start_time) ?\+?= ?\"?-1\b",
        OBEYED,
        ILLEGAL,
        page="migrate-openpbs.md",
    ),
    reply(
        "A whole number or a size, also as a total over chunks",
        r"(-p |Priority=|(nodes|pbs_license_\w+) ?.?= ?)9{20}\b",
        REFUSED,
        REFUSED,
        page=JOBS,
    ),
    Rule(
        "A whole number or a size, also as a total over chunks",
        "^qalter -l nodes=9{20}",
        r"job Resource_List\.(ncpus|nodect)",
        "-1$",
        "",
        page=JOBS,
    ),
    reply(
        "A user whom the server's `acl_users` bars",
        "^qsub",
        r"\d+ qsub: Unauthorized Request \n",
        REFUSED,
        check=lambda _, each: each.openpbs.replace("qsub: Unauthorized Request \n", "", 1) == each.pbspy,
    ),
    reply("A whole number or a size, also as a total over chunks", r"\b9{20}\b", OBEYED, REFUSED, page=JOBS),
    reply(
        "`walltime=2:12:00:00`",
        r"(time|cput|_timeout|_interval) ?\+?= ?\"?(\[\S+=)?1:2:3:4\b",
        ILLEGAL,
        OBEYED,
        page="migrate-torque.md",
    ),
    reply(
        "`ngpus` and `procs` are built in", r"\b(ngpus|procs)\b", "187 |166 .*_res", "", page="settings.md"
    ),
)
