"""A job script as people save it, and the #PBS lines at its top."""

from __future__ import annotations

from pbspy.cli.lib.command import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

DEFAULT_PREFIX = "#PBS"
_FOREIGN_PREFIXES = {
    "#SBATCH": "#SBATCH lines are Slurm's and have no effect here",
    "#COBALT": "#COBALT lines have no effect here; `qsub2pbs --rewrite` converts them",
}
_LINES_NAMED = 10


class UnmatchedQuote(ValueError):
    """Its argument is the quote."""


def clean_script(script: bytes, hints: list[str]) -> bytes:
    """Undo what an editor did that would keep a script from running."""
    if script.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise Failure("the script is saved as UTF-16; save it as UTF-8")
    if b"\0" in script.partition(b"\n")[0]:
        raise Failure("file must be an ASCII script", hint="to run a program, write `qsub -- PROGRAM`")
    script = script.removeprefix(b"\xef\xbb\xbf")
    # A script that holds NULs has an archive appended, whose bytes are not line ends.
    ending = b"\r\n" if b"\n" in script else b"\r"
    if ending in script and b"\0" not in script:
        hints.append("the script's lines end in carriage returns; the job's copy has plain line feeds")
        return script.replace(ending, b"\n")
    return script


def split_words(line: str, following: Iterator[str] | None = None, *, remarks: bool = True) -> list[str]:
    """Split as a shell does, but expand nothing. A final backslash goes on in `following`."""
    words: list[str] = []
    word: list[str] | None = None
    quote = ""
    at = 0
    while at < len(line):
        character = line[at]
        at += 1
        if not quote and character.isspace():
            if word is not None:
                words.append("".join(word))
            word = None
        elif character == "#" and word is None and remarks:
            break
        elif character == "\\" and following is not None and (at == len(line) or _is_blank(line, at)):
            line = next(following, "")
            at = 0
        else:
            word = [] if word is None else word
            if character == quote:
                quote = ""
            elif not quote and character in "'\"":
                quote = character
            elif character == "\\" and not quote and at < len(line):
                word.append(line[at])
                at += 1
            else:
                word.append(character)
    if quote:
        raise UnmatchedQuote(quote)
    return words if word is None else [*words, "".join(word)]


def _is_blank(line: str, start: int) -> bool:
    return all(line[at].isspace() for at in range(start, len(line)))


class _Lines:
    """A script's lines, decoded one at a time, since only the first few of a long script matter."""

    def __init__(self, script: bytes) -> None:
        self.script = script
        self.offset = 0
        self.number = 0

    def __iter__(self) -> _Lines:
        return self

    def __next__(self) -> str:
        if self.offset >= len(self.script):
            raise StopIteration
        start = self.offset
        end = self.script.find(b"\n", self.offset)
        self.offset = len(self.script) if end < 0 else end + 1
        self.number += 1
        return self.script[start : self.offset].decode("utf-8", "surrogateescape").rstrip("\r\n")


def _after_prefix(line: str, prefix: str) -> str | None:
    """What follows the prefix, if the line is a directive. `#PBS_O_WORKDIR is...` is only a comment."""
    line = line.lstrip()
    rest = line[len(prefix) :]
    return rest if line.startswith(prefix) and not (rest[:1].isalnum() or rest[:1] == "_") else None


def _has_option_after(line: str, prefix: str) -> bool:
    return (_after_prefix(line, prefix) or "").lstrip().startswith("-")


def _read_directive(text: str, lines: _Lines, prefix: str) -> list[str]:
    number = lines.number
    continuations = (_after_prefix(line, prefix) or line for line in lines)
    try:
        return split_words(text, continuations)
    except UnmatchedQuote as error:
        raise Failure(
            f"unmatched {error}", hint=f"line {number} opens a quote and does not close it"
        ) from None


def _late_directives(lines: _Lines, prefix: str) -> str:
    first_command = lines.number
    late: list[str] = []
    if lines.script.find(prefix.encode("utf-8", "surrogateescape"), lines.offset) >= 0:
        for line in lines:
            # Directives in a here-document are meant for another job.
            if "<<" in line or len(late) == _LINES_NAMED:
                break
            if _has_option_after(line, prefix):
                late.append(str(lines.number))
    if not late:
        return ""
    named = f"line {late[0]}" if len(late) == 1 else f"lines {', '.join(late)}"
    return f"{named}: {prefix} is ignored below the first command, which is on line {first_command}"


def read_directives(script: bytes, prefix: str, hints: list[str]) -> list[tuple[range, list[str]]]:
    """The line numbers and words of each directive above the first command."""
    directives = []
    foreign = miscased = ""
    lines = _Lines(script if prefix else b"")
    for line in lines:
        text = _after_prefix(line, prefix)
        if text is not None:
            first = lines.number
            words = _read_directive(text, lines, prefix)
            directives.append((range(first, lines.number + 1), words))
        elif _has_option_after(line.upper(), prefix.upper()):
            miscased = (
                miscased or f"line {lines.number} is ignored: a directive starts with {prefix}, in that case"
            )
        elif line.lstrip()[:1] in ("", "#") or line.startswith(":"):
            foreign = _FOREIGN_PREFIXES.get(line[:7], foreign)
        else:
            hints += filter(None, ["" if "<<" in line else _late_directives(lines, prefix)])
            break
    hints += filter(None, [miscased, "" if directives else foreign])
    return directives


def join_continued(script: bytes, prefix: str, directives: list[range]) -> bytes:
    """Put each directive on one line, as PBS does: for the shell, a backslash does not continue a comment."""
    continuations = {number for numbers in directives for number in numbers[1:]}
    if not continuations:
        return script
    pieces: list[str] = []
    lines = _Lines(script)
    for _ in range(max(continuations)):
        line = next(lines)
        if lines.number in continuations:
            pieces[-1] = pieces[-1].rstrip().removesuffix("\\")
            line = _after_prefix(line, prefix) or line
        pieces.append(line + "\n")
    return "".join(pieces).encode("utf-8", "surrogateescape") + script[lines.offset :]


def explain_stray_word(word: str) -> str:
    """Why a directive may hold a word that is no option."""
    if word[:1] in ("\u2010", "\u2011", "\u2012", "\u2013", "\u2014", "\u2212"):
        return f"{word[0]} is a typographic dash (U+{ord(word[0]):04X}); type a plain hyphen, -"
    if any(mark in word for mark in "\u2018\u2019\u201c\u201d"):
        return f"{word} has a typographic quote; type a plain one"
    return f"{word!r} is not an option; quote a value that has spaces, and start a remark with #"
