"""Cutting qmgr's input into directives."""

import re
from collections.abc import Iterator

from pbspy.cli.qmgr.directive import Mistake

MAX_DIRECTIVE = 2**20
# A `#` inside a word is text: OpenPBS prints such values without quotes.
_PIECE = re.compile(r""""[^"]*"|'[^']*'|["'].*|;|(?<![^\s;])#.*|[^"';#]+|#""")


class Source:
    """Directives from lines of text. `line` is the number of the line last read."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self.line = 0

    def _read(self) -> Iterator[str]:
        for text in self._lines:
            self.line += 1
            yield text

    def __iter__(self) -> Iterator[str]:
        pending = ""
        for text in self._read():
            if len(pending) + len(text) > MAX_DIRECTIVE:
                raise Mistake(f"qmgr: line {self.line}: a directive may have 1 MB at most", 1)
            if "\0" in text:
                raise Mistake(
                    f"qmgr: line {self.line} holds NUL bytes; save the file as UTF-8, not UTF-16", 1
                )
            text = text.rstrip()
            if text.endswith("\\") and not text.lstrip().startswith("#"):
                pending += text[:-1] + " "
                continue
            yield from _directives(pending + text)
            pending = ""
        yield from _directives(pending)

    def block(self, to_blank_line: bool) -> str:
        """The lines that follow, as they are: the content of `import ... -`."""
        lines = []
        for text in self._read():
            if to_blank_line and not text.strip():
                break
            lines.append(text)
        return "".join(lines)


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
