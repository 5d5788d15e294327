"""The texts from which commands take their values. None names another server, a port or a program."""

import random

from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Attribute
from pbspy.model.kinds import ByResource, Kind
from pbspy.model.resources import BUILT_IN, Resource

ODD_SHARE = 0.2
ODD = ("", "-1", "0", "1.5", "word", "two words", "true", "4gb", "1:2:3:4", "99999999999999999999")
BY_TYPE = {
    "long": ("1", "2", "7", "100"),
    "float": ("1", "0.5", "2.25"),
    "size": ("1024", "512mb", "2gb", "1G", "8w"),
    "duration": ("60", "10:00", "1:30:00", "100:00:00"),
    "boolean": ("true", "False", "y", "0"),
    "string": ("red", "blue"),
    "string_array": ("red", "red,blue"),
}
GENERAL = (
    *(text for texts in BY_TYPE.values() for text in texts),
    *("[u:PBS_GENERIC=2]", "[o:PBS_ALL=1]", "[u:$USER=1],[p:red=3]"),
)
QUEUES = ("workq", "q1", "q2")
USERS = ("$USER", "$USER@*", "-$USER", "nobody", "+nobody,$USER")
HOSTS = ("$HOST", "*", "-$HOST")
PATHS = ("out", "/dev/null", "logs/", "$HOST:/dev/null")
DATES = ("203501011000", "203506151230.30", "202001011000")
# For what the table only knows as text, or as one of a few words.
BY_NAME = {
    "select": (
        "1",
        "2:ncpus=2",
        "1:ncpus=1:mem=1gb",
        "1:ncpus=2+2:mem=1gb",
        "ncpus=2:mpiprocs=2",
        "1:disk=1gb",
    ),
    "place": ("free", "pack", "scatter:excl", "vscatter", "pack:shared", "group=host"),
    "nodes": ("1", "2:ppn=2", "1:ppn=2+1"),
    "host": ("$HOST",),
    "preempt_targets": ("NONE", "queue=q1"),
    "queue_type": ("execution", "route", "e"),
    "default_queue": QUEUES,
    "queue": QUEUES,
    "route_destinations": (*QUEUES, "q1,workq"),
    "state": ("offline", "free", "down"),
    "sharing": ("default_excl", "force_excl", "ignore_excl"),
    "node_group_key": ("host", "colour"),
    "restrict_res_to_release_on_suspend": ("ncpus", "ncpus,mem"),
    "job_sort_formula": ("ncpus", "ncpus*2+walltime", "ncpus+"),
    "default_qsub_arguments": ("-h", "-N red", "-l walltime=60"),
    "default_qdel_arguments": ("-Wsuppress_email=5",),
    **dict.fromkeys(("managers", "operators"), ("$USER@*", "nobody@*")),
    **dict.fromkeys(("acl_users", "acl_resv_users"), USERS),
    **dict.fromkeys(("acl_hosts", "acl_resv_hosts"), HOSTS),
    **dict.fromkeys(("Output_Path", "Error_Path"), PATHS),
    **dict.fromkeys(("stagein", "stageout"), ("in@$HOST:/dev/null",)),
    **dict.fromkeys(("User_List", "Mail_Users", "group_list"), ("$USER",)),
    "Hold_Types": ("u", "o", "s", "n", "uo", "us"),
    "Join_Path": ("oe", "eo", "n"),
    "Keep_Files": ("o", "oe", "oed", "n"),
    "Remove_Files": ("o", "oe"),
    "Mail_Points": ("a", "abe", "n", "aj"),
    "Checkpoint": ("n", "s", "c", "c=5", "w"),
    "Execution_Time": ("2051258400", "1000"),
    "Shell_Path_List": ("/bin/sh", "/bin/sh@$HOST"),
    "Variable_List": ("A=1", "A=1,B=2"),
    "sandbox": ("PRIVATE", "HOME", "O_WORKDIR"),
    "umask": ("022", "77"),
}
# Every sequence begins with these.
OWN_RESOURCES = (
    Resource("seats", "long", "q"),
    Resource("disk", "size", "nh"),
    Resource("colour", "string", "h"),
)
USUAL = ("ncpus", "mem", "walltime", "select", "place", "nodes", *(each.name for each in OWN_RESOURCES))
CATALOG = {**BUILT_IN, **{each.name: each for each in OWN_RESOURCES}}


def pick(rng: random.Random, usual: tuple[str, ...]) -> str:
    return rng.choice(ODD if not usual or rng.random() < ODD_SHARE else usual)


def accepts(kind: Kind, text: str) -> bool:
    try:
        kind.parse(text)
    except PbsError:
        return False
    return True


def is_duration(attribute: Attribute, name: str) -> bool:
    if isinstance(attribute.kind, ByResource):
        resource = CATALOG.get(name.partition(".")[2])
        return resource is not None and resource.type == "duration"
    return accepts(attribute.kind, "10:00") and not accepts(attribute.kind, "word")


def resource_and_value(rng: random.Random) -> tuple[str, str]:
    name = rng.choice(USUAL if rng.random() < 0.7 else (*CATALOG, "unheard"))
    return name, pick(rng, BY_NAME.get(name) or BY_TYPE[CATALOG[name].type if name in CATALOG else "long"])


def setting(rng: random.Random, attribute: Attribute) -> tuple[str, str]:
    """A name, with a resource if it takes one, and a value that is usually right for it."""
    if isinstance(attribute.kind, ByResource):
        resource, value = resource_and_value(rng)
        if attribute.name.startswith(("max_run_res", "max_queued_res", "queued_jobs_threshold_res")):
            value = f"[{rng.choice(('u:PBS_GENERIC', 'o:PBS_ALL', 'u:$USER'))}={value}]"
        return f"{attribute.name}.{resource}", value
    usual = BY_NAME.get(attribute.name) or tuple(text for text in GENERAL if accepts(attribute.kind, text))
    return attribute.name, pick(rng, usual)
