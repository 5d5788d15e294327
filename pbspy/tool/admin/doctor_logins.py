"""`pbspy doctor` on a node whose sshd calls `pbspy pam`: is that set up so that it holds?"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_DEEPEST = 16
_WORD = re.compile(r"\[[^\]]*\]|\S+")
_FOLDERS = "etc/pam.d", "usr/lib/pam.d", "usr/etc/pam.d"


class PamLine(NamedTuple):
    kind: str
    control: str
    module: str  # without its folder
    arguments: tuple[str, ...]
    place: str
    substacks: tuple[str, ...]  # those that it is in; `sufficient` ends only the innermost

    @property
    def program(self) -> str | None:
        """That of a line which calls `pbspy pam`."""
        if self.module == "pam_exec.so":
            for word, following in zip(self.arguments, self.arguments[1:], strict=False):
                if os.path.basename(word) == "pbspy" and following == "pam":
                    return word
        return None

    @property
    def ends_stack(self) -> bool:
        return self.control == "sufficient" or "success=done" in self.control


def read_stack(
    root: Path, name: str, kind: str = "", substacks: tuple[str, ...] = (), depth: int = 0
) -> list[PamLine]:
    """A service's lines in the order in which PAM runs them."""
    paths = [root / name[1:]] if name.startswith("/") else [root / folder / name for folder in _FOLDERS]
    path = next((each for each in paths if each.is_file()), None)
    if path is None or depth > _DEEPEST:
        return []
    lines = []
    for number, words in _rules(path.read_text(errors="replace")):
        own_kind = words[0].lower().removeprefix("-")
        place = f"{path}, line {number}"
        if own_kind == "@include" and len(words) > 1:
            lines += read_stack(root, words[1], kind, substacks, depth + 1)
        elif len(words) < 3 or kind not in ("", own_kind):
            continue
        elif (control := words[1].lower()) in ("include", "substack"):
            inside = (*substacks, place) if control == "substack" else substacks
            lines += read_stack(root, words[2], own_kind, inside, depth + 1)
        else:
            module = os.path.basename(words[2])
            lines.append(PamLine(own_kind, control, module, tuple(words[3:]), place, substacks))
    return lines


def _rules(text: str) -> Iterator[tuple[int, list[str]]]:
    begun = ""
    for number, line in enumerate(text.split("\n"), 1):
        line = line.partition("#")[0].rstrip()
        if line.endswith("\\"):
            begun += line[:-1] + " "
        elif words := _WORD.findall(begun + line):
            begun = ""
            yield number, words


def is_on(stack: list[PamLine]) -> bool:
    return any(line.program for line in stack)


def problems(root: Path, stack: list[PamLine]) -> Iterator[str]:
    for kind, without in ("account", "refused too late"), ("session", "not put into jobs"):
        lines = [line for line in stack if line.kind == kind]
        ours = [at for at, line in enumerate(lines) if line.program]
        if not ours:
            yield f"sshd's PAM file has no `{kind}` line for `pbspy pam`, so logins are {without}; add it"
            continue
        before, line, after = lines[: ours[0]], lines[ours[0]], lines[ours[0] + 1 :]
        yield from _of_line(root, line, before)
        if kind == "session":
            yield from _of_session(root, line, before, after)
    for line in stack:
        if line.program and line.kind not in ("account", "session"):
            yield f"{line.place}: `pbspy pam` is only for `account` and `session`; remove the line"
        if line.kind == "auth" and _reads_users_variables(line):
            yield _exposure(line)


def _of_line(root: Path, line: PamLine, before: list[PamLine]) -> Iterator[str]:
    assert line.program
    if not line.program.startswith("/") or not os.access(root / line.program[1:], os.X_OK):
        yield f"{line.place}: {line.program} cannot be executed, so users are locked out; give its full path"
    if line.control not in ("required", "requisite"):
        yield f"{line.place}: with `{line.control}`, a refusal may not count; write `required`"
    enders = [
        other
        for other in before
        if other.ends_stack and other.substacks == line.substacks[: len(other.substacks)]
    ]
    for other in enders:
        if other.module != "pam_succeed_if.so" or other.substacks != line.substacks:
            yield f"{other.place}: {other.module} can let users past `pbspy pam`; put that first"
    if not any(other.module == "pam_succeed_if.so" for other in before):
        yield f"{line.place}: if pbspy cannot run, even root is locked out; put `pam_succeed_if.so` before it"


def _of_session(root: Path, line: PamLine, before: list[PamLine], after: list[PamLine]) -> Iterator[str]:
    if "type=open_session" not in line.arguments:
        yield f"{line.place}: at logout it would run as root with the user's variables; add type=open_session"
    yield from (_exposure(other) for other in before if _reads_users_variables(other))
    for other in after:
        if other.module == "pam_systemd.so":
            yield f"{other.place}: pam_systemd takes sessions out of their jobs; put `pbspy pam` after it"
    is_masked = os.path.realpath(root / "etc/systemd/system/user@.service") == os.devnull
    if not is_masked and any(other.module == "pam_systemd.so" for other in before):
        yield "pam_systemd lets users start processes outside their jobs; run `systemctl mask user@.service`"


def _reads_users_variables(line: PamLine) -> bool:
    return line.module == "pam_env.so" and "user_readenv=1" in line.arguments


def _exposure(line: PamLine) -> str:
    return (
        f"{line.place}: user_readenv=1 lets users set the variables of `pbspy pam`, which runs as root; "
        "remove the option, or put `pbspy pam` before the line"
    )


def sshd_problems() -> Iterator[str]:
    if program := shutil.which("sshd", path="/usr/sbin:/sbin:/usr/local/sbin"):
        settings = subprocess.run([program, "-T"], capture_output=True, text=True, check=False).stdout
        if "usepam no" in settings.splitlines():
            yield "sshd does not use PAM, so nobody is refused; set `UsePAM yes` in sshd_config"
