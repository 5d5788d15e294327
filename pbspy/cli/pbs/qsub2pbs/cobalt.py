"""Reading what a Cobalt user wrote: options, script headers and the syntax of values."""

import getopt
import re
from collections.abc import Callable
from dataclasses import dataclass

Warn = Callable[[str], None]
Options = list[tuple[str, str]]

# Long name, with `=` if it takes a value, and its letter.
_OPTIONS = {
    "nodecount=": "n", "time=": "t", "project=": "A", "queue=": "q", "attrs=": "", "env=": "",
    "dependencies=": "", "held": "h", "interactive": "I", "jobname=": "", "output=": "o", "error=": "e",
    "outputprefix=": "O", "notify=": "M", "umask=": "u", "proccount=": "", "cwd=": "", "inputfile=": "i",
    "mode=": "", "debuglog=": "", "user_list=": "", "run_users=": "", "run_project": "", "preemptable": "",
    "disable_preboot": "", "geometry=": "", "kernel=": "", "kerneloptions=": "K", "ion_kernel=": "",
    "ion_kerneloptions=": "", "debug": "d", "verbose": "v",
}  # fmt: skip
OWN_OPTIONS = ("directives", "exe", "rewrite", "submit", "help", "version")
_LONG_NAMES = {f"-{letter}": name.rstrip("=") for name, letter in _OPTIONS.items() if letter}
_LETTERS = "".join(letter + ":" * name.endswith("=") for name, letter in _OPTIONS.items() if letter)
_DIRECTIVE = re.compile(r"#COBALT(?:\s|$)", re.IGNORECASE)
MAX_SCRIPT_BYTES = 100 * 2**20


class Untranslatable(Exception):
    """The input is wrong; the message says how."""


@dataclass(frozen=True)
class Script:
    path: str
    lines: list[str]
    from_windows: bool

    @property
    def interpreter(self) -> list[str]:
        """The words of the `#!` line. The kernel splits it once only."""
        return self.lines[0][2:].strip().split(None, 1) if self.lines[0].startswith("#!") else []

    @property
    def header_end(self) -> int:
        """The index of the first line after the `#!` line and the directives that follow it unbroken."""
        end = 1 if self.interpreter else 0
        while 0 < end < len(self.lines) and _DIRECTIVE.match(self.lines[end]):
            end += 1
        return end


def parse_words(words: list[str], extra: tuple[str, ...] = ()) -> tuple[Options, list[str]]:
    """Options under their long names, and the words from the first operand on."""
    try:
        found, operands = getopt.getopt(words, _LETTERS, [*_OPTIONS, *extra])
    except getopt.GetoptError as error:
        raise Untranslatable(error.msg) from None
    return [(_LONG_NAMES.get(flag, flag[2:]), value) for flag, value in found], operands


def read_script(path: str) -> Script | None:
    """The script at `path`, or None if it is a compiled program."""
    with open(path, "rb") as file:
        if file.peek(4).startswith(b"\x7fELF"):
            return None
        data = file.read(MAX_SCRIPT_BYTES + 1)
    if len(data) > MAX_SCRIPT_BYTES:
        raise Untranslatable(f"{path} is larger than 100 MB; if it is a program, add --exe")
    if b"\0" in data.partition(b"\n")[0]:
        raise Untranslatable(f"{path} holds NUL bytes; save it as UTF-8, not UTF-16, or add --exe")
    text = data.decode("utf-8-sig", "surrogateescape")
    lines = re.split(r"\r\n?|\n" if re.match(r"[^\n]*\r", text) else r"\r?\n", text)
    return Script(path, lines, data.startswith(b"\xef\xbb\xbf") or b"\r" in data.partition(b"\n")[0])


def header_options(script: Script, warn: Warn) -> Options:
    """The options that Cobalt would read from the script. Those that it would skip get a warning."""
    options: Options = []
    end = script.header_end
    for index, line in enumerate(script.lines):
        where = f"{script.path}, line {index + 1}"
        if 0 < index < end:
            options += _directive_options(line, where)
        elif _DIRECTIVE.match(line.lstrip()):
            cause = f"the header ends at line {end}" if end else "line 1 does not start with #!"
            warn(f"{where}: skipped, as Cobalt skips it, because {cause}: {line.strip()}")
    return options


def _directive_options(line: str, where: str) -> Options:
    words = re.split(r"\s#", line, maxsplit=1)[0].split()[1:]
    try:
        options, operands = parse_words(words)
    except Untranslatable as error:
        raise Untranslatable(f"{where}: {error}") from None
    if operands:
        raise Untranslatable(f"{where}: {operands[0]!r} is no option; a directive's value cannot hold spaces")
    return options


def parse_count(option: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not int(text):
        raise Untranslatable(f"{option} needs a whole number above zero, not {text!r}")
    return int(text)


def parse_time(text: str) -> int:
    """Seconds in M, H:M, H:M:S or D:H:M:S. PBS would read the first two as seconds and M:S."""
    if not re.fullmatch(r"[0-9]{1,9}(:[0-9]{1,9}){0,3}", text):
        raise Untranslatable(f"-t needs minutes, HH:MM, HH:MM:SS or DD:HH:MM:SS, not {text!r}")
    fields = text.split(":")
    units = ((60,), (3600, 60), (3600, 60, 1), (86400, 3600, 60, 1))[len(fields) - 1]
    return sum(int(field) * unit for field, unit in zip(fields, units, strict=True))


def parse_environment(text: str) -> dict[str, str]:
    """Split only at a colon that precedes `NAME=`, so that search paths stay whole."""
    variables = {}
    for item in re.split(r"(?<!\\):(?=[A-Za-z_][A-Za-z0-9_]*=)", text):
        name, equals, value = item.partition("=")
        if not (equals and name.isascii() and name.isidentifier()):
            raise Untranslatable(f"--env needs NAME=VALUE pairs joined by colons, not {item!r}")
        variables[name] = re.sub(r"\\([:=])", r"\1", value)
    return variables


def parse_attributes(text: str) -> dict[str, str]:
    attributes = {}
    for item in text.split(":"):
        name, equals, value = item.partition("=")
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name) or (equals and not value):
            raise Untranslatable(f"--attrs needs NAME or NAME=VALUE items joined by colons, not {item!r}")
        if not equals:
            value = "false" if name.startswith("no_") else "true"
            name = name.removeprefix("no_")
        attributes[name] = value
    return attributes
