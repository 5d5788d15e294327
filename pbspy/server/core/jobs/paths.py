"""Where a job's output goes."""

import re
from functools import lru_cache

from pbspy.ifl.errors import BadValue
from pbspy.model.environment import find_variable
from pbspy.model.job import Job
from pbspy.model.job_attributes import MAX_NAME, MAX_PATH, check_path, split_path
from pbspy.model.record import replace
from pbspy.model.values import parse_text

_INDEX = "^array_index^"
_NAMES = "PBS_JOBID|PBS_JOBNAME|PBS_ARRAYID|PBS_ARRAY_INDEX|PBS_O_WORKDIR"
_VARIABLE = re.compile(rf"\$({_NAMES})\b|\$\{{({_NAMES}|PBS_JOBID%%?\.\*)\}}")


def with_paths(job: Job) -> Job:
    """Both paths as HOST:/PATH, with defaults filled in and variables expanded."""
    return replace(
        job,
        output_path=_checked(job, "Output_Path", job.output_path, "o"),
        error_path=_checked(job, "Error_Path", job.error_path, "e"),
    )


def _checked(job: Job, attribute: str, given: str, stream: str) -> str:
    try:
        path = _complete(job, given, stream)
        # One that an earlier release let through must not stand in the way of another correction.
        if path != given:
            check_path(path)
            parse_text(path)
    except BadValue as error:
        error.hint = f"{attribute}, with its folder and variables filled in: {error.hint}"
        raise
    return path


@lru_cache(maxsize=4)
def _submitted_from(variables: bytes) -> str:
    return (find_variable(variables, b"PBS_O_WORKDIR") or b"").decode(errors="surrogateescape")


def _complete(job: Job, given: str, stream: str) -> str:
    host, path = split_path(given)
    if "$" in path and len(path) <= MAX_PATH:
        path = _expanded(job, path)
    path = path or f"{_file_name(job)}.{stream}{job.number}" + (f".{_INDEX}" if job.array else "")
    if not path.startswith("/") and host in ("", job.owner_host):
        folder = job.workdir or _submitted_from(job.variables)
        path = f"{folder.rstrip('/')}/{path}" if folder else path
    return f"{host or job.owner_host}:{path}"


def _file_name(job: Job) -> str:
    """A file's name may have 255 bytes, whatever its characters are."""
    return job.name.replace("/", "_").encode()[:MAX_NAME].decode(errors="ignore")


def _expanded(job: Job, path: str) -> str:
    known = {
        "PBS_JOBID": job.id.replace("[]", f"[{_INDEX}]"),
        "PBS_JOBNAME": _file_name(job),
        # What is cut off here makes the path too long anyway.
        "PBS_O_WORKDIR": _submitted_from(job.variables)[: MAX_PATH + 1],
    }
    known["PBS_JOBID%%.*"] = known["PBS_JOBID%.*"] = known["PBS_JOBID"].partition(".")[0]
    if job.array:
        known |= {"PBS_ARRAYID": _INDEX, "PBS_ARRAY_INDEX": _INDEX}
    # The stock qsub puts the working directory before a path that it takes for a relative one.
    path = re.sub(r"^.*/(?=\$\{?PBS_O_WORKDIR\b)", "", path)
    return _VARIABLE.sub(lambda match: known.get(match[1] or match[2], match[0]), path)
