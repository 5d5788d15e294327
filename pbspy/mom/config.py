"""`mom_priv/config`, the files in `mom_priv/config.d` and `pbs_environment`, in OpenPBS's formats."""

import math
import os
import re
import signal
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from pbspy.model.orders import MomSetup
from pbspy.model.record import Record, replace
from pbspy.mom import config_folder
from pbspy.mom.config_values import boolean, folder, whole_number
from pbspy.mom.containment import settings
from pbspy.mom.supervisor.plan import KILL_TIMEOUT

_POLLING = "usage is measured at least every 5 seconds"
_CHECKPOINTS = "there are no checkpoints"
_FAILED_NODES = "a job needs all of its nodes"
# Nothing is at risk if these are ignored, so only the log names them.
_HARMLESS = {
    "$checkpoint_path": _CHECKPOINTS,
    "$clienthost": "the server is the one that pbs.conf names",
    "$gen_nodefile_on_sister_mom": "each node of a job has the node file",
    "$job_launch_delay": _FAILED_NODES,
    "$max_check_poll": _POLLING,
    "$max_poll_downtime": "the server's node_fail_requeue says how long a sister may be away, if over 300 s",
    "$min_check_poll": _POLLING,
    "$report_hook_checksums": "the server sends its hooks at each connection",
    "$restart_background": _CHECKPOINTS,
    "$restart_transmogrify": _CHECKPOINTS,
    "$restricted": "a MOM answers no queries",
    "$sister_join_job_alarm": _FAILED_NODES,
    "$vnodedef_additive": "a vnode that no file defines any more is stale",
}
_ADVICE = {
    "$configversion": "vnode definitions go in a file of their own, with `pbs_mom -s insert`",
    "$momname": "set PBS_MOM_NODE_NAME in pbs.conf",
    "$port": "set PBS_MOM_SERVICE_PORT in pbs.conf",
}
_VNODE_HEADING = re.compile(r"\$configversion\s+2(\s+#.*)?", re.IGNORECASE)
_VNODE_LINE = re.compile(r"([^\s:]+)\s*:\s*([-\w.]+)\s*=\s*([^\s=][^=]*)")
_UNREADABLE = "\N{REPLACEMENT CHARACTER}"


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
    containment: tuple[settings.Directive, ...] = ()  # as written, for they go on top of a hook's
    containment_mistakes: tuple[str, ...] = ()  # those of the problems that `$strict` does not put up with
    unproven_interactive: bool = True
    reject_root_scripts: bool = False
    attach_allow: bool = True
    restrict_user: bool = False
    restrict_user_exceptions: tuple[str, ...] = ()
    restrict_user_maxsysid: int = 999
    reboot_command: str = ""
    kill_timeout: int = KILL_TIMEOUT
    max_load: float | None = None
    ideal_load: float | None = None
    suspends_under_load: bool = False  # which is asked for, but not done
    suspend_signal: int = signal.SIGSTOP.value
    resume_signal: int = signal.SIGCONT.value
    environment: dict[str, str] = {}
    setup: MomSetup = MomSetup()


def _decimal(value: str) -> float:
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(f"{value!r} is not a number like 8.5")
    return number


def _signal(word: str) -> int:
    named = signal.Signals.__members__.get("SIG" + word.upper().removeprefix("SIG"))
    number = named.value if named else int(word) if word.isdecimal() else 0
    if number not in signal.valid_signals():
        raise ValueError(f"{word!r} is not a signal")
    return number


def _suspendsig(config: MomConfig, value: str) -> MomConfig:
    words = value.split()
    if len(words) not in (1, 2):
        raise ValueError("write it like `$suspendsig 20 18`")
    resume = _signal(words[1]) if len(words) == 2 else signal.SIGCONT.value
    return replace(config, suspend_signal=_signal(words[0]), resume_signal=resume)


def _max_load(config: MomConfig, value: str) -> MomConfig:
    load = value.lower().removesuffix("suspend").strip()
    return replace(config, max_load=_decimal(load), suspends_under_load=value.lower().endswith("suspend"))


def _restrict_user(config: MomConfig, value: str) -> MomConfig:
    if boolean(value) and os.geteuid() != 0:
        raise ValueError("it needs a MOM that runs as root")
    return replace(config, restrict_user=boolean(value))


def _restrict_user_exceptions(config: MomConfig, value: str) -> MomConfig:
    return replace(config, restrict_user_exceptions=tuple(value.replace(",", " ").split()))


def _reboot_command(config: MomConfig, value: str) -> MomConfig:
    if not value.startswith("/"):
        raise ValueError("write it like `$reboot_command /usr/bin/systemctl reboot`")
    return replace(config, reboot_command=value)


def _only_off(config: MomConfig, value: str) -> MomConfig:
    if boolean(value):
        raise ValueError("pbspy puts logins into jobs with `pbspy pam`")
    return config


def _only_one(config: MomConfig, value: str) -> MomConfig:
    if _decimal(value) != 1:
        raise ValueError("pbspy does not scale times")
    return config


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
    path = words[0] if len(words) == 2 and words[1].lower() == "shared" else value
    return replace(config, jobdir_root="" if path.upper() == "PBS_USER_HOME" else folder(path))


def _enforce(config: MomConfig, value: str) -> MomConfig:
    if value.lower() != "mem":
        raise ValueError(f"pbspy does not support {value!r}; mem is always enforced")
    return config


def _contain(name: str, config: MomConfig, value: str) -> MomConfig:
    settings.settings_from([(name, value)])
    return replace(config, containment=(*config.containment, (name, value)))


_DIRECTIVES: dict[str, Callable[[MomConfig, str], MomConfig]] = {
    "$usecp": _usecp,
    "$jobdir_root": _jobdir_root,
    "$enforce": _enforce,
    "$suspendsig": _suspendsig,
    "$max_load": _max_load,
    "$ideal_load": lambda config, value: replace(config, ideal_load=_decimal(value)),
    "$reject_root_scripts": lambda config, value: replace(config, reject_root_scripts=boolean(value)),
    "$attach_allow": lambda config, value: replace(config, attach_allow=boolean(value)),
    "$restrict_user": _restrict_user,
    "$restrict_user_exceptions": _restrict_user_exceptions,
    "$restrict_user_maxsysid": lambda config, value: replace(
        config, restrict_user_maxsysid=whole_number(value, 0)
    ),
    "$reboot_command": _reboot_command,
    "$kill_timeout": lambda config, value: replace(config, kill_timeout=whole_number(value, 1)),
    "$alien_attach": _only_off,
    "$alien_kill": _only_off,
    "$cputmult": _only_one,
    "$wallmult": _only_one,
    "$prologalarm": lambda config, value: replace(config, prologalarm=whole_number(value, 1)),
    "$stagealarm": lambda config, value: replace(config, stagealarm=whole_number(value, 1)),
    "$tmpdir": lambda config, value: replace(config, tmpdir=folder(value)),
    "$logevent": lambda config, value: replace(config, logevent=whole_number(value, -1)),
    "$unproven_interactive": lambda config, value: replace(config, unproven_interactive=boolean(value)),
    **{name: partial(_contain, name) for name in settings.DIRECTIVES},
}


def _lines(path: Path, problems: list[str]) -> Iterator[tuple[str, str]]:
    """Each with the words for where it stands. A comment may be in any encoding."""
    try:
        text = path.read_text("utf-8-sig", "replace")
    except FileNotFoundError:
        return
    except OSError as error:
        problems.append(f"cannot read {path}: {error.strerror}")
        return
    for number, content in enumerate(text.split("\n"), 1):
        if content.strip() and not content.lstrip().startswith("#"):
            yield f"{path}, line {number}", content.strip()


def _without_comment(line: str) -> str:
    line = line.replace("\t", " ").partition(" #")[0].strip()
    if _UNREADABLE in line or "\0" in line:
        raise ValueError("the line is ignored, because it is not UTF-8")
    return line


def _apply(config: MomConfig, line: str) -> tuple[MomConfig, str]:
    """With a remark, if the line is harmless but has no effect. One that matters raises ValueError."""
    name, *rest = _without_comment(line).split(None, 1)
    value, known = "".join(rest), name.lower()
    if value.startswith('"'):  # a command may only end in a quote
        value = value.strip('"')
    try:
        if directive := _DIRECTIVES.get(known):
            return directive(config, value), ""
        if known in _HARMLESS:
            return config, f"{name} is ignored: {_HARMLESS[known]}"
        if f"${known}" in _DIRECTIVES:
            raise ValueError("a directive begins with $")
        if not name.startswith("$") and known != "memreserved":
            return config, f"{name} is ignored: set a node's resources with qmgr"
        raise ValueError(_ADVICE.get(known, "pbspy does not support it"))
    except ValueError as error:
        raise ValueError(f"{name[:80]} is ignored: {error}") from None


def _add_to_vnode(vnodes: dict[str, dict[str, str]], line: str) -> None:
    if not (match := _VNODE_LINE.fullmatch(_without_comment(line))):
        raise ValueError("the line is ignored; write it like `big[0]: resources_available.ncpus = 4`")
    vnodes.setdefault(match[1], {})[match[2].lower()] = match[3].strip('"')


def _environment(path: Path, remarks: list[str]) -> dict[str, str]:
    environment = {}
    for place, line in _lines(path, remarks):
        name, equals, value = (part.strip() for part in line.partition("="))
        if _UNREADABLE in line:
            remarks.append(f"{place}: the line is ignored, because it is not UTF-8")
        elif not name.isidentifier() or "\0" in value:
            remarks.append(f"{place}: expected NAME=value")
        elif equals or name in os.environ:
            environment[name] = value if equals else os.environ[name]
    return environment


def read_config(home: Path, main_file: str = "config") -> tuple[MomConfig, list[str]]:
    """The settings, and a message for each line that has no effect. Those that matter are in `setup` too."""
    config = MomConfig()
    vnodes: dict[str, dict[str, str]] = {}
    problems: list[str] = []
    mistakes: list[str] = []
    remarks: list[str] = []
    try:
        further = config_folder.files_in(home)
    except OSError as error:
        further = []
        problems.append(f"cannot read {error.filename}: {error.strerror}")
    for path in home / "mom_priv" / main_file, *further:
        lines = list(_lines(path, problems))
        defines_vnodes = path in further and bool(lines) and bool(_VNODE_HEADING.fullmatch(lines[0][1]))
        for place, line in lines[1:] if defines_vnodes else lines:
            try:
                if defines_vnodes:
                    _add_to_vnode(vnodes, line)
                    continue
                if _VNODE_LINE.fullmatch(line) and not line.startswith("$"):
                    raise ValueError("the line is ignored: a file of vnodes begins with $configversion 2")
                config, remark = _apply(config, line)
                if remark:
                    remarks.append(f"{place}: {remark}")
            except ValueError as error:
                problems.append(f"{place}: {error}")
                if "$" + line.split()[0].lower().removeprefix("$") in settings.DIRECTIVES:
                    mistakes.append(problems[-1].encode(errors="replace").decode())
    config = replace(config, containment_mistakes=tuple(mistakes))
    if config.suspends_under_load:
        problems.append("`suspend` after $max_load is ignored: a busy node's jobs keep running")
    environment = _environment(home / "pbs_environment", remarks)
    # A path need not be UTF-8, but what goes to the server must be.
    setup = MomSetup(vnodes, tuple([problem.encode(errors="replace").decode() for problem in problems]))
    return replace(config, environment=environment, setup=setup), problems + remarks
