"""Objects as `list` shows them, and as the directives that `print` writes to rebuild them."""

import re

from pbspy.cli.lib.listing import visible
from pbspy.cli.pbs.qmgr.directive import quote
from pbspy.ifl import Status

_TITLES = {"pbshook": "Hook"}
_SECTIONS = {
    "server": "Set server attributes.",
    "queue": "Create queues and set their attributes.",
    "node": "Create nodes and set their properties.",
    "resource": "Create resources and set their properties.",
    "hook": "Create hooks and set their properties.",
    "pbshook": "Set PBS hooks properties.",
}
# What the daemons report and nobody sets.
_REPORTED = {
    "server": "server_state server_host total_jobs state_count resources_assigned license_count pbs_version "
    "power_provisioning has_runjob_hook",
    "queue": "total_jobs state_count resources_assigned hasnodes",
    "node": "Mom Port pbs_version ntype pcpus jobs resv resources_assigned license license_info "
    "topology_info maintenance_jobs last_state_change_time last_used_time",
    "sched": "state sched_host sched_priv sched_log partition",
}
_LISTS = re.compile(
    r"acl_\w*s|managers|operators|route_destinations|node_group_key|pnames|event|fail_action"
    r"|restrict_res_to_release_on_suspend"
)
_LIMITS = re.compile(r"\[[ugpo]:[^\]]*\](\s*,\s*\[[ugpo]:[^\]]*\])*")
_DEFAULT_MOM_PORT = "15002"


def is_limit(value: str) -> bool:
    return _LIMITS.fullmatch(value) is not None


def _values(status: Status) -> list[tuple[str, str]]:
    return [
        (f"{name}.{resource}" if resource else name, value) for name, resource, value, _ in status.attributes
    ]


def listed(kind: str, status: Status) -> str:
    lines = [f"{_TITLES.get(kind, kind.title())} {status.name}"]
    lines += [f"    {name} = {_folded(name, visible(value))}" for name, value in _values(status) if value]
    return "\n".join(lines) + "\n\n"


def _folded(name: str, value: str) -> str:
    """Once a list has passed the margin, PBS gives each further item a line of its own."""
    first, *rest = value.split(",")
    items = [first]
    column = len(name) + len(first) + 12
    for item in rest:
        column += len(item) + 1
        items.append(f"\n\t{item.lstrip()}" if column >= 80 else item)
    return ",".join(items)


def remark(text: str) -> str:
    return f"#\n# {text}\n#\n"


def section(kind: str) -> str:
    return remark(_SECTIONS[kind]) if kind in _SECTIONS else ""


def printed(kind: str, status: Status, list_resources: set[str]) -> str:
    """`list_resources` are those of type string_array, which are written an item at a time."""
    values = status.as_dict()
    target = (
        kind if kind == "server" or (kind, status.name) == ("sched", "default") else f"{kind} {status.name}"
    )
    lines = [_creation(kind, status.name, values)]
    for name, value in values.items():
        if name.partition(".")[0] in _REPORTED.get(kind, "").split():
            continue
        if kind == "node":
            value = _node_setting(name, value)
        for index, item in enumerate(_items(name, value, list_resources) if value else ()):
            lines.append(f"set {target} {name} {'+=' if index else '='} {quote(visible(item))}\n")
    return "".join(lines)


def _creation(kind: str, name: str, values: dict[str, str]) -> str:
    if kind == "server":
        return ""
    if kind == "pbshook":
        return remark(f"Set pbshook {name}")
    usual = {"Mom": name, "Port": _DEFAULT_MOM_PORT} if kind == "node" else {}
    extras = ",".join(
        f"{key}={quote(values[key])}" for key in usual if values.get(key, usual[key]) != usual[key]
    )
    heading = remark(f"Create and define {'scheduler' if kind == 'sched' else kind} {name}")
    return heading + f"create {kind} {name} {extras}".rstrip() + "\n"


def _node_setting(name: str, value: str) -> str:
    """Of a node's state, only whether it is offline is a setting."""
    if name == "state":
        states = value.split(",")
        if "offline" in states:
            return "offline"
        return "" if "down" in states or "state-unknown" in states else "free"
    return "" if (name, value) == ("sharing", "default_shared") else value


def _items(name: str, value: str, list_resources: set[str]) -> list[str]:
    if is_limit(value):
        return re.findall(r"\[[^\]]*\]", value)
    if _LISTS.fullmatch(name) or name.partition(".")[2] in list_resources:
        return value.split(",")
    return [value]
