"""The deliberate differences in what the commands for jobs and reservations do."""

import re

from benchmarks.differential.differences import Difference, Step
from benchmarks.differential.rules import GUIDE, ILLEGAL, JOBS, MISSING, OBEYED, REFUSED, Rule, reply

_SHAPE = r"job (Resource_List\.\w+|schedselect)$"
# All that follows from whether a job is held, or has been deleted.
_FATE = (
    "job (Hold_Types|job_state|substate|etime|depend|comment|history_timestamp|accrue_type|array_\\w+)$"
    "|(queue|server) (total_jobs|state_count)$"
)
_JOB = r"\$J\d+"
_ITS = r"(\[\])?\.\S+"  # the rest of a job's id
_CHUNK_RESOURCES = (
    "ncpus|mem|vmem|hbmem|disk|colour|arch|host|vnode|vntype|mpiprocs|ompthreads|nchunk|aoe|eoe|"
    "n?accelerator\\w*|extra|seats"
)
_DEFAULT = r"set (server|queue \S+) (resources_(default|max)|default_chunk)\."
_PRIVILEGED = "^server +(managers|operators)="
_ACCESS_LIST = r"^queue \S+ acl_\w+_enable=True"


def _same_lines(_: Step, difference: Difference) -> bool:
    return sorted(difference.openpbs.splitlines()) == sorted(difference.pbspy.splitlines())


def _omits_only_jobs_without_the_value(step: Step, difference: Difference) -> bool:
    theirs, ours = set(difference.openpbs.split()), set(difference.pbspy.split())
    attribute = f"Resource_List.{step.command.words[-1].partition('.')[0]}"
    jobs = [step.before.get(("job", re.sub(r"\[\d+\]", "[]", name))) for name in theirs - ours]
    return ours <= theirs and all(job is not None and attribute not in job for job in jobs)


def _conditions(depend: str) -> set[tuple[str, str]]:
    clauses = (clause.split(":") for clause in depend.split(","))
    return {(kind, target) for kind, *targets in clauses for target in targets}


def _same_conditions(_: Step, difference: Difference) -> bool:
    return _conditions(difference.openpbs) == _conditions(difference.pbspy)


def _lacks_only_finished_dependants(step: Step, difference: Difference) -> bool:
    theirs, ours = _conditions(difference.openpbs), _conditions(difference.pbspy)
    states = {
        step.after.get(("job", target.partition("@")[0]), {}).get("job_state", "F")
        for _, target in theirs - ours
    }
    return ours <= theirs and states == {"F"}


def _has_only_more_rivals(_: Step, difference: Difference) -> bool:
    theirs, ours = _conditions(difference.openpbs), _conditions(difference.pbspy)
    return theirs <= ours and {kind for kind, _ in ours - theirs} == {"runone"}


def _had_another_shape(step: Step) -> bool:
    """The command gives a new `select` or `nodes`, or the job's `select` came from a `nodes`."""
    job = next(
        (each for (_, name), each in step.before.items() if re.match(_id_of(step.command.words[-1]), name)),
        {},
    )
    return step.command.words[2].startswith(("select=", "nodes=")) or "Resource_List.nodes" in job


def _names_an_unknown_job(step: Step, _: Difference) -> bool:
    targets = re.findall(r"depend=\w+:(\S+)", " ".join(step.command.words))
    return any(not any(re.match(_id_of(target), name) for _, name in step.before) for target in targets)


def _id_of(label: str) -> str:
    return re.escape(label) + _ITS


def _is_not_used_up(step: Step, difference: Difference) -> bool:
    resource = step.after.get(("resource", difference.subject.partition(".")[2]), {})
    return not re.search("[nfq]", resource.get("flag", ""))


_OPTIONS = (
    reply(
        "A job that a limit once refused",
        "^q(move|alter|order) ",
        r"(?!3[89] )\d+ \w+: (Maximum number of .*already in (queue \w|complex)|would exceed)",
        REFUSED,
        check=lambda step, _: step.outcomes[0].status == step.outcomes[1].status,
    ),
    reply("`qselect` with an empty value", "^qselect .*-[PlNq] $", "0$|(166|170) ", "0$|(2|166) "),
    reply("`array`, `reserve_ID` and `Submit_Host`", "-W (reserve_ID|Submit_Host)=", OBEYED, "155 "),
    Rule("`array`, `reserve_ID` and `Submit_Host`", "-W array=", "job array$", "", ""),
    reply("Colons in an output path", r"-N \S*:", r"2 \w+: illegal -N value", OBEYED),
    reply("Colons in an output path", r"host ?.?= ?\"?(\S*:|two words)", ILLEGAL, OBEYED),
    Rule(
        "`qsub -W` with an attribute that also has a letter",
        "^qsub .*?-W (?P<name>Checkpoint|Join_Path|Keep_Files|Mail_Points|Priority|Rerunable|Job_Name)=",
        "job <name>$",
        "(u|n|a|0|True|STDIN|red)$",
        "",
    ),
    Rule("that also has a letter", "^qsub .*-W Job_Name=", "job (Output|Error)_Path", ".*/(STDIN|red)", ""),
    Rule("that also has a letter", "^qsub .*-W Hold_Types=[uos]", _FATE, "", ""),
    reply("that also has a letter", "^qsub .*-W Hold_Types=u?[os]", OBEYED, "159 "),
    reply("`-W Resource_List.NAME=`", r"-W (Resource_List|estimated|resource\w+)\.\w+=", "154 ", ""),
    reply("or an `=` in a value after `-W`", r"-W [\w.]+=\S*=", r"2 \w+: illegal -W value", ""),
    reply(
        "A blank in a value after `-l`", r"(-l \w+=|-D )two words", r"187 .* Resource_List\.words|166 ", ""
    ),
    Rule("`-l NAME=` for a whole number", r"-l (?P<name>\w+)=( |$)", r"\w+ (\w+\.<name>)$", "0$", ""),
    Rule("`-l NAME=` for a whole number", r"-l (?P<name>\w+)=( |$)", r"\w+ \S*select$", ".*<name>=0", ""),
    reply("`-W NAME=` without a value", r"-W \w+=( |$)", "0$|(34|127) ", "(2|166) "),
    reply(
        "A bad flag or number after `-W`",
        "^qsub .*-W ",
        r"166 qsub: Error \(15014\) submitting job$",
        "166 qsub: Illegal attribute or resource value$|2 qsub: illegal -W value",
    ),
    reply(
        "A bad flag or number after `-W`",
        "^qalter -W (release_nodes_on_stageout|max_run_subjobs)=",
        ILLEGAL,
        "2 qalter: illegal -W value",
    ),
    reply("A count, a limit or a time below zero", "-W Execution_Time=-1", OBEYED, "2 "),
    reply("A `umask` that is not octal", "-W umask=(-1|9+|)( |$)", OBEYED, r"2 \w+: illegal -W value"),
    reply("A mail address that starts with `-`", r"(-M |Mail_Users=)(-|\S*:)", OBEYED, ILLEGAL),
    reply(
        "Colons in an output path", r"(-[oe] |_Path=)[^ /:]*:[^ /]*:", r"2 \w+: illegal -[oe] value", OBEYED
    ),
    reply("punctuation in a project", r"(-P |project=)\S*[:\[,]", ILLEGAL, OBEYED),
    reply("any name after `-W Job_Name=`", "-W Job_Name=", r"2 \w+: illegal -N value", OBEYED),
    reply("An array that is not rerunnable", "-r n .*-J ", "2 qsub: +cannot submit non-rerunable", ""),
    reply(
        "`3,7,20-22` or `5`",
        r"^qsub .*(-J |array_indices_submitted=)\d+( |$)",
        "2 qsub: illegal -J value",
        OBEYED,
        page="commands.md",
    ),
    reply("`-J 1-4%2` with `-W max_run_subjobs=4`", r"max_run_subjobs=.* -J \S+%", "2 ", OBEYED, page=GUIDE),
    Rule("The order of jobs with `-x` or `-H`", "^qselect -[xH]", "output", "", "", check=_same_lines),
)

_RESOURCES = (
    reply("`-l ncpus=` that does not divide", "-l nodes=.*-l ncpus=|-l ncpus=.*-l nodes=", ILLEGAL, OBEYED),
    Rule(
        "A job with `min_walltime`",
        "^q(sub|alter|move|order) ",
        r"job Resource_List\.(max_)?walltime",
        "",
        MISSING,
        after=r" Resource_List\.min_walltime=",
    ),
    reply(
        "`qmove` of a job to the full queue that it is in",
        rf"^qmove (?P<queue>\w+) (?P<job>{_JOB})",
        "(38|39|198) ",
        OBEYED,
        before=rf"^job <job>{_ITS} queue=<queue>$",
    ),
    Rule(
        "`qselect` with `.lt.` or `.le.`",
        r"^qselect .*-l \w+\.l[te]\.",
        "output",
        "",
        "",
        check=_omits_only_jobs_without_the_value,
    ),
    reply("`qselect -x` without a history", "^qselect -[xH]", "0 qselect: PBS is not configured", "36 "),
    Rule(
        "`qalter` of a job's size",
        "^qalter -l place=",
        r"job Resource_List\.(?P<name>\w+)",
        "",
        MISSING,
        after=r" Resource_List\.select=.*:<name>=",
    ),
    reply("`-l nodes=NAME`", r"(-l |\.)nodes ?\+?= ?\"?([a-z]+|\d+(gb|\.\d))\b", "(166|187|241) ", OBEYED),
    reply(
        "A chunk's resource or a `place` beside `select` or `nodes`",
        r"^q(sub|alter) .*-l ",
        r"5 \w+: \"-lresource=\" cannot be used|6 \w+: Cannot be used with select or place",
        OBEYED,
    ),
    Rule(
        "`qalter` of a job's size",
        rf"^qalter -l (select|nodes|place|{_CHUNK_RESOURCES})=",
        _SHAPE,
        "",
        "",
        check=lambda step, _: _had_another_shape(step),
    ),
    Rule(
        "`qalter` after the site's defaults have changed",
        "^qalter ",
        r"job Resource_List\.(?P<name>\w+)$",
        "",
        "",
        earlier=rf"{_DEFAULT}(<name>|select|nodes|nchunk)\b",
    ),
    Rule(
        "`qalter` after the site's defaults have changed",
        "^qalter ",
        r"job (schedselect|Resource_List\.(select|place))$",
        "",
        "",
        earlier=rf"{_DEFAULT}({_CHUNK_RESOURCES}|select|nodes)\b",
    ),
    Rule(
        "`-l nodes=` beside a node resource of the site's own",
        "-l nodes=.*-l (disk|colour)=|-l (disk|colour)=.*-l nodes=",
        r"job (Resource_List\.(select|disk)|schedselect)$",
        "",
        "",
        page=GUIDE,
    ),
    reply(
        "`qorder` between queues",
        "^(qalter -l|qalter -[AP]|qalter -W (project|Account))",
        OBEYED,
        "(159|160) ",
        before=_ACCESS_LIST,
    ),
    reply(
        "`qorder` between queues",
        "^qalter -[lAPW]",
        OBEYED,
        "38 ",
        before=" (max_queued|queued_jobs_threshold)=",
    ),
    reply("`qorder` between queues", "^qalter -[lAPW]", OBEYED, "3 ", before=r" max_array_size=\d$"),
    reply("`qorder` between queues", "^qalter -l", OBEYED, "(39|188) ", before="^server +operators="),
    reply("`qorder` between queues", "^qorder", OBEYED, "(3|173|174|198) "),
    reply("A manager's `qmove` into a queue", "^qmove", OBEYED, "(159|160) ", before=_ACCESS_LIST),
    reply("`qsub` by an operator or a manager", "^qsub", "155 ", OBEYED, before=_PRIVILEGED),
    Rule(
        "`pbs_rsub` with `-D` twice",
        "^pbs_rsub .* -D 600 -(D |l walltime=)",
        r"reservation (Resource_List\.walltime|reserve_duration|reserve_end)$",
        "(00:10:00|600|2051259000)$",
        "",
    ),
    reply("`pbs_rsub` with `-D` twice", "^pbs_rsub .* -D 600 -(D |l walltime=)", OBEYED, "(166|238) "),
    Rule(
        "The bounds of a reservation's queue",
        "^pbs_rsub",
        r"queue resources_(available|max)\.",
        "",
        MISSING,
        check=_is_not_used_up,
    ),
    Rule(
        "A server's resource that a reservation did not name",
        "^pbs_rsub",
        r"queue resources_(available|max)\.(?P<name>\w+)",
        MISSING,
        r"0\w*$",
        before=r"^server +resources_available\.<name>=",
        page=GUIDE,
    ),
)

_DEPENDENCIES = (
    Rule("`accrue_type`", "^(qdel|qsub .*depend=|qalter .*depend=)", "job accrue_type", "[12]$", "4$"),
    Rule("`accrue_type`", "^(qrls|qalter|qhold|qmove|qorder) ", "job accrue_type", "[012]$", "[12]$"),
    Rule(
        "`qalter` with `runone`",
        "^qalter -W depend=runone:",
        "job depend",
        "",
        "",
        check=_has_only_more_rivals,
    ),
    reply(
        "or that closes a ring",
        rf"^qsub (?=.*depend=after\w*:{_JOB})(?=.*depend=before\w*:{_JOB})",
        OBEYED,
        "206 ",
    ),
    Rule(
        "Time spent held or waiting is not",
        "",
        "job accrue_type",
        "2$",
        "1$",
        after=" Hold_Types=[so]+$",
        page=JOBS,
    ),
    Rule(
        "A waiting job's comment names what it waits for",
        "",
        "job comment",
        "",
        "Not Running: Waiting for",
        page=JOBS,
    ),
    Rule(
        "and a deleted one's names the cause",
        "",
        "job comment",
        "",
        "(Dependency|Job deleted as) ",
        page=JOBS,
    ),
    Rule("The order within `depend`", "", "job depend", "", "", check=_same_conditions),
    Rule("A dependant is deleted", "", "job depend", "", "", check=_lacks_only_finished_dependants),
    Rule("A `before` dependency on a job that has no `on:N`", rf"depend=before\w*:{_JOB}", _FATE, "", ""),
    reply(
        "with a dependency that can never be met",
        "^qalter -W depend=",
        "0$|156 ",
        "206 ",
        check=_names_an_unknown_job,
    ),
    reply(
        "or that closes a ring",
        rf"^qalter -W depend=(after|before)\w*:(?P<other>{_JOB}) (?P<job>{_JOB})$",
        OBEYED,
        "206 ",
        before=rf"(?s)\A(?=.*^job <other>{_ITS} depend=)(?=.*^job <job>{_ITS} depend=)",
    ),
    *(
        Rule(
            "A dependency on a job that was deleted before it ran",
            rf"depend=\w+:(?P<other>{_JOB})",
            subject,
            theirs,
            ours,
            before=rf"^job <other>{_ITS} job_state=F",
        )
        for subject, theirs, ours in ((_FATE, "", ""), ("reply", OBEYED, "206 "))
    ),
    Rule(
        "`runone` with a job that is unknown",
        "^qsub .*depend=runone:",
        "job$|server total_jobs",
        "",
        "",
        check=_names_an_unknown_job,
    ),
    Rule(
        "or that waits for another",
        rf"depend=runone:(?P<other>{_JOB})",
        _FATE,
        "",
        "",
        before=rf"^job <other>{_ITS} substate=22",
    ),
    Rule(
        "`qalter` with a type of dependency that the job has already",
        rf"^qalter -W depend=(?P<kind>\w+):\S+ (?P<job>{_JOB})$",
        "job depend",
        "",
        "",
        before=rf"^job <job>{_ITS} depend=(.*,)?<kind>:",
    ),
    *(
        Rule(
            "`qalter -h`, `qrls -h s` and a job that waits for another",
            rf"^(qrls -h \w*s\w*|qalter -h \w+|qalter -W Hold_Types=\w+) (?P<job>{_JOB})$",
            subject,
            theirs,
            ours,
            before=rf"^job <job>{_ITS} depend=.*(after|runone)",
        )
        for subject, theirs, ours in ((_FATE, "", ""), ("reply", "0$|159 ", "0$|159 "))
    ),
    Rule(
        "Dependants of a job deleted before it ran",
        rf"^qdel .*(?P<job>{_JOB})$",
        _FATE,
        "",
        "",
        before=rf"^job <job>{_ITS} depend=.*(before|runone)",
        page=GUIDE,
    ),
)

RULES = (*_OPTIONS, *_RESOURCES, *_DEPENDENCIES)
