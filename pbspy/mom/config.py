"""`mom_priv/config` and `pbs_environment`, in OpenPBS's formats."""

import os
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from pbspy.model.record import Record, replace

_ALWAYS_SO = {
    "$clienthost": "the server is the one that pbs.conf names",
    "$min_check_poll": "usage is measured at least every 5 seconds",
    "$max_check_poll": "usage is measured at least every 5 seconds",
}


class Usecp(Record, frozen=True):
    """Paths under `remote` on matching hosts are mounted here under `local`."""

    hosts: str
    remote: str
    local: str

    def localized(self, host: str, path: str) -> str | None:
        under = path == self.remote or path.startswith(self.remote + "/")
        return (
            self.local + path.removeprefix(self.remote) if under and fnmatchcase(host, self.hosts) else None
        )


class MomConfig(Record, frozen=True):
    usecp: tuple[Usecp, ...] = ()
    prologalarm: int = 30
    stagealarm: int = 4 * 3600
    tmpdir: str = ""
    jobdir_root: str = ""
    logevent: int | None = None
    cgroup: str = ""
    gpus: tuple[str, ...] | None = None
    unproven_interactive: bool = True
    environment: dict[str, str] = {}


def _folder(value: str) -> str:
    if not os.path.isabs(value):
        raise ValueError("it needs an absolute path")
    return os.path.normpath(value)


def _number(value: str, least: int) -> int:
    try:
        number = int(value, 16 if value.lower().startswith("0x") else 10)
    except ValueError:
        raise ValueError(f"{value!r} is not a whole number") from None
    if number < least:
        raise ValueError(f"it must be at least {least}")
    return number


def _boolean(value: str) -> bool:
    if value.lower() not in ("true", "false"):
        raise ValueError(f"{value!r} is neither true nor false")
    return value.lower() == "true"


def _usecp(config: MomConfig, value: str) -> MomConfig:
    words = value.split()
    hosts, _, remote = words[0].partition(":") if len(words) == 2 else ("", "", "")
    if not hosts or not remote.startswith("/") or not words[1].startswith("/"):
        raise ValueError("write it like `$usecp *:/home /home`")
    return replace(
        config, usecp=(*config.usecp, Usecp(hosts.lower(), remote.rstrip("/"), words[1].rstrip("/")))
    )


def _jobdir_root(config: MomConfig, value: str) -> MomConfig:
    words = value.split()
    # `shared` asks that only the first node remove the sandbox, which is always so.
    folder = words[0] if len(words) == 2 and words[1].lower() == "shared" else value
    return replace(config, jobdir_root="" if folder.upper() == "PBS_USER_HOME" else _folder(folder))


def _enforce(config: MomConfig, value: str) -> MomConfig:
    if value.lower() != "mem":
        raise ValueError(f"pbspy does not support {value!r}; mem is always enforced")
    return config


_DIRECTIVES: dict[str, Callable[[MomConfig, str], MomConfig]] = {
    "$usecp": _usecp,
    "$jobdir_root": _jobdir_root,
    "$enforce": _enforce,
    "$prologalarm": lambda config, value: replace(config, prologalarm=_number(value, 1)),
    "$stagealarm": lambda config, value: replace(config, stagealarm=_number(value, 1)),
    "$tmpdir": lambda config, value: replace(config, tmpdir=_folder(value)),
    "$logevent": lambda config, value: replace(config, logevent=_number(value, -1)),
    "$cgroup": lambda config, value: replace(config, cgroup=_folder(value)),
    "$unproven_interactive": lambda config, value: replace(config, unproven_interactive=_boolean(value)),
    "$gpus": lambda config, value: replace(config, gpus=tuple(value.replace(",", " ").split())),
}


def _lines(path: Path, problems: list[str]) -> Iterator[tuple[int, str]]:
    try:
        text = path.read_text("utf-8-sig")
    except FileNotFoundError:
        return
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problems.append(f"{path}, line {line}: the file is ignored, because it is not UTF-8")
        return
    except OSError as error:
        problems.append(f"cannot read {path}: {error.strerror}")
        return
    for number, content in enumerate(text.split("\n"), 1):
        if content.strip() and not content.lstrip().startswith("#"):
            yield number, content.strip()


def _apply(config: MomConfig, line: str) -> MomConfig:
    name, *rest = line.split(None, 1)
    value = " ".join(rest).replace("\t", " ").partition(" #")[0].strip().strip('"')
    try:
        if directive := _DIRECTIVES.get(name.lower()):
            return directive(config, value)
        if not name.startswith("$"):
            raise ValueError("set a node's resources with qmgr")
        raise ValueError(_ALWAYS_SO.get(name.lower(), "pbspy does not support it"))
    except ValueError as error:
        raise ValueError(f"{name} is ignored: {error}") from None


def read_config(home: Path) -> tuple[MomConfig, list[str]]:
    """The settings, and a message for each line that has no effect."""
    config = MomConfig()
    environment = {}
    problems: list[str] = []
    path = home / "mom_priv/config"
    for number, line in _lines(path, problems):
        try:
            config = _apply(config, line)
        except ValueError as error:
            problems.append(f"{path}, line {number}: {error}")
    path = home / "pbs_environment"
    for number, line in _lines(path, problems):
        name, equals, value = (part.strip() for part in line.partition("="))
        if not name.isidentifier() or "\0" in value:
            problems.append(f"{path}, line {number}: expected NAME=value")
        elif equals or name in os.environ:
            environment[name] = value if equals else os.environ[name]
    return replace(config, environment=environment), problems
