"""The deliberate differences in what qmgr does, and in what its settings do to jobs."""

from benchmarks.differential.differences import Difference, Step
from benchmarks.differential.rules import GUIDE, ILLEGAL, MISSING, OBEYED, Rule, reply

_SET = r"^qmgr -c set (?P<object>server|queue \S+|node \S+) "
_STATEMENT = "(select|place|nodes|preempt_targets)"
_OF_A_JOB = r"(job|reservation) (Resource_List\.\w+|schedselect)$"
_WRONG_TYPE = "178 .*Warning: type of queue"


def _is_no_number(step: Step, difference: Difference) -> bool:
    resource = step.after["resource", difference.subject.partition(".")[2]]
    return resource["type"] in ("string", "string_array", "boolean")


def _has_a_bound_that_is_no_number(step: Step, difference: Difference) -> bool:
    names = {name for each in step.before.values() for name in each}
    bounds = (name for name in names if name.startswith(("resources_max.", "resources_min.")))
    return any(_is_no_number(step, difference._replace(subject=name)) for name in bounds)


def _server_bounds_a_chunk(step: Step, difference: Difference) -> bool:
    bounded = (
        name.partition(".")[2] for name in step.before["server", ""] if name.startswith("resources_max.")
    )
    return any(f":{name}=" in difference.openpbs and f":{name}=" not in difference.pbspy for name in bounded)


def _forgot_default_chunk(step: Step, _: Difference) -> bool:
    """OpenPBS has just made a chunk that lacks one of the defaults that it lists."""
    for key, each in step.after.items():
        if "schedselect" in each and each != step.before.get(key):
            rules = step.after["server", ""] | step.after.get(("queue", each["queue"]), {})
            defaults = [name.partition(".")[2] for name in rules if name.startswith("default_chunk.")]
            chunks = each["schedselect"].split("+")
            if any(f":{name}=" not in chunk for name in defaults for chunk in chunks if name != "nchunk"):
                return True
    return False


def _has_an_empty_route(step: Step, _: Difference) -> bool:
    return any(
        each.get("queue_type") == "Route" and "route_destinations" not in each
        for each in step.before.values()
    )


def _both_stored_it(step: Step, _: Difference) -> bool:
    return not step.diverged


def _differ_in_the_operator(_: Step, difference: Difference) -> bool:
    _, *outputs = difference
    theirs, ours = (sorted(each.replace(" += ", " = ").replace('"', "").splitlines()) for each in outputs)
    return theirs == ours


def _is_set_nowhere(step: Step, _: Difference) -> bool:
    resource = step.command.words[2].split()[2]
    return not any(name.endswith(f".{resource}") for each in step.before.values() for name in each)


RULES = (
    Rule(
        "A routing queue that has no destinations yet",
        "^qsub",
        "job$",
        MISSING,
        "",
        check=_has_an_empty_route,
    ),
    reply("A `jobscript_max_size` below 1kb", "^qsub", OBEYED, "71 ", before=r" jobscript_max_size=\db$"),
    Rule(
        "A `default_chunk` that is refused",
        "",
        _OF_A_JOB,
        "",
        "",
        earlier=r"default_chunk\.",
        check=_forgot_default_chunk,
    ),
    reply(
        "Unsetting an `aoe`", r"set (server|queue \S+) \w+\.aoe", r"\d+ .*while vnode is provisioning", OBEYED
    ),
    reply(
        "are only for root and the server's user",
        "set server (acl_roots|default_qsub_arguments)",
        "0$|155 ",
        "0$|159 ",
        before="^server +(managers|operators)=",
        page="settings.md",
    ),
    reply(
        "or a manager who is not root sets it",
        "set server job_sort_formula",
        "159 ",
        "",
        before="^server +(managers|operators)=",
    ),
    reply(
        "A bad option in `default_qsub_arguments`",
        "^qsub",
        "255 qsub: invalid option",
        "255 ",
        before=" default_qsub_arguments=-1",
    ),
    Rule(
        "sizes a job that gives no size of its own",
        "^(qsub .*-l|pbs_rsub .*-l|qalter|qmove|qorder) ",
        _OF_A_JOB + r"|queue resources_(max|available)\.",
        "",
        "",
        before=r" resources_default\.select=",
        page="jobs.md",
    ),
    Rule("A job in a routing queue", "", "job comment", "", "Not Running: Waiting to be routed"),
    Rule("A job in a routing queue", "", "job etime", "", MISSING, after="^job .* queue_type=R"),
    reply(
        "An unknown resource in a routing queue", r"^qsub .*-l", OBEYED, "187 ", before=" queue_type=Route"
    ),
    reply("A read-only attribute of a node", r"set node \S+ license\b", "154 ", "15[59] "),
    reply(
        "An `nchunk` or a `max_run_subjobs` of zero",
        r"(nchunk|max_run_subjobs) ?\+?= ?0\b",
        "0$|127 ",
        "(2|166) ",
    ),
    Rule(
        "Unsetting a vnode's `ncpus`",
        r"set node \S+ resources_available\.ncpus( .?= \"\")?$",
        r"node resources_available\.ncpus",
        "1$",
        MISSING,
    ),
    Rule(
        "A default `nodes`", r"resources_default\.nodes ", r"\w+ resources_default\.(nodect|ncpus)$", "", ""
    ),
    Rule(
        "A default `place`",
        "^(qsub|qalter|qmove|qorder) ",
        r"job Resource_List\.place",
        "pack$",
        "",
        before=r" resources_default\.place=",
    ),
    Rule(
        "The server's maxima and a reservation",
        "^pbs_rsub",
        r"(reservation Resource_List|queue resources_(available|max))\.(?P<name>\w+)",
        "",
        "",
        before=r"^server +resources_max\.<name>=",
    ),
    Rule(
        "The server's maxima and a reservation",
        "^pbs_rsub",
        r"reservation (schedselect|Resource_List\.select)",
        "",
        "",
        check=_server_bounds_a_chunk,
    ),
    reply("A count, a limit or a time below zero", _SET + r'\S+ [-+]= ("-1"|0)$', OBEYED, ILLEGAL),
    reply(
        "A resource that was once set",
        "^qmgr -c set resource",
        "70 .*busy on (server|queue|node)",
        OBEYED,
        check=_is_set_nowhere,
    ),
    reply("`+=` and `-=` on `job_sort_formula`", "job_sort_formula [-+]= ", "159 ", ""),
    reply(
        "`acl_resv_host_enable` without any", "^pbs_rsub", "", "244 ", before=r"(?s)\A(?!.* acl_resv_hosts=.)"
    ),
    Rule(
        "Turning `eligible_time_enable` on",
        "eligible_time_enable",
        "job (accrue_type|eligible_time)",
        MISSING,
        "",
    ),
    Rule(
        "Jobs are not checkpointed",
        "^q(sub|alter|move|order) ",
        "job Checkpoint",
        r"[cw]=\d",
        "[cw]",
        before=" checkpoint_min=",
        page="settings.md",
    ),
    reply("A read-only attribute of a node", "^qmgr -c set node", "155$", "155 "),
    reply(
        "A count, a limit or a time below zero",
        _SET + r"(?P<name>\S+) ",
        OBEYED,
        ILLEGAL,
        after=r"^<object> +<name>=-\d",
    ),
    reply("or an interval of zero", "scheduler_iteration", OBEYED, ILLEGAL, after=" scheduler_iteration=0$"),
    reply(
        "A timeout or a size of zero",
        r"(jobscript_max_size|job_requeue_timeout|python_restart_min_interval) [-+]?= 0$",
        ILLEGAL,
        OBEYED,
    ),
    reply("A `jobscript_max_size` above 2gb", r"jobscript_max_size \+?= \dgb?$", "72 ", OBEYED),
    reply("The `Priority` of a queue or a node", _SET + r"Priority [-+]?= 1024$", ILLEGAL, OBEYED),
    reply("`set` with an empty value", _SET + r'\S+ [-+]?= ""$', "(166|219|14|16) ", "0$|(33|155|187) "),
    Rule(
        "A setting that has a default, once it is unset",
        r'^qmgr -c (un)?set (server|node \S+) (?P<name>\S+)( [-+]?= "")?$',
        "(server|node) <name>$",
        MISSING,
        "",
    ),
    reply(
        "`+=` of an entry that is there already",
        _SET + r"(?P<name>acl_\w+|managers|operators) \+= ",
        "207 ",
        OBEYED,
        before=r"^<object> +<name>=",
    ),
    Rule(
        "`+=` of an entry that is there already",
        _SET + r"(?P<name>\S+) \+= ",
        r"\w+ <name>$",
        r"(.*,)?([^,]+),(.*,)?\2(,|$)",
        "",
    ),
    Rule(
        "`-=` of a limit's entry with another amount, or of a whole text",
        _SET + r"(?P<name>\S+) -= ",
        r"\w+ <name>$",
        "",
        r"\(absent\)$|\[",
        check=lambda step, _: step.before == step.after,
    ),
    Rule("`reserve_retry_init` and `reserve_retry_time`", "reserve_retry_", "server reserve_retry_", "", ""),
    reply(
        "An attribute for the other type of queue",
        "^qmgr -c set queue",
        _WRONG_TYPE,
        OBEYED,
        check=_both_stored_it,
        lasting=True,
    ),
    Rule(
        "Only `route_destinations` is refused",
        "route_destinations",
        "queue route_destinations",
        "",
        MISSING,
        check=lambda step, _: step.outcomes[1].status == 178,
    ),
    reply(
        "Only `route_destinations` is refused",
        _SET + "queue_type = ",
        _WRONG_TYPE,
        "178 |179 ",
        lasting=True,
    ),
    reply(
        "Changing the type of a queue that has jobs",
        _SET + "queue_type = ",
        OBEYED,
        "179 ",
        before=r"^<object> total_jobs=[1-9]",
    ),
    reply("that no job could have", _SET + rf"\w+\.{_STATEMENT} ", OBEYED, "(166|187|241|252|4) "),
    reply("that no job could have", _SET + rf"default_chunk\.{_STATEMENT} ", "5 ", "(166|187|241|252|4) "),
    reply("A bound on `min_walltime` or `max_walltime`", r"resources_m\w+\.m(in|ax)_walltime", "62 ", OBEYED),
    reply(
        "A bound on a resource that is not a number",
        "^q(sub|alter|move|order) ",
        "0$|188 ",
        "0$|188 ",
        check=_has_a_bound_that_is_no_number,
    ),
    Rule(
        "A bound on a resource that is not a number",
        "^(qsub|qalter|qmove|qorder|pbs_rsub) ",
        r"(job|reservation) Resource_List\.(?P<name>\w+)",
        "",
        MISSING,
        before=r" resources_max\.<name>=",
        check=_is_no_number,
    ),
    Rule(
        "A bound on a resource that is not a number",
        "^(qsub|qalter|qmove|qorder|pbs_rsub) ",
        r"(job|reservation) (schedselect|Resource_List\.select)$",
        ".*:(arch|host|vnode|vntype|colour|[ae]oe|accelerator(_model|_group)?)=",
        "",
        before=r" resources_max\.(arch|host|vnode|vntype|colour|[ae]oe|accelerator(_model|_group)?)=",
    ),
    Rule(
        "A maximum on a routing queue, or one on `nodect` or `soft_walltime`",
        "^(qsub|qalter|qmove|qorder|pbs_rsub) ",
        r"(job|reservation) Resource_List\.(?P<name>\w+)",
        "",
        MISSING,
        before=r" resources_max\.<name>=",
        check=lambda step, difference: (
            difference.subject.endswith("soft_walltime")
            or any(each.get("queue_type") == "Route" for each in step.before.values())
        ),
    ),
    Rule(
        "`resources_max.nodes`",
        "^(qsub|qalter|qmove|qorder|pbs_rsub) ",
        _OF_A_JOB + r"|queue resources_(max|available)\.",
        "",
        "",
        before=r" resources_max\.nodes=",
        page=GUIDE,
    ),
    reply(
        "`resources_max.nodes`",
        "^(qsub|qalter|qmove|qorder|pbs_rsub) ",
        "0$|(166|187|188) ",
        "0$|188 ",
        before=r" resources_m(ax|in)\.nodes=",
        page=GUIDE,
    ),
    reply(
        "A node's `sharing`", r"^qmgr -c (un)?set node \S+ (sharing|resources_available\.host )", "155", ""
    ),
    reply(
        "`aoe`, `current_aoe` and `provision_enable`",
        r"set node \S+ \S*(aoe|provision_enable) ",
        "4[15] ",
        OBEYED,
    ),
    reply("Setting a node `down`", r"set node \S+ state \+?= down$", OBEYED, "219 "),
    reply(
        "Unsetting a node's `state` or `host`",
        r"unset node \S+ (state|resources_available\.host)$|state [-+]= free$",
        "219 ",
        OBEYED,
    ),
    reply(
        "Deleting a resource that a list of names mentions",
        r"delete resource (?P<name>\w+)",
        "70 .*busy on server",
        OBEYED,
        before=" restrict_res_to_release_on_suspend=.*<name>",
    ),
    reply(
        "Deleting a resource that a finished job names",
        r"(delete|set) resource (?P<name>\w+)",
        "70 .*busy on job",
        "",
        check=lambda step, _: any(
            each.get("job_state") == "F" and step.command.words[2].split()[2] in str(each)
            for each in step.before.values()
        ),
        page=GUIDE,
    ),
    reply(
        "Old and new spellings of run limits",
        _SET + "(max_(run|user_|group_|queu)|queued_jobs_threshold)",
        "37 ",
        OBEYED,
        page=GUIDE,
    ),
    Rule(
        "`print` writes the entries of a limit with `+=`",
        "^qmgr -c print",
        "output",
        r"(set .* \"?\[.*\n?)+$",
        r"(set .* \"?\[.*\n?)+$",
        check=_differ_in_the_operator,
        page="qmgr.md",
    ),
)
