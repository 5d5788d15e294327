"""Nodes as hosts. The server knows only vnodes, so the vnodes of one host are added up here."""

from __future__ import annotations

Node = tuple[str, dict[str, str]]

_VARIOUS = "<various>"
_UNITS = ("", "k", "m", "g", "t", "p")
_OUT_OF_SERVICE = ("offline", "down", "state-unknown", "Stale", "unresolvable", "maintenance")


def size_in_bytes(size: str) -> int | None:
    """None if the text is no size."""
    unit = size.lstrip("0123456789").lower()
    if len(unit) == len(size) or unit[-1:] not in ("", "b", "w") or unit[:-1] not in _UNITS:
        return None
    return int(size[: len(size) - len(unit)]) * (8 if "w" in unit else 1) << 10 * _UNITS.index(unit[:-1])


def host_of(node: Node) -> str:
    name, attributes = node
    return attributes.get("resources_available.host", name)


def is_out_of_service(node: Node) -> bool:
    return any(state in _OUT_OF_SERVICE for state in node[1].get("state", "").split(","))


def by_host(vnodes: list[Node]) -> dict[str, list[Node]]:
    hosts: dict[str, list[Node]] = {}
    for vnode in vnodes:
        hosts.setdefault(host_of(vnode), []).append(vnode)
    return hosts


def as_host(host: str, vnodes: list[Node]) -> Node:
    if len(vnodes) == 1:
        return host, vnodes[0][1]
    values: dict[str, list[str]] = {}
    for _, attributes in vnodes:
        for name, value in attributes.items():
            values.setdefault(name, []).append(value)
    merged = {name: _merge(name, found) for name, found in values.items()}
    in_service = [vnode for vnode in vnodes if not is_out_of_service(vnode)]
    states = [attributes.get("state", "") for _, attributes in in_service or vnodes]
    return host, merged | {"state": "free" if "free" in states else states[0]}


def _merge(name: str, found: list[str]) -> str:
    if name in ("jobs", "resv"):
        return ", ".join(found)
    attribute, _, resource = name.partition(".")
    # A value that starts with @ points to another vnode, which is counted itself.
    if attribute in ("resources_available", "resources_assigned") and resource not in ("host", "vnode"):
        own = [value for value in found if not value.startswith("@")]
        if own and all(value.isascii() and value.isdigit() for value in own):
            return str(sum(map(int, own)))
        sizes = [size for value in own if (size := size_in_bytes(value)) is not None]
        if own and len(sizes) == len(own):
            return f"{-(-sum(sizes) // 1024)}kb"
    return found[0] if len(set(found)) == 1 else _VARIOUS
