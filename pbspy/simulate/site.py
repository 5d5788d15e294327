"""The simulated cluster: the server, queues and nodes that a file of qmgr directives sets up."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pbspy.cli.pbs.qmgr.directive import Directive, DirectiveError, Item, parse
from pbspy.cli.pbs.qmgr.source import Source
from pbspy.ifl.errors import PbsError
from pbspy.model import site_attributes
from pbspy.model.attributes import ADD, REMOVE, SET, UNSET, AttributeTable, Role
from pbspy.model.formula import check_formula
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.resources import BUILT_IN, Resource
from pbspy.model.site import Queue, Scheduler, Server
from pbspy.simulate.workload import BadInput

_OPERATIONS = {"=": SET, "+=": ADD, "-=": REMOVE}
_TABLES: dict[str, AttributeTable[Any]] = {
    "server": site_attributes.SERVER_ATTRIBUTES,
    "sched": site_attributes.SCHEDULER_ATTRIBUTES,
    "queue": site_attributes.QUEUE_ATTRIBUTES,
    "node": site_attributes.NODE_ATTRIBUTES,
}
_TYPES = ("long", "float", "size", "boolean", "string", "string_array")
# Every node is up and every queue started, whatever their state was when the file was printed.
_NOT_SIMULATED = ("state", "mom", "port", "started", "scheduling")


@dataclass
class SimulatedSite:
    server: Server = field(default_factory=lambda: Server(name="sim"))
    scheduler: Scheduler = field(default_factory=Scheduler)
    catalog: dict[str, Resource] = field(default_factory=lambda: dict(BUILT_IN))
    queues: dict[str, Queue] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)

    def add_queue(self, name: str) -> None:
        if name not in self.queues:
            self.queues[name] = Queue(name=name, position=len(self.queues), kind="Execution", started=True)

    def add_node(self, name: str) -> None:
        if name not in self.nodes:
            names = {"host": name, "vnode": name}
            self.nodes[name] = Node(
                name=name, position=len(self.nodes), mom=name, available={**names}, down=False
            )


def read_site(path: Path) -> SimulatedSite:
    site = SimulatedSite()
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            source = Source(file)
            for text in source:
                directive = parse(text)
                if directive.verb == "import" and directive.words[-1:] == ("-",):
                    source.block("base64" in directive.words)
                site.skipped += [f"{path}, line {source.line}: {why}" for why in _obey(directive, site)]
        for formula in filter(None, (site.server.job_sort_formula, site.scheduler.job_sort_formula)):
            check_formula(formula, site.catalog)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except DirectiveError as error:
        cause = error.cause or str(error).splitlines()[0].removeprefix("qmgr: ")
        raise BadInput(f"{path}, line {source.line}: {cause}") from None
    except PbsError as error:
        raise BadInput(f"{path}: job_sort_formula: {error.hint}") from None
    return site


def _obey(directive: Directive, site: SimulatedSite) -> list[str]:
    """Why each setting that was skipped was."""
    if directive.verb in ("active", "delete"):
        raise DirectiveError(f"a simulation takes create, set and unset, not {directive.verb}", 1)
    if directive.verb not in ("create", "set", "unset") or "hook" in directive.kind:
        return []
    named = directive.second or directive.verb == "create" or directive.kind not in ("server", "sched")
    if named:
        names = [item.name.partition("@")[0] for item in directive.first]
        items = directive.second
    else:
        names = ["default"]
        items = directive.first
    skipped = []
    for name in names:
        if directive.verb == "create":
            _create(directive.kind, name, site)
        for item in items:
            try:
                _change(directive, name, item, site)
            except PbsError as error:
                skipped.append(f"skipped, since {error.hint or error.text}")
    return skipped


def _create(kind: str, name: str, site: SimulatedSite) -> None:
    if kind == "queue":
        site.add_queue(name)
    elif kind == "node":
        site.add_node(name)
    elif kind == "resource":
        site.catalog.setdefault(name, Resource(name))


def _change(directive: Directive, name: str, item: Item, site: SimulatedSite) -> None:
    attribute, _, resource = item.name.partition(".")
    kind = directive.kind
    operation = UNSET if directive.verb == "unset" else _OPERATIONS.get(item.operator)
    if operation is None:
        raise DirectiveError(f"{item.name} needs a value", 1)
    if attribute.lower() in _NOT_SIMULATED or (kind == "sched" and name != "default"):
        return
    # OpenPBS prints the entries of one limit as a row of `=` lines.
    if operation == SET and item.value.startswith("["):
        operation = ADD
    change = attribute, resource, item.value, operation

    def changed(record: Any) -> Any:
        if isinstance(record, Resource):
            return _redefined(record, item)
        found = _TABLES[kind].find(attribute)
        if not hasattr(record, found.field or found.name):  # the scheduler never sees it
            return record
        return _TABLES[kind].apply(record, [change], Role.SERVER, site.catalog)

    objects: dict[str, dict[str, Any]] = {"queue": site.queues, "node": site.nodes, "resource": site.catalog}
    if kind == "server":
        site.server = changed(site.server)
    elif kind == "sched":
        site.scheduler = changed(site.scheduler)
    elif name in objects[kind]:
        objects[kind][name] = changed(objects[kind][name])
    else:
        raise DirectiveError(f"no earlier line creates the {kind} {name}", 1)


def _redefined(resource: Resource, item: Item) -> Resource:
    if item.name.lower() == "flag":
        return replace(resource, flags=item.value)
    if item.name.lower() == "type" and item.value.lower() in _TYPES:
        return replace(resource, type=item.value.lower())
    raise DirectiveError(f"a resource has a flag and a type, which is one of {', '.join(_TYPES)}", 1)
