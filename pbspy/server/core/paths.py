"""Where a job's output goes."""

import re
from functools import lru_cache

from pbspy.model.environment import parse_variables
from pbspy.model.job import Job
from pbspy.model.record import replace
from pbspy.model.values import parse_text

_INDEX = "^array_index^"
_NAMES = "PBS_JOBID|PBS_JOBNAME|PBS_ARRAYID|PBS_ARRAY_INDEX|PBS_O_WORKDIR"
_VARIABLE = re.compile(rf"\$({_NAMES})\b|\$\{{({_NAMES}|PBS_JOBID%%?\.\*)\}}")


def with_paths(job: Job) -> Job:
    """Both paths as HOST:/PATH, with defaults filled in and variables expanded."""
    workdir = _submitted_from(job.variables)
    return replace(
        job,
        output_path=_complete(job, job.output_path, "o", workdir),
        error_path=_complete(job, job.error_path, "e", workdir),
    )


@lru_cache(maxsize=4)
def _submitted_from(variables: bytes) -> str:
    return parse_variables(variables).get(b"PBS_O_WORKDIR", b"").decode(errors="surrogateescape")


def _complete(job: Job, given: str, stream: str, workdir: str) -> str:
    name = job.name.replace("/", "_")
    host, colon, path = given.partition(":")
    if not colon or "/" in host:
        host, path = "", given
    path = _expanded(job, path, name, workdir) if "$" in path else path
    path = path or f"{name}.{stream}{job.number}" + (f".{_INDEX}" if job.array else "")
    folder = job.workdir or workdir
    if folder and not path.startswith("/") and host in ("", job.owner_host):
        path = f"{folder.rstrip('/')}/{path}"
    return parse_text(f"{host or job.owner_host}:{path}")


def _expanded(job: Job, path: str, name: str, workdir: str) -> str:
    known = {"PBS_JOBID": job.id.replace("[]", f"[{_INDEX}]"), "PBS_JOBNAME": name, "PBS_O_WORKDIR": workdir}
    known["PBS_JOBID%%.*"] = known["PBS_JOBID%.*"] = known["PBS_JOBID"].partition(".")[0]
    if job.array:
        known |= {"PBS_ARRAYID": _INDEX, "PBS_ARRAY_INDEX": _INDEX}
    # The stock qsub puts the working directory before a path that it takes for a relative one.
    path = re.sub(r"^.*/(?=\$\{?PBS_O_WORKDIR\b)", "", path)
    return _VARIABLE.sub(lambda match: known.get(match[1] or match[2], match[0]), path)
