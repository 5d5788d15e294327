"""The questions about a run's tasks, which TM puts to a MOM of the run, and a MOM to its supervisor.

Each travels as a JSON list of its word and its fields, so their order is fixed. The type in brackets is that
of the answer. Any question may also be answered with None, which means no.
"""

from typing import Any, ClassVar, Generic, TypeVar, cast, dataclass_transform, get_args

from pbspy.mom.supervisor.plan import ExecCommand

AnswerT = TypeVar("AnswerT")
AnswerT_co = TypeVar("AnswerT_co", covariant=True)


@dataclass_transform()
class TaskQuestion(Generic[AnswerT_co]):
    """Subclasses are written like dataclasses. Importing those would make each supervisor larger."""

    word: ClassVar[str]
    fields: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls, word: str) -> None:
        super().__init_subclass__()
        cls.word = word
        cls.fields = tuple(cls.__annotations__)

    def __init__(self, *values: object, **named: object) -> None:
        vars(self).update(zip(self.fields, values, strict=False), **named)

    def as_list(self) -> list[object]:
        return [self.word, *(getattr(self, name) for name in self.fields)]


class ListTasks(TaskQuestion[list[int]], word="tasks"):
    pass


class KnowsTask(TaskQuestion[bool], word="knows"):
    task: int


class SignalTask(TaskQuestion[bool], word="signal"):
    task: int
    number: int


class PublishData(TaskQuestion[bool], word="publish"):
    task: int
    name: str
    data: str  # bytes, as Latin-1


class FetchPublished(TaskQuestion[str], word="published"):
    task: int
    name: str


class AttachProcess(TaskQuestion[int], word="attach"):
    """Answered with the number of the task that it becomes."""

    pid: int


class AdoptLogin(TaskQuestion[bool], word="login"):
    """Only the MOM asks this, for `pbspy pam`: the process is root's, and is about to start a shell."""

    pid: int
    started: int  # a supervisor that is held may read this when the pid is another's


class OwnersUid(TaskQuestion[int], word="uid"):
    pass


class RelayOutput(TaskQuestion[int], word="relay"):
    """Output of a sister's tasks. Answered with the offset to go on from."""

    mom: str
    stream: int
    offset: int
    data: str  # bytes, as Latin-1


class SpawnTask(TaskQuestion[int], word="spawn"):
    """For a MOM, which runs the hooks and then sends a `StartTask`. Answered with the task's number."""

    ticket: str  # one task is started for each, however often it is asked for
    arguments: list[str]
    variables: dict[str, str]
    seat_variables: dict[str, str]


class AwaitTaskEnd(TaskQuestion[int], word="obit"):
    """Answered with its exit status, once it has one."""

    task: int


class FindSpawned(TaskQuestion[int], word="spawned"):
    ticket: str


class TaskEnvironment(TaskQuestion[dict[str, str]], word="environment"):
    pass


class StartTask(TaskQuestion[int], word="spawn"):
    ticket: str
    command: ExecCommand


# A MOM passes these on to the supervisor as they are.
_PassedOn = (
    ListTasks
    | KnowsTask
    | SignalTask
    | PublishData
    | FetchPublished
    | AttachProcess
    | OwnersUid
    | RelayOutput
)
ForMom = _PassedOn | SpawnTask | AwaitTaskEnd
ForSupervisor = _PassedOn | FindSpawned | TaskEnvironment | StartTask | AdoptLogin

_FOR_MOM = {kind.word: kind for kind in get_args(ForMom)}
_FOR_SUPERVISOR = {kind.word: kind for kind in get_args(ForSupervisor)}


def for_mom(listed: list[Any]) -> ForMom | None:
    """None if this release has no such question."""
    return cast("ForMom | None", _decode(listed, _FOR_MOM))


def for_supervisor(listed: list[Any]) -> ForSupervisor | None:
    return cast("ForSupervisor | None", _decode(listed, _FOR_SUPERVISOR))


def _decode(listed: list[Any], kinds: dict[str, type[TaskQuestion[Any]]]) -> object:
    word, *values = listed
    if word not in kinds or len(values) != len(kinds[word].fields):
        return None
    return kinds[word](*values)
