"""Gathers qsub's options from the command line, the script and the server's defaults."""

from __future__ import annotations

import os

from pbspy.cli.lib.command import Failure
from pbspy.cli.lib.options import HelpWanted, UsageError, parse_options
from pbspy.cli.submit import job_options
from pbspy.cli.submit.directives import UnmatchedQuote, explain_stray_word, split_words

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_LETTERS = job_options.LETTERS + "C:fhIJ:q:v:VXz" + "d:F:t:w:"
_COMMA_LISTS = "JlMStuvW"
_MAX_WORDS = 10_000


class GivenOption:
    """One option, and the line of the script that gave it, or 0."""

    __slots__ = ("letter", "line", "value")

    def __init__(self, letter: str, value: str, line: int = 0) -> None:
        self.letter = letter
        self.value = value
        self.line = line


def _continues_list(value: str, word: str, line: int) -> bool:
    """Whether only a space beside a comma parts `word` from the list before it."""
    if word.startswith("-") or (not line and os.path.exists(word)):
        return False
    return value.endswith(",") or word.startswith(",")


def parse_words(words: Sequence[str], line: int = 0) -> tuple[list[GivenOption], list[str]]:
    """The options at the start of `words`, and the operands after them."""
    settings: list[GivenOption] = []
    while True:
        options, operands = parse_options(words, _LETTERS, in_order=True)
        settings += [GivenOption(letter, value, line) for letter, value in options]
        if not options or settings[-1].letter not in _COMMA_LISTS:
            return settings, operands
        pieces = [settings[-1].value]
        for word in operands:
            if not _continues_list(pieces[-1], word, line):
                break
            pieces.append(word)
        settings[-1].value = "".join(pieces)
        words = operands[len(pieces) - 1 :]


def directive_error(text: str, line: int, cause: str, first: str = "") -> Failure:
    message = f"directive error: {text} "
    return Failure(f"{first}\nqsub: {message}" if first else message, hint=f"line {line}: {cause}")


def script_settings(directives: list[tuple[range, list[str]]]) -> list[GivenOption]:
    settings = []
    for (line, *_), words in directives:
        if len(words) > _MAX_WORDS:
            raise Failure(f"the directive on line {line} has more than {_MAX_WORDS} words")
        try:
            found, stray = parse_words(words, line)
        except UsageError as error:
            cause = f"{error.message}; `qsub --help` lists the options"
            raise directive_error(" ".join(words), line, cause, error.message) from None
        except HelpWanted as inquiry:
            raise directive_error(" ".join(words), line, f"--{inquiry} is for the command line") from None
        if stray:
            raise directive_error(" ".join(words), line, explain_stray_word(stray[0]))
        settings += found
    return settings


def default_settings(text: str) -> list[GivenOption]:
    """The options in the server's default_qsub_arguments."""
    try:
        settings, stray = parse_words(split_words(text, remarks=False))
    except (UsageError, HelpWanted, UnmatchedQuote):
        stray = [text]
    if stray:
        hint = "these are the server's default_qsub_arguments, and not options of qsub"
        raise Failure(f"directive error: {text} ", 255, hint=hint)
    return settings
