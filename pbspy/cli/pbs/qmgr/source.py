"""Cutting qmgr's input into directives."""

import re
from collections.abc import Iterator

from pbspy.cli.pbs.qmgr.directive import DirectiveError

MAX_DIRECTIVE = 2**20
# A `#` inside a word is text: OpenPBS prints such values without quotes.
_PIECE = re.compile(r""""[^"]*"|'[^']*'|["'].*|;|(?<![^\s;])#.*|[^"';#]+|#""")

_LINE = re.compile(r"""(?:\A|\n)((?:"[^"]*"|'[^']*'|(?<![^\s;])#.*|.)*)""")


class Source:
    """Directives from lines of text. `line` is the number of the line last read."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._put_back: str | None = None
        self.line = 0

    def _read(self) -> Iterator[str]:
        while True:
            text = self._put_back
            self._put_back = None
            if text is None:
                if (text := next(self._lines, None)) is None:
                    return
                self.line += 1
            yield text

    def __iter__(self) -> Iterator[str]:
        pending = ""
        for text in self._read():
            if len(pending) + len(text) > MAX_DIRECTIVE:
                raise DirectiveError(f"qmgr: line {self.line}: a directive may have 1 MB at most", 1)
            if "\0" in text:
                raise DirectiveError(
                    f"qmgr: line {self.line} holds NUL bytes; save the file as UTF-8, not UTF-16", 1
                )
            text = text.rstrip()
            if text.endswith("\\") and not text.lstrip().startswith("#"):
                pending += text[:-1] + " "
                continue
            yield from _directives(pending + text)
            pending = ""
        yield from _directives(pending)

    def block(self, base64: bool) -> str:
        """The content of `import ... -`: the rest of the input, or as much of it as is base64."""
        lines: list[str] = []
        for text in self._read():
            if base64 and not text.strip():
                break
            # OpenPBS sometimes prints the next directive with no empty line before it.
            if base64 and lines and (len(text.split()) > 1 or text.startswith("#")):
                self._put_back = text
                break
            lines.append(text)
        return "".join(lines)


def split_lines(text: str) -> list[str]:
    """Of the value of -c. As in PBS, a newline between quotes is part of a value."""
    return _LINE.findall(text)


def _directives(line: str) -> list[str]:
    directives: list[list[str]] = [[]]
    for found in _PIECE.finditer(line):
        if found[0] == ";":
            directives.append([])
        elif found[0][0] == "#" and line[found.start() - 1 : found.start()].strip() in ("", ";"):
            break
        else:
            directives[-1].append(found[0])
    return [text for pieces in directives if (text := "".join(pieces).strip())]
