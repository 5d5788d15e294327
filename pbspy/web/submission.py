"""From the body of a submission to what qsub would send for it."""

import pwd
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from pbspy.cli.lib.command import Failure
from pbspy.cli.lib.options import UsageError
from pbspy.cli.submit.job_options import Origin
from pbspy.cli.submit.submission import Submission, prepare
from pbspy.cli.submit.variables import variable_list
from pbspy.ifl import Client, errors
from pbspy.web.access import bearer_of
from pbspy.web.attributes import MAX_ENTRIES, Body, Changes, Resources, Settings, Text
from pbspy.web.refusals import Refusal

_PATH = "/usr/local/bin:/usr/bin:/bin"
_ATTRIBUTE_OF = {
    "name": "Job_Name",
    "project": "project",
    "account": "Account_Name",
    "priority": "Priority",
    "depend": "depend",
    "array": "array_indices_submitted",
    "resources": "Resource_List",
}
_ABOUT_RESOURCES = (
    *(errors.EXCEEDS_LIMITS, errors.UNKNOWN_RESOURCE, errors.NOT_A_CHUNK_RESOURCE, errors.DUPLICATE_RESOURCE),
    *(errors.NOT_A_JOB_RESOURCE, errors.NODES_WITH_SELECT, errors.PLACE_WITHOUT_SELECT, errors.BAD_NODE_SPEC),
    *(errors.MAX_WITHOUT_MIN_WALLTIME, errors.MIN_ABOVE_MAX_WALLTIME, errors.SOFT_AND_SHRINKING),
)
_NEED_QSUB = {"interactive", "block"}

Word = Annotated[str, Field(min_length=1, max_length=1024)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=1024)]


class Alteration(Body):
    """What is left out or null stays as it is, but null inside `resources` and `attributes` unsets."""

    name: Word | None = None
    project: Word | None = None
    account: Word | None = None
    priority: int | None = Field(None, ge=-1024, le=1023)
    depend: Text | None = Field(None, description="As in afterok:12")
    resources: Resources = Field({}, description="As after qsub -l. A number is bytes or seconds")
    attributes: Settings = Field({}, description="Any others, by PBS's names")

    def changes(self) -> Changes:
        changes = Changes()
        changes.add("", self.attributes, "attributes")
        for field, key in _ATTRIBUTE_OF.items():
            if (value := getattr(self, field, None)) is not None:
                changes.add(key, value, field)
        changes.fields[""] = "attributes" if self.attributes else "resources"
        if self.resources:
            for code in _ABOUT_RESOURCES:
                changes.fields[code] = "resources"
        if self.depend:
            changes.fields |= {errors.BAD_DEPENDENCY: "depend", errors.UNKNOWN_JOB: "depend"}
        return changes


class NewJob(Alteration):
    """The fields win over the script's #PBS lines, as qsub's options do."""

    script: str = Field(min_length=1, max_length=1 << 22, examples=["#PBS -l walltime=10:00\necho hello\n"])
    queue: Word | None = None
    array: Text | None = Field(None, description="Indices, as in 1-100")
    workdir: str | None = Field(
        None,
        pattern=r"^/[^\x00-\x1f]*$",
        max_length=4096,
        description="Stands for the folder that qsub is run in; by default the user's home",
    )
    environment: dict[Variable, Text] = Field(
        {}, max_length=MAX_ENTRIES, json_schema_extra={"additionalProperties": False}
    )


class _RequestOrigin(Origin):
    """Nothing of this process's environment or folder may reach a user's job."""

    def __init__(self, wish: NewJob, user: str, conf: dict[str, str]) -> None:
        environ = {"LOGNAME": user, "PATH": _PATH}
        with suppress(KeyError):
            account = pwd.getpwnam(user)
            environ |= {"HOME": account.pw_dir, "SHELL": account.pw_shell}
        super().__init__(environ | wish.environment, conf)
        self._workdir = wish.workdir or environ.get("HOME")

    @property
    def workdir(self) -> str:
        if not self._workdir:
            raise Refusal(422, "The user has no home on this host, so name a folder", field="workdir")
        return self._workdir


def _as_qsub_reads(client: Client, wish: NewJob) -> Submission:
    origin = _RequestOrigin(wish, bearer_of(client)["user"], client.connection.conf)
    defaults = client.status_server(["default_qsub_arguments"]).as_dict().get("default_qsub_arguments", "")
    try:
        job = prepare([], origin, lambda _: defaults, lambda _: wish.script.encode())
    except (UsageError, Failure) as error:
        raise Refusal(422, error.message or "Bad directive", hint=error.hint, field="script") from None
    if job.interactive or job.block or job.server:
        raise Refusal(422, "-I, -W block and -q @SERVER need qsub", field="script")
    return job


def drafted(client: Client, wish: NewJob) -> tuple[Submission, Changes]:
    """The job with its script and queue, and all of its attributes."""
    job = _as_qsub_reads(client, wish)
    changes = wish.changes()
    for key in changes.values:
        if key.lower() in (*_NEED_QSUB, "variable_list"):
            advice = "needs qsub" if key.lower() in _NEED_QSUB else "is made from `environment`"
            raise Refusal(422, f"{key} {advice}", field=changes.fields[key])
    job.queue = wish.queue or job.queue
    given = job.values | changes.values | {"Variable_List": variable_list(job.variables | wish.environment)}
    changes.values = {key: text for key, text in given.items() if text is not None}
    queue = "queue" if wish.queue or not job.queue else "script"
    changes.fields = {key: "script" for key, line in job.lines.items() if line} | changes.fields
    changes.fields |= {
        errors.UNKNOWN_QUEUE: queue,
        errors.NO_DEFAULT_QUEUE: queue,
        "Variable_List": "environment",
    }
    changes.fields.setdefault(errors.UNKNOWN_JOB, "script")
    if not (wish.attributes or wish.resources):
        changes.fields[""] = "script"
    return job, changes
