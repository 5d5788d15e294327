"""The variables that a job takes along: PBS_O_*, -v and -V."""

from __future__ import annotations

import os

from pbspy.cli.lib.command import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_ORIGIN = ("HOME", "LANG", "LOGNAME", "PATH", "MAIL", "SHELL", "TZ")
# These describe the job from which qsub is called, and would be false in the new one.
_NOT_EXPORTED = (
    *("PBS_O_", "PBS_ARRAY", "PBS_JOB", "PBS_NODE", "PBS_NUM_", "PBS_NP="),
    *("PBS_TASKNUM=", "PBS_MOMPORT=", "PBS_QUEUE=", "PBS_ENVIRONMENT="),
    *("PBS_VNODENUM=", "PBS_WALLTIME="),
)


def _refusal(cause: str) -> Failure:
    return Failure("cannot send environment with the job", hint=f"-v: {cause}")


def _starts_variable(item: str) -> bool:
    name = item.partition("=")[0].strip()
    return not item.strip() or name.replace(".", "_").replace("-", "_").isidentifier()


def _item_end(text: str, start: int) -> int:
    """The comma that ends this item. One that no name follows, as in `A=1,2`, is part of the value."""
    end = text.find(",", start)
    while end >= 0:
        following = text.find(",", end + 1)
        if text[end - 1] != "\\" and _starts_variable(text[end + 1 : following if following >= 0 else None]):
            return end
        end = following
    return len(text)


def _read_value(text: str, start: int) -> tuple[str, int]:
    """A value and its end. Quotes count only around the whole value, so that `it's` arrives intact."""
    if text.startswith(("'", '"'), start):
        close = text.find(text[start], start + 1)
        if close < 0:
            raise _refusal(f"the quote in {text[start:][:40]} is not closed")
        if text[close + 1 : close + 2] in ("", ","):
            return text[start + 1 : close], close + 1
    end = _item_end(text, start)
    return text[start:end].replace("\\,", ","), end


def parse_variables(text: str, environ: Mapping[str, str]) -> dict[str, str]:
    """Read `NAME[=VALUE],...`. A bare name takes its value from the environment."""
    variables = {}
    at = 0
    while at < len(text):
        end = at
        while end < len(text) and text[end] not in ",=":
            end += 1
        name = text[at:end].strip()
        if text.startswith("=", end):
            if not name or not _starts_variable(name):
                raise _refusal(f"{name!r} is not the name of a variable")
            variables[name], end = _read_value(text, end + 1)
        elif name in environ:
            variables[name] = environ[name]
        elif name:
            raise _refusal(f"""{name} is not set; quote a value with commas twice: "NAME='a,b'\"""")
        at = end + 1
    return variables


def origin_variables(environ: Mapping[str, str], workdir: str) -> dict[str, str]:
    variables = {f"PBS_O_{name}": environ[name] for name in _ORIGIN if name in environ}
    return variables | {"PBS_O_WORKDIR": workdir, "PBS_O_SYSTEM": os.uname().sysname}


def exported_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if not f"{name}=".startswith(_NOT_EXPORTED)}


def _escape(text: str) -> str:
    return text.replace("\\", "\\\\").replace(",", "\\,").replace('"', '\\"').replace("'", "\\'")


def variable_list(variables: Mapping[str, str]) -> str:
    """The value of the Variable_List attribute."""
    return ",".join([f"{_escape(name)}={_escape(value)}" for name, value in variables.items()])
