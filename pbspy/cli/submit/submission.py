"""Turns a qsub command line and its script into what is sent to a server. `prepare` needs no server."""

from __future__ import annotations

import os
import stat
import sys

from pbspy.cli.lib.command import Failure
from pbspy.cli.lib.ids import split_destination
from pbspy.cli.lib.options import UsageError, illegal
from pbspy.cli.submit.directives import (
    DEFAULT_PREFIX,
    UnmatchedQuote,
    clean_script,
    join_continued,
    read_directives,
    split_words,
)
from pbspy.cli.submit.job_options import MAX_NAME, Origin, is_name_character, translate
from pbspy.cli.submit.qsub_options import (
    GivenOption,
    default_settings,
    directive_error,
    parse_words,
    script_settings,
)
from pbspy.cli.submit.variables import exported_variables, origin_variables, parse_variables, variable_list

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

_MAX_SCRIPT = 1 << 30
_MAX_QUEUE_NAME = 15
_DEFAULTS = {
    "Checkpoint": "u",
    "Hold_Types": "n",
    "Join_Path": "n",
    "Keep_Files": "n",
    "Mail_Points": "a",
    "Priority": "0",
    "Rerunable": "TRUE",
}
# Repeats of these add up. Of any other option only the last counts, so a bad one can be overridden.
_CUMULATIVE = "lvW"
_STREAMS = {"o": "Output_Path", "e": "Error_Path"}
_PER_SUBJOB = ("^array_index^", "PBS_JOBID", "PBS_ARRAYID", "PBS_ARRAY_INDEX")


class Submission:
    """A job ready to be sent, and what qsub is to do about it."""

    def __init__(self) -> None:
        self.queue = ""
        self.server = ""
        self.script = b""
        self.values: dict[str, str] = {}
        self.variables: dict[str, str] = {}
        self.interactive = False
        self.display = ""  # the one that -X forwards to
        self.block = False
        self.quiet = False
        self.hints: list[str] = []
        # The directive that set each of `values`, if one did.
        self.lines: dict[str, int] = {}

    @property
    def attributes(self) -> dict[str, str]:
        """All attributes by `name` or `name.resource`, but for the ports of `block` and `interactive`."""
        return self.values | {"Variable_List": variable_list(self.variables)}


def _argument_list(words: Sequence[str]) -> str:
    entities = {ord("&"): "&amp;", ord("<"): "&lt;", ord(">"): "&gt;", ord('"'): "&quot;", ord("'"): "&apos;"}
    return "".join(
        [f"<jsdl-hpcpa:Argument>{word.translate(entities)}</jsdl-hpcpa:Argument>" for word in words]
    )


def _read_all(descriptor: int) -> bytes:
    chunks = []
    size = 0
    while chunk := os.read(descriptor, 1 << 16):
        chunks.append(chunk)
        size += len(chunk)
        if size > _MAX_SCRIPT:
            raise Failure("the script is larger than 1gb")
    return b"".join(chunks)


def read_script(path: str) -> bytes:
    """The bytes of a file, or of standard input for `-`."""
    if path == "-":
        if os.isatty(0):
            sys.stderr.write("Type the job's script, and end it with Ctrl-D.\n")
        return _read_all(0)
    try:
        mode = os.stat(path).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISFIFO(mode)):
            raise Failure("script not a file")
        with open(path, "rb", buffering=0) as file:
            return _read_all(file.fileno())
    except OSError as error:
        raise Failure(
            f"script file:: {error.strerror}", hint=f"qsub looked for the script at {path}"
        ) from None


def _winners(settings: list[GivenOption]) -> list[GivenOption]:
    keys = ["J" if setting.letter == "t" else setting.letter for setting in settings]
    last = dict(zip(keys, settings, strict=True))
    return [s for key, s in zip(keys, settings, strict=True) if key in _CUMULATIVE or last[key] is s]


def _set_attributes(job: Submission, setting: GivenOption, origin: Origin) -> None:
    for key, value in translate(setting.letter, setting.value, origin):
        # Among directives PBS keeps the first value of a resource, though the last of anything else.
        if setting.letter == "l" and setting.line and job.lines.get(key) and job.values[key]:
            if value != job.values[key]:
                job.hints.append(f"line {setting.line}: {key} is ignored, as line {job.lines[key]} sets it")
            continue
        # Dependencies add up, among the directives or on the command line, which replaces the directives.
        if key == "depend" and key in job.values and bool(job.lines[key]) == bool(setting.line):
            job.values[key] += f",{value}"
        else:
            job.values[key] = value
        job.lines[key] = setting.line


def _set_folder(job: Submission, setting: GivenOption, origin: Origin) -> None:
    if not setting.value:
        raise illegal(setting.letter, f"-{setting.letter}: the path is empty")
    folder = os.path.normpath(origin.absolute(setting.value))
    job.variables["PBS_O_INITDIR" if setting.letter == "d" else "PBS_O_WORKDIR"] = folder
    job.values["init_work_dir"] = job.variables.get("PBS_O_INITDIR", folder)


def _apply(job: Submission, setting: GivenOption, origin: Origin) -> None:
    letter = setting.letter
    value = setting.value
    if letter == "q":
        destination = split_destination(value)
        # A reservation's queue may be given by its whole id.
        if destination is None or len(destination[0].partition(".")[0]) > _MAX_QUEUE_NAME:
            raise Failure(f"illegally formed destination: {value}", 2, hint="write QUEUE or QUEUE@SERVER")
        job.queue, job.server = destination
    elif letter == "v":
        job.variables |= parse_variables(value, origin.environ)
    elif letter == "V":
        job.variables = exported_variables(origin.environ) | job.variables
    elif letter in "dw":
        _set_folder(job, setting, origin)
    elif letter == "F":
        try:
            job.values["argument_list"] = _argument_list(split_words(value, remarks=False))
        except UnmatchedQuote as error:
            raise illegal("F", f"-F: a {error} is not closed") from None
    elif letter == "h":
        job.values["Hold_Types"] = "u"
    elif letter == "I":
        job.values["interactive"] = "True"
    elif letter == "m" and value.strip().lower() == "j":
        # It is refused either way, but in words that depend on whether this is an array.
        job.values["Mail_Points"] = "j"
    elif letter == "z":
        job.quiet = True
    elif letter == "X":
        if not origin.environ.get("DISPLAY"):
            raise Failure("DISPLAY not set", hint="log in with `ssh -X`, or leave out -X")
        job.display = origin.environ["DISPLAY"]
    elif letter not in "Cf":
        _set_attributes(job, setting, origin)


def _is_shared_by_subjobs(output: str) -> bool:
    path = output.partition(":")[2]
    if not path or path.endswith("/") or path.startswith("/dev/"):
        return False
    return not any(word in path for word in _PER_SUBJOB)


def _build(settings: list[GivenOption], origin: Origin) -> Submission:
    """Apply settings, which are in rising order of rank."""
    job = Submission()
    job.variables = origin_variables(origin.environ, origin.workdir)
    for setting in _winners(settings):
        try:
            _apply(job, setting, origin)
        except (UsageError, Failure) as error:
            if setting.line and setting.letter == "l":
                raise directive_error(
                    f"-l {setting.value}", setting.line, error.hint, error.message
                ) from None
            if setting.line:
                error.hint = f"line {setting.line}: {error.hint or error.message}"
            raise
    if any(setting.letter == "t" for setting in _winners(settings)):
        # Torque gives each subjob a file of its own, and batchtools looks for it.
        for name in _STREAMS.values():
            if _is_shared_by_subjobs(job.values.get(name, "")):
                job.values[name] += "-^array_index^"
    job.interactive = job.values.pop("interactive", "") == "True"
    job.block = job.values.pop("block", "") == "True" and not job.interactive
    return job


def _default_name(path: str) -> str:
    name = os.path.basename(path) if path != "-" else "STDIN"
    return "".join([character if is_name_character(character) else "_" for character in name[:MAX_NAME]])


def _check_combination(job: Submission) -> None:
    is_array = "array_indices_submitted" in job.values
    if job.display and not job.interactive:
        raise Failure("X11 Forwarding possible only for interactive jobs")
    if job.interactive and is_array:
        raise Failure("interactive and array job submission cannot be used together", 2)
    if "j" in job.values["Mail_Points"] and not is_array:
        raise Failure("mail option 'j' can not be used without array job")
    if job.values["Mail_Points"] == "j":
        raise illegal("m", "-m: j needs a, b or e beside it")


def _finish(job: Submission, argv: Sequence[str], operands: list[str], script: bytes) -> None:
    path = operands[0]
    arguments = operands[1:]
    if path == "--":
        path = "-"
        job.values["executable"] = arguments.pop(0)
    elif arguments and arguments[0].startswith("-"):
        job.hints.append(
            f"{arguments[0]} goes to the script; qsub's own options come before the script's name"
        )
    if arguments:
        job.values["argument_list"] = _argument_list(arguments)
    if argv:
        job.values.setdefault("Submit_arguments", _argument_list(argv))
    job.values = {"Job_Name": _default_name(path)} | _DEFAULTS | job.values
    if job.interactive:
        job.values["Rerunable"] = "FALSE"
    else:
        job.script = script
    _check_combination(job)


def prepare(
    argv: Sequence[str],
    origin: Origin,
    defaults: Callable[[str], str] = lambda server: "",
    read: Callable[[str], bytes] = read_script,
) -> Submission:
    """What `qsub ARGV` would submit. Bad input raises UsageError or Failure.

    `defaults` gives the default_qsub_arguments of a server ("" is the default server), and `read` a script.
    """
    typed, operands = parse_words(argv)
    if operands == ["--"]:
        raise UsageError(hint="a program must follow --")
    # A mistake on the command line is reported before standard input is read.
    job = _build(typed, origin)
    hints: list[str] = []
    operands = operands or ["-"]
    has_script = operands[0] != "--" and not (job.interactive and operands[0] == "-")
    script = clean_script(read(operands[0]), hints) if has_script else b""
    prefixes = [origin.environ.get("PBS_DPREFIX") or DEFAULT_PREFIX]
    prefixes += [setting.value for setting in typed if setting.letter == "C"]
    directives = read_directives(script, prefixes[-1], hints)
    script = join_continued(script, prefixes[-1], [lines for lines, _ in directives])
    if written := script_settings(directives):
        job = _build(written + typed, origin)
    if text := defaults(job.server):
        job = _build(default_settings(text) + written + typed, origin)
    job.hints += hints
    _finish(job, argv, operands, script)
    return job


def _unexpanded(path: str) -> str:
    """The first variable in an output path that the server will not fill in."""
    for piece in path.split("$")[1:]:
        if not piece.removeprefix("{").startswith((*_PER_SUBJOB, "PBS_JOBNAME", "PBS_O_WORKDIR")):
            return "$" + piece.partition("/")[0]
    return ""


def file_hints(job: Submission, origin: Origin) -> list[str]:
    """Warnings about the job's files, as this host sees them."""
    hints = []
    folder = job.values.get("init_work_dir")
    if folder and not os.path.isdir(folder):
        hints.append(f"the job is to start in {folder}, which does not exist here")
    for letter, name in _STREAMS.items():
        host, _, path = job.values.get(name, "").partition(":")
        if host != origin.host or job.values["Join_Path"][1:] == letter:
            continue
        folder = os.path.dirname(path)
        if "array_indices_submitted" in job.values and _is_shared_by_subjobs(job.values[name]):
            hints.append(f"-{letter}: each subjob will overwrite {path}; put ^array_index^ in the name")
        if unknown := _unexpanded(path):
            hints.append(f"-{letter}: {unknown} is not expanded, and stays in the path as it is written")
        if "$" in folder or "^" in folder:
            continue
        if not os.path.isdir(folder):
            hints.append(
                f"-{letter}: the folder {folder} does not exist; create it, or the file cannot arrive"
            )
        elif not os.access(path if os.path.exists(path) else folder, os.W_OK):
            hints.append(f"-{letter}: you may not write to {path}")
    return hints
