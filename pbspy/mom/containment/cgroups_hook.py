"""The JSON file of OpenPBS's `pbs_cgroups` hook, read as the directives that do the same here."""

import json
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from pbspy.model.hook import CGROUPS_HOOK
from pbspy.mom.containment import settings
from pbspy.mom.containment.settings import Directive

_SELECTORS = ("enabled", "exclude_hosts", "exclude_vntypes", "include_hosts", "run_only_on_hosts")
_CONDITION = re.compile(r"\s*(vntype|host) (not )?in\s*:(.*)", re.IGNORECASE | re.DOTALL)
_ALL_DEVICES = re.compile(r"[ac] +\*:\* +(?=.*r)(?=.*w)[rwm]+|a")
_LONGEST_LINE = 250

# The keys that are read, and those whose value says what pbspy does anyway.
_READ = {
    "": ("cgroup", "use_hyperthreads", "ncpus_are_cores"),
    "cpuset": ("exclude_cpus", "mem_fences"),
    "memory": ("reserve_amount", "reserve_percent"),
}
_AS_IT_IS: dict[str, dict[str, object]] = {
    "": {
        "discover_gpus": True,
        "manage_rlimit_as": True,
        "online_offlined_nodes": True,
        "periodic_resc_update": True,
        "vnode_per_numa_node": False,
    },
    "cpu": {"cfs_period_us": 100000, "enforce_per_period_quota": True, "zero_cpus_quota_fraction": 0.2},
    "cpuacct": {},
    "cpuset": {"allow_zero_cpus": True, "mem_hardwall": False, "memory_spread_page": False},
    "devices": {},
    "memory": {"soft_limit": False},
    "pids": {},
}
_DEFAULT_MEM = ("default", "enforce_default", "exclhost_ignore_default")

# What OpenPBS's hook does with the file that it comes with.
_UNCONFIGURED = {
    "exclude_vntypes": ["no_cgroups"],
    "cgroup": {
        "cpuset": {"enabled": True, "mem_fences": False},
        "memory": {"enabled": True, "reserve_amount": "1GB"},
    },
}


class Translation(NamedTuple):
    directives: list[Directive]
    problems: list[str]
    mistakes: tuple[str, ...] = ()  # those of the problems that leave a setting off


def translate(config: bytes, host: str, vntype: str) -> Translation:
    try:
        return _Reader(host, vntype).read(json.loads(config) if config.strip() else _UNCONFIGURED)
    except (ValueError, RecursionError) as error:
        mistake = f"the configuration of the hook {CGROUPS_HOOK} is ignored: {error}"
        return Translation([], [mistake], (mistake,))


class _Reader:
    def __init__(self, host: str, vntype: str) -> None:
        self._own = {"host": host.partition(".")[0], "vntype": vntype}

    def read(self, content: object) -> Translation:
        top = _object(content, "it")
        if not self._applies(top, by_default=True):
            return Translation([], [])
        listed = _object(top.get("cgroup", {}), "cgroup")
        sections = {name: _object(section, f"cgroup.{name}") for name, section in listed.items()}
        enabled = {name: each for name, each in sections.items() if self._applies(each, by_default=False)}
        unused = list(self._unused("", top))
        for name, section in enabled.items():
            unused += self._unused(name, section) if name in _AS_IT_IS else [f"cgroup.{name}"]
        if "memory" in sections and "memory" not in enabled:
            unused.append("cgroup.memory.enabled")  # mem is always enforced
        directives = []
        mistakes = []
        problems = [
            f"these keys of the hook {CGROUPS_HOOK} have no effect: {line}" for line in _lines(unused)
        ]
        for key, directive in self._directives(top, enabled):
            try:
                settings.settings_from([directive])
                directives.append(directive)
            except ValueError:
                mistakes.append(f"{key} of the hook {CGROUPS_HOOK} is ignored: its value cannot be used")
        return Translation(directives, problems + mistakes, tuple(mistakes))

    def _directives(self, top: dict[str, Any], enabled: dict[str, Any]) -> Iterator[tuple[str, Directive]]:
        """Each with the key that it comes from."""
        if (cpuset := enabled.get("cpuset")) is not None:
            threads = "idle"
            if self._truth(top, "use_hyperthreads", False):
                threads = "included" if self._truth(top, "ncpus_are_cores", False) else "counted"
            excluded = ",".join(map(str, _list(cpuset, "exclude_cpus")))
            yield "cgroup.cpuset", ("$pin_cores", "true")
            yield "use_hyperthreads", ("$hyperthreads", threads)
            yield "cgroup.cpuset.exclude_cpus", ("$reserved_cpus", excluded)
            yield "cgroup.cpuset.mem_fences", ("$mem_fences", str(self._truth(cpuset, "mem_fences", True)))
        if "devices" in enabled:
            yield "cgroup.devices", ("$fence_gpus", "true")
        if (memory := enabled.get("memory")) is not None:
            reserved = f"{memory.get('reserve_amount', 0)} {memory.get('reserve_percent', 0)}%"
            yield "cgroup.memory.reserve_amount or reserve_percent", ("$reserved_mem", reserved)

    def _unused(self, name: str, section: dict[str, Any]) -> Iterator[str]:
        for key, value in section.items():
            usual = _AS_IT_IS[name].get(key)
            if key in _SELECTORS or key in _READ.get(name, ()):
                continue
            if isinstance(usual, bool):
                is_met = self._truth(section, key, usual) == usual
            elif (name, key) == ("devices", "allow"):
                is_met = any(_ALL_DEVICES.fullmatch(str(rule)) for rule in _list(section, key))
            elif name == "memory" and key in _DEFAULT_MEM:
                is_met = key != "default" or not self._has_default_mem(section)
            else:
                is_met = usual is not None and value == usual
            if not is_met:
                yield f"cgroup.{name}.{key}" if name else key

    def _has_default_mem(self, memory: dict[str, Any]) -> bool:
        is_zero = re.fullmatch(r"0+[a-z]*", str(memory["default"]), re.IGNORECASE)
        return self._truth(memory, "enforce_default", True) and not is_zero

    def _applies(self, section: dict[str, Any], *, by_default: bool) -> bool:
        def names(key: str, subject: str) -> bool:
            return any(fnmatchcase(self._own[subject], str(pattern)) for pattern in _list(section, key))

        is_excluded = names("exclude_vntypes", "vntype") or names("exclude_hosts", "host")
        applies = (self._truth(section, "enabled", by_default) and not is_excluded) or names(
            "include_hosts", "host"
        )
        return applies and (not section.get("run_only_on_hosts") or names("run_only_on_hosts", "host"))

    def _truth(self, section: dict[str, Any], key: str, default: bool) -> bool:
        """A boolean, or a condition such as `vntype not in: login, vis*`."""
        value = section.get(key, default)
        if isinstance(value, int):
            return bool(value)
        if not (match := _CONDITION.fullmatch(str(value))):
            raise ValueError(f"{key} is neither true nor false")
        is_named = any(fnmatchcase(self._own[match[1].lower()], each.strip()) for each in match[3].split(","))
        return is_named != bool(match[2])


def _object(value: object, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{name[:80]} is not a JSON object")
    return value


def _list(section: dict[str, Any], key: str) -> list[object]:
    value = section.get(key, [])
    if not isinstance(value, list):
        raise ValueError(f"{key} is not a list")
    return value


def _lines(keys: list[str]) -> list[str]:
    """The server cuts a long problem short."""
    lines: list[str] = []
    for key in keys:
        printable = key[:80].encode(errors="replace").decode()
        if lines and len(lines[-1]) < _LONGEST_LINE:
            lines[-1] += f", {printable}"
        else:
            lines.append(printable)
    return lines
