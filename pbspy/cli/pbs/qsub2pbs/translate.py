"""Cobalt's options as a PBS job: qsub options, and shell lines that make the job feel at home."""

import os
import re
import shlex
from dataclasses import dataclass

from pbspy.cli.lib.hostrange import expand_hosts
from pbspy.cli.pbs.qsub2pbs import cobalt
from pbspy.cli.pbs.qsub2pbs.cobalt import Options, Untranslatable, Warn

JOB_NUMBER = re.compile(r"\$(?:jobid|COBALT_JOBID)|\$\{(?:jobid|COBALT_JOBID)\}")
# OpenPBS's -v mangles quotes and backslashes, and takes an empty value from the caller's environment.
_SURVIVES_DASH_V = re.compile(r"[\w@%+=:,./-]([\w@%+=:,./ -]*[\w@%+=:,./-])?", re.ASCII)
_BLUE_GENE = "it applies to Blue Gene machines only"
_SHARING = "only a job's owner and the operators can control a PBS job"
_NO_COUNTERPART = {
    "debuglog": "tracejob shows a job's log",
    "user_list": _SHARING,
    "run_users": _SHARING,
    "run_project": _SHARING,
    "preemptable": "the site's queues decide which jobs are preempted",
    "disable_preboot": _BLUE_GENE,
    "geometry": _BLUE_GENE,
    "kernel": _BLUE_GENE,
    "kerneloptions": _BLUE_GENE,
    "ion_kernel": _BLUE_GENE,
    "ion_kerneloptions": _BLUE_GENE,
}


@dataclass(frozen=True)
class CobaltJob:
    """`names` holds -N, -o and -e, whose values may still mention the job's number."""

    options: list[tuple[str, ...]]
    names: dict[str, str]
    prelude: list[str]
    held: bool
    interactive: bool


def quote_with_number(text: str, number: str) -> str:
    """One sh word for `text`, in which the expansion `number` stands for each mention of the job id."""
    return f'"{number}"'.join(shlex.quote(part) if part else "" for part in JOB_NUMBER.split(text)) or "''"


def translate(options: Options, program: str, system: str, warn: Warn) -> CobaltJob:
    """Later options win, so the command line goes after the header."""
    given = dict(options)
    _check(given, warn)
    nodes = cobalt.parse_count("-n", given["nodecount"])
    ranks = _ranks_per_node(given, nodes, warn)
    interactive = "interactive" in given or given.get("mode") == "interactive"
    variables: dict[str, str] = {}
    for name, value in options:
        if name == "env":
            variables |= cobalt.parse_environment(value)
    plain = {name: value for name, value in variables.items() if _SURVIVES_DASH_V.fullmatch(value)}
    exported = {name: value for name, value in variables.items() if name not in plain}

    flags = [*_resources(given, nodes, ranks, system, warn), *_job_options(given)]
    if plain:
        flags.append(("-v", ",".join(f"{name}={_list_item(value)}" for name, value in plain.items())))
    streams = _streams(given, interactive, warn)
    names = _name(given, streams, program, warn) | streams
    if "-o" in streams and streams["-o"] == streams.get("-e") and not streams["-o"].endswith("/"):
        flags.append(("-j", "oe"))
        del names["-e"]
    return CobaltJob(flags, names, _prelude(given, nodes, ranks, exported), "held" in given, interactive)


def _check(given: dict[str, str], warn: Warn) -> None:
    for name, flag in (("nodecount", "-n NODES"), ("time", "-t TIME")):
        if name not in given:
            raise Untranslatable(f"Cobalt requires {flag}, on the command line or in the script's header")
    for name, value in given.items():
        if name in _NO_COUNTERPART:
            warn(f"--{name} has no PBS counterpart and is left out: {_NO_COUNTERPART[name]}")
        elif name != "env" and re.search(r"[\x00-\x1f]", value):
            raise Untranslatable(f"the value of --{name} holds a control character: {value!r}")
    mode = given.get("mode", "script")
    if mode not in ("script", "interactive"):
        warn(f"--mode {mode} has no PBS counterpart and is left out: start the ranks with mpiexec")


def _list_item(value: str) -> str:
    return f"'{value}'" if re.search("[, =]", value) else value


def _ranks_per_node(given: dict[str, str], nodes: int, warn: Warn) -> int | None:
    if "proccount" not in given:
        return None
    ranks, rest = divmod(cobalt.parse_count("--proccount", given["proccount"]), nodes)
    if rest:
        warn(f"--proccount {given['proccount']} is left out: it does not divide evenly over {nodes} nodes")
    return None if rest else ranks


def _resources(
    given: dict[str, str], nodes: int, ranks: int | None, system: str, warn: Warn
) -> list[tuple[str, ...]]:
    attributes = cobalt.parse_attributes(given["attrs"]) if "attrs" in given else {}
    chunk = (f":system={system}" if system else "") + (f":mpiprocs={ranks}" if ranks else "")
    select = f"{nodes}{chunk}"
    if "location" in attributes:
        select = "+".join(f"1:host={host}{chunk}" for host in _hosts(attributes.pop("location"), nodes, warn))
    requests = [f"select={select}", "place=scatter:excl"]
    # Zero asks for the longest time allowed, which in PBS is to ask for none.
    if seconds := cobalt.parse_time(given["time"]):
        requests.append(f"walltime={seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}")
    if "filesystems" in attributes:
        attributes["filesystems"] = attributes["filesystems"].replace(",", ":")
    requests += [f"{name}={_list_item(value)}" for name, value in attributes.items()]
    return [("-l", request) for request in requests]


def _hosts(location: str, nodes: int, warn: Warn) -> list[str]:
    numeric = re.fullmatch(r"[0-9,-]+", location)
    try:
        hosts = list(dict.fromkeys(expand_hosts(f"[{location}]" if numeric else location)))
    except ValueError as error:
        raise Untranslatable(f"--attrs location: {error}") from None
    if len(hosts) < nodes:
        raise Untranslatable(f"--attrs location names {len(hosts)} of the {nodes} nodes that -n asks for")
    if numeric:
        warn(f"--attrs location={location} gives node numbers; PBS needs the hosts' names, so check them")
    if len(hosts) > nodes:
        warn(f"--attrs location names {len(hosts)} nodes; PBS cannot choose, so it gets the first {nodes}")
    return hosts[:nodes]


def _job_options(given: dict[str, str]) -> list[tuple[str, ...]]:
    flags: list[tuple[str, ...]] = []
    if given.get("queue", "default") != "default":
        flags.append(("-q", given["queue"]))
    if "project" in given:
        flags.append(("-A", given["project"]))
    if given.get("dependencies", "none").lower() != "none":
        if not re.fullmatch(r"\d[\w.\[\]-]*([:,]\d[\w.\[\]-]*)*", given["dependencies"]):
            raise Untranslatable(f"--dependencies needs job ids, as in 12:13, not {given['dependencies']!r}")
        flags.append(("-W", "depend=afterok:" + given["dependencies"].replace(",", ":")))
    if "notify" in given:
        flags += [("-M", given["notify"].replace(":", ",")), ("-m", "be")]
    umask = given.get("umask", "022")
    if not re.fullmatch(r"0?[0-7]{1,3}", umask):
        raise Untranslatable(f"--umask needs an octal mask such as 027, not {umask!r}")
    return [*flags, ("-W", f"umask={umask}")]


def _streams(given: dict[str, str], interactive: bool, warn: Warn) -> dict[str, str]:
    if interactive:
        for name in ("output", "error", "outputprefix"):
            if name in given:
                warn(f"--{name} is left out: an interactive job writes to the terminal")
        return {}
    streams = {}
    for flag, name in (("-o", "output"), ("-e", "error")):
        default = f"{given['outputprefix']}.{name}" if "outputprefix" in given else ""
        if path := os.path.join(given.get("cwd", ""), given.get(name, default)):
            streams[flag] = path
    for folder in sorted({os.path.dirname(path) for path in streams.values()}):
        if folder and not os.path.isdir(folder):
            warn(f"the output folder {folder} does not exist; create it before the job ends")
    return streams


def _name(given: dict[str, str], streams: dict[str, str], program: str, warn: Warn) -> dict[str, str]:
    output = os.path.basename(streams.get("-o", "")).removesuffix(".output")
    wanted = given.get("jobname") or output or os.path.basename(program)
    name = "${jobid}".join(re.sub(r"[^A-Za-z0-9_.+-]", "_", part) for part in JOB_NUMBER.split(wanted))
    if "jobname" in given and JOB_NUMBER.sub("", name) != JOB_NUMBER.sub("", wanted):
        warn(f"--jobname {wanted!r} becomes {name}: OpenPBS allows only letters, digits and _.+-")
    return {"-N": name} if name else {}


def _prelude(given: dict[str, str], nodes: int, ranks: int | None, variables: dict[str, str]) -> list[str]:
    lines = ['cd "$PBS_O_WORKDIR" || exit']
    if "cwd" in given:
        lines.append(f"cd -- {shlex.quote(given['cwd'])} || exit")
    lines.append(f'export COBALT_JOBID="${{PBS_JOBID%%.*}}" COBALT_JOBSIZE={nodes} COBALT_PARTSIZE={nodes}')
    if ranks and ranks > 1:
        # PBS lists a node once for each rank, Cobalt once.
        lines.append('export COBALT_NODEFILE="$TMPDIR/cobalt_nodes"')
        lines.append('uniq "$PBS_NODEFILE" "$COBALT_NODEFILE"')
    else:
        lines.append('export COBALT_NODEFILE="$PBS_NODEFILE"')
    lines += [
        f"export {name}={quote_with_number(value, '$COBALT_JOBID')}" for name, value in variables.items()
    ]
    if "inputfile" in given:
        lines.append(f"exec <{shlex.quote(given['inputfile'])}")
    return lines
