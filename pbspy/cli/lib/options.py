"""Options as getopt reads them, without the 10 ms that importing getopt costs."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

Option = tuple[str, str]


class UsageError(Exception):
    """A bad command line. The message, if any, is printed above the usage text."""

    def __init__(self, message: str = "", *, hint: str = "", status: int = 2) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.status = status


class HelpWanted(Exception):
    """`--help` or `--version` stood among the options."""


def illegal(letter: str, hint: str = "") -> UsageError:
    return UsageError(f"illegal -{letter} value", hint=hint)


def parse_options(
    argv: Sequence[str], letters: str, long: Sequence[str] = (), *, in_order: bool = False, status: int = 2
) -> tuple[list[Option], list[str]]:
    """Split words into (name, value) options and operands. A flag's value is empty.

    A colon in `letters` follows each letter that takes a value, as `=` ends such a name in `long`. Options
    may follow operands, unless `in_order`: then the operands start at the first one or at `--`, which stays.
    `status` is the exit status for a bad option.
    """
    options: list[Option] = []
    operands: list[str] = []
    words = iter(argv)
    for word in words:
        if word == "--" or word == "-" or not word.startswith("-"):
            if in_order or word != "--":
                operands.append(word)
            if in_order or word == "--":
                operands += words
        elif word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            if f"{name}=" in long:
                given = value if equals else next(words, None)
                if given is None:
                    raise UsageError(f"option '--{name}' requires an argument", status=status)
                options.append((name, given))
            elif name in long and not equals:
                options.append((name, ""))
            elif word in ("--help", "--version"):
                raise HelpWanted(name)
            else:
                raise UsageError(f"unrecognized option '{word}'", status=status)
        else:
            for end, letter in enumerate(word[1:], 2):
                if letter == ":" or letter not in letters:
                    raise UsageError(f"invalid option -- '{letter}'", status=status)
                if f"{letter}:" not in letters:
                    options.append((letter, ""))
                    continue
                given = word[end:] or next(words, None)
                if given is None:
                    raise UsageError(f"option requires an argument -- '{letter}'", status=status)
                options.append((letter, given))
                break
    return options, operands
