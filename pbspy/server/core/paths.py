"""Where a job's output goes."""

import re

from pbspy.model.environment import parse_variables
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.values import parse_text

_INDEX = "^array_index^"
_VARIABLE = re.compile(r"\$\{?(PBS_JOBID|PBS_JOBNAME|PBS_ARRAYID|PBS_ARRAY_INDEX|PBS_O_WORKDIR)\b\}?")
_WORKDIR = re.compile(rb"(?:^|(?<!\\),)(PBS_O_WORKDIR=(?:[^,\\]|\\.)*)", re.DOTALL)


def with_paths(job: Job) -> Job:
    """Both paths as HOST:/PATH, with defaults filled in and variables expanded."""
    found = _WORKDIR.findall(job.variables)
    workdir = parse_variables(found[-1])[b"PBS_O_WORKDIR"].decode(errors="surrogateescape") if found else ""
    return replace(
        job,
        output_path=_complete(job, job.output_path, "o", workdir),
        error_path=_complete(job, job.error_path, "e", workdir),
    )


def _complete(job: Job, given: str, stream: str, workdir: str) -> str:
    name = job.name.replace("/", "_")
    host, colon, path = given.partition(":")
    if not colon or "/" in host:
        host, path = "", given
    known = {"PBS_JOBID": job.id.replace("[]", f"[{_INDEX}]"), "PBS_JOBNAME": name, "PBS_O_WORKDIR": workdir}
    if job.array:
        known |= {"PBS_ARRAYID": _INDEX, "PBS_ARRAY_INDEX": _INDEX}
    # qsub has put the working directory before a path that it took for a relative one.
    if "PBS_O_WORKDIR" in path:
        path = re.sub(r"^.*/(?=\$\{?PBS_O_WORKDIR\b)", "", path)
    path = _VARIABLE.sub(lambda match: known.get(match[1], match[0]), path)
    path = path or f"{name}.{stream}{job.number}" + (f".{_INDEX}" if job.array else "")
    folder = job.workdir or workdir
    if folder and not path.startswith("/") and host in ("", job.owner_host):
        path = f"{folder.rstrip('/')}/{path}"
    return parse_text(f"{host or job.owner_host}:{path}")
