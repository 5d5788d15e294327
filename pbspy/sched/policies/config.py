"""The files in `sched_priv`. One with a mistake leaves in force what it said before."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pbspy.sched.api import ConfigFile, Mistake, Setting

T = TypeVar("T")
Lines = Sequence[tuple[int, str]]

MAX_FILE = 16 << 20
_PERIODS = {"all": None, "prime": True, "non_prime": False, "nonprime": False}


def _names(text: str) -> frozenset[str]:
    return frozenset(text.lower().replace(",", " ").split())


RESOURCES: Setting[frozenset[str] | None] = Setting("resources", _names, None)
DISABLED: Setting[frozenset[str]] = Setting("disabled_plugins", _names, frozenset())
_OWN = RESOURCES, DISABLED
# OpenPBS's keys for things that pbspy lacks, with the value that asks for nothing. Any other is
# reported, but does not keep the rest of the file from counting.
_UNSUPPORTED = {
    "half_life": None,  # without the fairshare policy
    "provision_policy": "aggressive_provision",
    "smp_cluster_dist": "pack",
    "load_balancing": "false",
    "help_starving_jobs": "false",
    "max_starve": None,
    "peer_queue": None,
    "mom_resources": None,
    "resource_unset_infinite": None,
    "sort_queues": "true",
    "strict_fifo": "false",
    "update_comments": "true",
    "allow_aoe_calendar": "false",
    "resv_confirm_ignore": "none",
    "max_job_check": None,
    "max_preempt_attempts": None,
    "preempt_attempts": None,
    "sort_nodes": "true",
    "sort_by": None,
    "key": None,
    "sync_time": None,
    "susp_threshold": None,
    "peer_translation": None,
    "load_balancing_rr": "false",
    "assign_ssinodes": "false",
    "cpus_per_ssinode": None,
    "mem_per_ssinode": None,
    "preempt_suspend": None,
    "preempt_checkpoint": None,
    "preempt_requeue": None,
    "preempt_fairshare": None,
    "preempt_starving": None,
}
# Keys that have become attributes, with the object and name that qmgr takes. They are reported likewise.
_MOVED = {
    "preempt_order": "sched preempt_order",
    "preempt_prio": "sched preempt_prio",
    "preempt_queue_prio": "sched preempt_queue_prio",
    "preempt_sort": "sched preempt_sort",
    "log_filter": "sched log_events",
    "node_group_key": "server node_group_key",
}
_RENAMED = {"half_life": "fairshare_decay_time"}


class ConfigLine(NamedTuple):
    number: int
    prime: bool | None  # None if it holds in both periods
    value: Any


@dataclass
class SchedConfig:
    lines: dict[str, list[ConfigLine]] = field(default_factory=dict)  # by key
    files: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def values(self, setting: Setting[T], prime: bool = True) -> list[T]:
        return [value for _, period, value in self.lines.get(setting.key, ()) if period in (None, prime)]

    def value(self, setting: Setting[T], prime: bool = True) -> T:
        values = self.values(setting, prime) if setting.key in self.lines else None
        return values[-1] if values else setting.default

    def line_of(self, setting: Setting[T], value: T) -> int:
        return max(
            (line.number for line in self.lines.get(setting.key, ()) if line.value == value), default=0
        )

    def unknown(self, setting: Setting[Any], kind: str, known: Iterable[str]) -> list[str]:
        """A problem for each name in a list that is not `known`."""
        names = self.value(setting)
        if not names:
            return []
        return [
            f"sched_config, line {self.line_of(setting, names)}: {setting.key}: there is no {kind} {name}"
            for name in sorted(names.difference(map(str.lower, known)))
        ]

    def file(self, file: ConfigFile[T]) -> T:
        if file.name not in self.files:
            self.files[file.name] = file.parse(())
        parsed: T = self.files[file.name]
        return parsed


def read_config(
    folder: Path | None,
    declared: Iterable[Setting[Any] | ConfigFile[Any]],
    text: str = "",
    previous: SchedConfig | None = None,
) -> SchedConfig:
    """`text` adds lines to sched_config. Without `previous`, the good lines of a bad file count."""
    config = SchedConfig()
    declared = [*_OWN, *declared]
    settings = {each.key.lower(): each for each in declared if isinstance(each, Setting)}
    mistakes: list[str] = []
    try:
        lines = [*_read(folder, "sched_config"), *_numbered(text)]
    except OSError as error:
        lines = []
        mistakes = [f"sched_config: {error.strerror}"]
    for number, line in lines:
        try:
            if remark := _take(number, line, settings, config):
                config.problems.append(f"sched_config, line {number}: {remark}")
        except Exception as error:
            mistakes.append(f"sched_config, line {number}: {_cause(error)}")
    config.problems += mistakes[:20]
    if mistakes and previous:
        config.lines = previous.lines
    for file in declared:
        if isinstance(file, ConfigFile):
            _take_file(folder, file, config, previous)
    return config


def _take(number: int, line: str, settings: dict[str, Setting[Any]], config: SchedConfig) -> str:
    key, value, period = _split(line)
    if key not in settings and _RENAMED.get(key) in settings:
        key = _RENAMED[key]
    if key in settings:
        try:
            parsed = settings[key].parse(value)
        except Exception as error:
            raise ValueError(f"{key}: {_cause(error)}") from None
        config.lines.setdefault(settings[key].key, []).append(ConfigLine(number, period, parsed))
    elif key in _MOVED:
        return f"{key} has no effect in this file; use qmgr's `set {_MOVED[key]}`"
    elif key not in _UNSUPPORTED:
        nearest = get_close_matches(key[:100], settings, n=1)
        advice = f"; did you mean {nearest[0]}?" if nearest else ""
        raise ValueError(f"there is no setting {key[:100]!r}{advice}")
    elif value.lower() != _UNSUPPORTED[key]:
        return f"{key}: {value[:100]} is not supported, and has no effect"
    return ""


def _split(line: str) -> tuple[str, str, bool | None]:
    key, colon, rest = (part.strip() for part in line.partition(":"))
    if not colon or not key.isidentifier():
        raise ValueError(f"expected `key: value`, not {line[:60]!r}")
    if rest[:1] in ("'", '"'):
        value, closed, tail = rest[1:].partition(rest[0])
        period = tail.partition("#")[0].strip().lower() or "all"
        if not closed:
            raise ValueError(f"{key}: the quote is not closed")
        if period not in _PERIODS:
            raise ValueError(f"{key}: {period[:60]!r} is not prime, non_prime or all")
    else:
        words = rest.partition("#")[0].split()
        period = words.pop().lower() if len(words) > 1 and words[-1].lower() in _PERIODS else "all"
        value = " ".join(words)
        if not value:
            raise ValueError(f"{key} needs a value")
    return key.lower(), value.strip(), _PERIODS[period]


def _take_file(
    folder: Path | None, file: ConfigFile[Any], config: SchedConfig, previous: SchedConfig | None
) -> None:
    try:
        config.files[file.name] = file.parse(_read(folder, file.name))
    except Exception as error:
        config.problems.append(f"{file.name}{',' if isinstance(error, Mistake) else ':'} {_cause(error)}")
        if previous and file.name in previous.files:
            config.files[file.name] = previous.files[file.name]


def _cause(error: Exception) -> str:
    return getattr(error, "hint", None) or getattr(error, "strerror", None) or str(error) or repr(error)


def _read(folder: Path | None, name: str) -> Lines:
    if folder is None or not (folder / name).exists():
        return []
    with (folder / name).open(encoding="utf-8-sig", errors="surrogateescape") as file:
        text = file.read(MAX_FILE + 1)
    if len(text) > MAX_FILE:
        raise OSError(0, f"larger than the limit of {MAX_FILE >> 20} MB")
    return _numbered(text)


def _numbered(text: str) -> Lines:
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]
