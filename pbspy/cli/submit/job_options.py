"""The options that qsub and qalter share, and the job attributes that they stand for."""

from __future__ import annotations

import os
import time

from pbspy.cli.lib import lists
from pbspy.cli.lib.options import illegal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

LETTERS = "a:A:c:e:j:k:l:m:M:N:o:p:P:r:R:S:u:W:"
MAX_NAME = 236
_DEFAULT_PROJECT = "_pbs_project_default"
_NAME_MARKS = "+-_./:"


class Origin:
    """Where a command is typed, which gives relative paths and bare job numbers their meaning."""

    def __init__(self, environ: Mapping[str, str], conf: Mapping[str, str] | None = None) -> None:
        conf = conf or {}
        self.environ = environ
        self.host = conf.get("PBS_OUTPUT_HOST_NAME") or os.uname().nodename
        self.server = environ.get("PBS_DEFAULT") or conf.get("PBS_SERVER", "")
        self.now = time.time()

    @property
    def workdir(self) -> str:
        """The current folder by the name that the shell uses, since a link may be what other hosts share."""
        logical = self.environ.get("PWD", "")
        try:
            if os.path.isabs(logical) and os.path.exists(logical) and os.path.samefile(logical, "."):
                return logical
            return os.getcwd()
        except FileNotFoundError:
            raise OSError("the current folder no longer exists") from None

    def absolute(self, path: str) -> str:
        """No shell reads a directive, so the usual ways to start a path are expanded here."""
        if "$" in path:
            import re

            path = re.sub(
                r"\$(USER|LOGNAME)\b|\$\{(USER|LOGNAME)\}",
                lambda m: self.environ.get(m[1] or m[2], m[0]),
                path,
            )
        first, slash, rest = path.partition("/")
        if first in ("$PBS_O_WORKDIR", "${PBS_O_WORKDIR}"):
            return self.workdir + slash + rest
        if first in ("~", "$HOME", "${HOME}", "$PBS_O_HOME") and self.environ.get("HOME"):
            return self.environ["HOME"] + slash + rest
        return path if os.path.isabs(path) else os.path.join(self.workdir, path)


def is_name_character(character: str) -> bool:
    return character.isascii() and (character.isalnum() or character in _NAME_MARKS)


def job_name(text: str) -> str:
    if not 0 < len(text) <= MAX_NAME:
        raise ValueError(f"a job's name has 1 to {MAX_NAME} characters")
    for character in text:
        if not is_name_character(character):
            raise ValueError(
                f"a job's name has ASCII letters, digits and {_NAME_MARKS} but not {character!r}"
            )
    return text


def _letters(text: str, allowed: str, *, none: bool = True) -> str:
    text = text.strip().lower()
    if not text or (text.strip(allowed) and not (none and text == "n")):
        raise ValueError(f"give letters from {allowed}" + (", or n for none" if none else ""))
    return text


def hold_types(text: str) -> str:
    return _letters(text, "uosp")


def _keep(text: str) -> str:
    if not _letters(text, "oed").strip("d"):
        raise ValueError("d needs o or e beside it")
    return text.strip().lower()


def _mail_points(text: str) -> str:
    if not _letters(text, "abej").strip("j"):
        raise ValueError("j needs a, b or e beside it")
    return text.strip().lower()


def _one_of(text: str, *choices: str) -> str:
    for choice in choices:
        if text.strip().lower() == choice.lower():
            return choice
    raise ValueError(f"give one of {', '.join(choices)}")


def rerunnable(text: str) -> str:
    return "TRUE" if _one_of(text, "y", "n") == "y" else "FALSE"


def checkpoint(text: str) -> str:
    text = text.strip()
    if text not in ("n", "s", "c", "w") and not (text[:2] in ("c=", "w=") and lists.is_number(text[2:])):
        raise ValueError("give n, s, c, w, c=MINUTES or w=MINUTES")
    return text


def _priority(text: str) -> str:
    text = text.strip()
    if not lists.is_number(text[1:] if text[:1] in ("+", "-") else text) or not -1024 <= int(text) <= 1023:
        raise ValueError("a priority is a whole number from -1024 to 1023")
    return str(int(text))


def _per_host(text: str) -> str:
    items = lists.split_commas(text)
    if len({item.partition("@")[2] for item in items}) < len(items):
        raise ValueError("give one value for each host, as VALUE@HOST, and at most one without a host")
    return ",".join(items)


def _names_per_host(text: str) -> str:
    return _per_host(",".join(lists.parse_names(text)))


def _shells(text: str) -> str:
    if not all(shell.startswith("/") for shell in lists.split_commas(text)):
        raise ValueError("give the shell's full path, such as /bin/bash")
    return _per_host(text)


def _count(text: str) -> str:
    if not lists.is_number(text):
        raise ValueError(f"{text!r} is not a count")
    return text


def _given(text: str) -> str:
    if not text:
        raise ValueError("the value is empty")
    return text


def _umask(text: str) -> str:
    if not 0 < len(text) <= 4 or text.strip("01234567") or int(text, 8) > 0o777:
        raise ValueError("a umask is three octal digits, such as 022")
    return text


def _boolean(text: str) -> str:
    return str(lists.parse_boolean(text))


_PLAIN: dict[str, tuple[str, Callable[[str], str]]] = {
    "A": ("Account_Name", str),
    "c": ("Checkpoint", checkpoint),
    "h": ("Hold_Types", hold_types),
    "j": ("Join_Path", lambda text: _one_of(text, "oe", "eo", "n")),
    "k": ("Keep_Files", _keep),
    "m": ("Mail_Points", _mail_points),
    "M": ("Mail_Users", lambda text: ",".join(lists.parse_names(text))),
    "N": ("Job_Name", job_name),
    "p": ("Priority", _priority),
    "P": ("project", lambda text: text or _DEFAULT_PROJECT),
    "r": ("Rerunable", rerunnable),
    "R": ("Remove_Files", lambda text: _letters(text, "oe", none=False)),
    "S": ("Shell_Path_List", _shells),
    "u": ("User_List", _names_per_host),
}

# Any other name after -W goes to the server as it is.
_EXTRAS: dict[str, Callable[[str], str]] = {
    "block": _boolean,
    "create_resv_from_job": str,
    "group_list": _names_per_host,
    "interactive": _boolean,
    "max_run_subjobs": _count,
    "release_nodes_on_stageout": _boolean,
    "run_count": _count,
    "sandbox": lambda text: _one_of(text, "PRIVATE", "HOME", "O_WORKDIR"),
    "stagein": lists.parse_staging,
    "stageout": lists.parse_staging,
    "tolerate_node_failures": lambda text: _one_of(text, "all", "job_start", "none"),
    "umask": _umask,
}

# These have a letter, which PBS names when it refuses one after -W. Some are spelt otherwise there.
_BY_NAME = {name.lower(): (letter, check) for letter, (name, check) in _PLAIN.items()} | {
    "checkpoint": ("c", lambda text: text if text == "u" else checkpoint(text)),
    "error_path": ("e", _given),
    "execution_time": ("a", _count),
    "job_name": ("N", _given),
    "output_path": ("o", _given),
    "rerunable": ("r", _boolean),
}


def _extra(name: str, value: str, origin: Origin) -> tuple[str, str]:
    known = name.lower()
    if known == "depend":
        return known, lists.parse_dependencies(value, origin.server)
    if known in _BY_NAME:
        letter, check = _BY_NAME[known]
        try:
            return name, check(value)
        except ValueError as error:
            raise illegal(letter, f"{name}: {error}") from None
    if known not in _EXTRAS:
        return name, value
    return known, _EXTRAS[known](value)


def _output_path(text: str, origin: Origin) -> str:
    host, colon, path = text.partition(":")
    # Other colons belong to the file's name, as in logs/a:b or 12:30:00.log.
    if not colon or "/" in host or ":" in path.partition("/")[0]:
        host = ""
        path = text
    if not path.strip():
        raise ValueError("the path is empty")
    if host:
        return text
    path = origin.absolute(path)
    return f"{origin.host}:{os.path.join(path, '') if os.path.isdir(path) else path}"


def _translate(letter: str, text: str, origin: Origin) -> list[tuple[str, str]]:
    if letter == "l":
        return [(f"Resource_List.{name}", value) for name, value in lists.parse_resources(text)]
    if letter == "W":
        return [_extra(name, value, origin) for name, value in lists.parse_pairs(text)]
    if letter in "oe":
        return [("Output_Path" if letter == "o" else "Error_Path", _output_path(text, origin))]
    if letter == "a":
        from pbspy.cli.lib.dates import DATE_FORM, parse_date

        moment = parse_date(text, origin.now)
        if moment is None:
            raise ValueError(f"give a date that exists, as {DATE_FORM}")
        return [("Execution_Time", str(moment))]
    if letter in "Jt":
        indices, limit = lists.parse_indices(text)
        return [("array_indices_submitted", indices)] + ([("max_run_subjobs", limit)] if limit else [])
    name, check = _PLAIN[letter]
    return [(name, check(text))]


def translate(letter: str, text: str, origin: Origin) -> list[tuple[str, str]]:
    """The (`name[.resource]`, value) pairs that one option sets. A bad value raises UsageError."""
    try:
        return _translate(letter, text, origin)
    except ValueError as error:
        raise illegal(letter, f"-{letter}: {error}") from None
