"""The kinds of object that qmgr manages, and reading them for `list` and `print`."""

from typing import NamedTuple

from pbspy.cli.pbs.qmgr import display, hook_files
from pbspy.ifl import Client, Outage, PbsError, Status, errors, protocol


class ObjectKind(NamedTuple):
    object_type: int
    status_request: int


class Target(NamedTuple):
    """An empty name means all objects of the kind, and an empty server the default one."""

    name: str
    server: str


KINDS = {
    "server": ObjectKind(protocol.OBJECT_SERVER, protocol.STATUS_SERVER),
    "queue": ObjectKind(protocol.OBJECT_QUEUE, protocol.STATUS_QUEUE),
    "node": ObjectKind(protocol.OBJECT_NODE, protocol.STATUS_NODE),
    "resource": ObjectKind(protocol.OBJECT_RESOURCE, protocol.STATUS_RESOURCE),
    "sched": ObjectKind(protocol.OBJECT_SCHED, protocol.STATUS_SCHED),
    "hook": ObjectKind(protocol.OBJECT_HOOK, protocol.STATUS_HOOK),
    "pbshook": ObjectKind(protocol.OBJECT_BUILTIN_HOOK, protocol.STATUS_HOOK),
}
HOOKS = ("hook", "pbshook")
# Asked with extension `p`, the server lists this after the built-in resources and before the site's own.
_LAST_BUILT_IN = "|unknown|"


def fetch(client: Client, kind: str, name: str, attributes: list[str]) -> list[Status]:
    # PBS answers in the reverse of the order typed.
    asked = list(dict.fromkeys(attribute.partition(".")[0] for attribute in reversed(attributes)))
    objects = client.status(KINDS[kind].status_request, name, asked, kind if kind in HOOKS else "")
    if kind == "resource" and not name:
        names = [item.name for item in client.status(protocol.STATUS_RESOURCE, extension="p")]
        custom = set(names[names.index(_LAST_BUILT_IN) + 1 :])
        objects = [item for item in objects if item.name in custom]
    if kind == "sched" and name:
        objects = [item for item in objects if item.name == name]
        if not objects:
            raise PbsError(errors.UNKNOWN_SCHEDULER)
    return [_only(item, {attribute.lower() for attribute in attributes}) for item in objects]


def _only(status: Status, wanted: set[str]) -> Status:
    """A server sends all of an attribute's resources, even when asked for one."""
    kept = [
        attribute
        for attribute in status.attributes
        if not wanted or wanted & {attribute[0].lower(), f"{attribute[0]}.{attribute[1]}".lower()}
    ]
    return Status(status.kind, status.name, kept)


def list_objects(client: Client, kind: str, name: str, attributes: list[str]) -> str:
    return "".join(display.listed(kind, item) for item in fetch(client, kind, name, attributes))


def print_objects(client: Client, kind: str, name: str, attributes: list[str]) -> str:
    objects = fetch(client, kind, name, attributes)
    resources = client.status(protocol.STATUS_RESOURCE)
    lists = {item.name for item in resources if item.as_dict().get("type") == "string_array"}
    text = ""
    if kind == "server" and not attributes:
        text += _print_all("resource", fetch(client, "resource", "", []), lists)
        text += _print_all("queue", _site_queues(client), lists)
    if kind in HOOKS and not attributes:
        hooks = [display.printed(kind, hook, lists) + _imports(client, kind, hook.name) for hook in objects]
        return "".join([display.section(kind), *hooks]) if hooks else ""
    return text + _print_all(kind, objects, lists, heading=not (kind == "resource" and name))


def _print_all(kind: str, objects: list[Status], lists: set[str], heading: bool = True) -> str:
    text = "".join(display.printed(kind, item, lists) for item in objects)
    return display.section(kind) + text if objects and heading else text


def _site_queues(client: Client) -> list[Status]:
    """A reservation's queue comes and goes with it, so it is no part of the configuration."""
    queues = fetch(client, "queue", "", [])
    if not any(queue.name[1:].isdigit() for queue in queues):
        return queues
    reserved = {item.name.partition(".")[0] for item in client.status(protocol.STATUS_RESV, "", ["queue"])}
    return [queue for queue in queues if queue.name not in reserved]


def _imports(client: Client, kind: str, hook: str) -> str:
    text = ""
    content_types = [hook_files.SCRIPT, hook_files.CONFIGURATION]
    if kind == "pbshook":
        content_types.remove(hook_files.SCRIPT)
    for content_type in content_types:
        try:
            content = hook_files.export_file(client, KINDS[kind].object_type, hook, content_type)
        except PbsError as error:
            if isinstance(error, Outage) or error.code != errors.HOOK_ERROR:
                raise
            continue  # The hook has no such file.
        if content:
            text += (
                f"import {kind} {hook} {content_type} base64 -\n{hook_files.to_base64(content).decode()}\n"
            )
    return text
