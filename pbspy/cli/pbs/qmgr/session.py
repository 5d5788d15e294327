"""Carrying out directives, and what one directive leaves for the next."""

import re
import sys
from collections.abc import Callable
from functools import partial

from pbspy.cli.lib.command import Command, exit_status
from pbspy.cli.lib.hostrange import expand_hosts
from pbspy.cli.pbs.qmgr import hook_files, objects
from pbspy.cli.pbs.qmgr.directive import Directive, DirectiveError, Item, syntax_error
from pbspy.cli.pbs.qmgr.display import is_limit
from pbspy.cli.pbs.qmgr.objects import HOOKS, KINDS, Target
from pbspy.cli.pbs.qmgr.source import Source
from pbspy.ifl import Client, Outage, PbsError, errors, protocol

_VERBS = {
    "create": protocol.VERB_CREATE,
    "delete": protocol.VERB_DELETE,
    "set": protocol.VERB_SET,
    "unset": protocol.VERB_UNSET,
}
_OPERATORS = {"": protocol.OP_SET, "=": protocol.OP_SET, "+=": protocol.OP_ADD, "-=": protocol.OP_REMOVE}
_UNKNOWN_OBJECT = (errors.UNKNOWN_QUEUE, errors.UNKNOWN_NODE, errors.UNKNOWN_SCHEDULER)
_MAX_QUEUE_NAME = 15
_BAD_NAME = 3
_LIMIT = re.compile(r"(max_queued|queued_jobs_threshold|max_run)(_res)?(_soft)?(\..*)?")
# No bracket at the start; or an amount that is negative, empty, or followed by a comma or a second word.
_UP_TO_A_BAD_LIMIT = re.compile(r"^(?=\s*[^\s[])|=(?=-)|=\]|=[^\s\],]+(?:(?=,)|\s+(?=[^\s\]]))")

Items = tuple[Item, ...]


class QmgrSession:
    """`complain` takes PBS's message and our cause. With `check_only`, no server is asked anything."""

    def __init__(
        self, command: Command, servers: list[str], complain: Callable[[str, str], None], check_only: bool
    ) -> None:
        self._command = command
        self._complain = complain
        self._check_only = check_only
        self._active = {"server": [Target("", server) for server in servers or [""]]}
        self._last_limit: tuple[object, ...] = ()

    def perform(self, directive: Directive, source: Source) -> int:
        """Returns the exit status. Raises Mistake before anything is changed."""
        if directive.verb in ("import", "export"):
            return self._transfer(directive, source)
        names, attributes = self._split(directive)
        attributes = self._continue_limit(directive, names, attributes)
        if directive.verb == "active":
            return self._activate(directive, names)
        targets = self._targets(directive, names)
        if self._check_only:
            return 0
        if directive.verb in ("list", "print"):
            return self._show(directive, targets, [item.name for item in attributes])
        if not targets:
            raise DirectiveError(_nothing_done(directive.kind), 1, f"name the {directive.kind}")
        return self._each(targets, partial(_change, directive, attributes))

    def _split(self, directive: Directive) -> tuple[Items, Items]:
        """The objects' names and the attributes, either of which a directive may leave out."""
        verb = directive.verb
        text = directive.text
        names = directive.first
        attributes = directive.second
        if not attributes and self._holds_attributes(directive):
            attributes = names
            names = ()
        elif attributes and any(item.operator for item in names):
            raise syntax_error(text, attributes[0].column, "a comma is missing, or quotes around a value")
        assigns = verb in ("create", "set")
        for item in (*names, *(() if assigns else attributes)):
            if item.operator:
                raise syntax_error(
                    text, item.column, f"{item.name} takes no value here, or a comma is missing"
                )
        if attributes and verb in ("delete", "active"):
            raise syntax_error(text, attributes[0].column, f"{verb} takes names only, separated by commas")
        if (verb in ("set", "unset") and not attributes) or (
            assigns and not all(i.operator for i in attributes)
        ):
            wanted = "attribute = value; quote a value that holds commas" if assigns else "an attribute"
            raise syntax_error(text, len(text), f"{verb} needs {wanted}")
        for item in attributes:
            if _LIMIT.fullmatch(item.name) and (fault := _UP_TO_A_BAD_LIMIT.search(item.value)):
                value_at = len(text) - len(text[text.index("=", item.column) + 1 :].lstrip())
                raise syntax_error(
                    text, value_at + fault.end(), "write a limit like [u:PBS_GENERIC=10],[o:PBS_ALL=100]"
                )
        return names, attributes

    def _holds_attributes(self, directive: Directive) -> bool:
        """Whether a directive's only list is one of attributes."""
        if not directive.first or "@" in directive.first[0].name:
            return False
        implied = directive.kind in ("server", "sched") or directive.kind in self._active
        if directive.verb in ("list", "print"):
            return implied and not self._check_only and not self._exists(directive)
        return bool(directive.first[0].operator) or (directive.verb == "unset" and implied)

    def _exists(self, directive: Directive) -> bool:
        """Whether the first word of the list names an object rather than an attribute."""
        word = directive.first[0].name
        server = self._active["server"][0].server
        if directive.kind == "server" and (
            word in ("default", server or self._command.default_server) or ":" in word
        ):
            return True
        name, attributes = ("", [word]) if directive.kind == "server" else (word, [])
        try:
            objects.fetch(self._command.connect(server), directive.kind, name, attributes)
        except PbsError as error:
            if directive.kind == "server":
                return error.code == errors.UNKNOWN_ATTRIBUTE and "_" not in word
            return error.code not in _UNKNOWN_OBJECT
        return directive.kind != "server"

    def _continue_limit(self, directive: Directive, names: Items, attributes: Items) -> Items:
        """OpenPBS prints a limit's entries as consecutive `=` lines, of which only the last would count."""
        previous = self._last_limit
        self._last_limit = ()
        if directive.verb != "set" or len(attributes) != 1 or not is_limit(attributes[0].value):
            return attributes
        item = attributes[0]
        if item.operator == "=" and "," not in item.value:
            owner = item.value.partition("=")[0]
            subject = (directive.kind, [name.name for name in names], item.name.lower())
            if previous[:3] == subject and owner not in previous[3:]:
                self._last_limit = (*previous, owner)
                return (item._replace(operator="+="),)
            self._last_limit = (*subject, owner)
        return attributes

    def _targets(self, directive: Directive, names: Items) -> list[Target]:
        kind = directive.kind
        servers = self._active["server"]
        if not names:
            if kind in self._active and directive.verb != "create":
                return self._active[kind]
            if kind in ("queue", "node"):
                return []
            name = "default" if kind == "sched" and directive.verb in ("set", "unset") else ""
            return [Target(name, server) for _, server in servers]
        targets = []
        for item in names:
            name, at, server = item.name.partition("@")
            if kind == "server":
                server = server or name
                name = ""
                at = "@"
            if kind in ("queue", "resource") and name and not (name[0].isascii() and name[0].isalpha()):
                raise syntax_error(
                    directive.text, item.column, f"a {kind}'s name starts with a letter", _BAD_NAME
                )
            places = [server] if at and server != "active" else [target.server for target in servers]
            expanded = self._node_names(directive, name) if kind == "node" and name else [name]
            for each in expanded:
                targets += [Target(each, "" if place == "default" else place) for place in places]
        return targets

    def _node_names(self, directive: Directive, name: str) -> list[str]:
        """`host[0]` is how vnodes are named, so only brackets with a dash or a comma make a range."""
        if not any(mark in group.partition("]")[0] for group in name.split("[")[1:] for mark in "-,"):
            return [name]
        try:
            return expand_hosts(name)
        except ValueError as error:
            raise DirectiveError(f"qmgr: {error}", _BAD_NAME) from None

    def _activate(self, directive: Directive, names: Items) -> int:
        if names:
            self._active[directive.kind] = self._targets(directive, names)
            return 0
        print(f"Active {directive.kind}s:")
        for name, server in self._active.get(directive.kind, []):
            print(f"\t{name}@{server or 'default'}" if name else f"\t{server or 'default'}")
        return 0

    def _show(self, directive: Directive, targets: list[Target], attributes: list[str]) -> int:
        if not targets:
            self._complain(
                _nothing_done(directive.kind), f"for all of them: {directive.verb} {directive.kind} @default"
            )
        describe = objects.list_objects if directive.verb == "list" else objects.print_objects

        def show(client: Client, name: str) -> None:
            sys.stdout.write(describe(client, directive.kind, name, attributes))

        return min(self._each(targets, show), 1)

    def _transfer(self, directive: Directive, source: Source) -> int:
        verb = directive.verb
        text = directive.text
        words = directive.words
        if directive.kind not in HOOKS or not (4 if verb == "import" else 3) <= len(words) <= 4:
            raise syntax_error(text, len(text), f"write: {verb} hook NAME application/x-python default FILE")
        content_type = words[1].lower()
        encoding = words[2].lower()
        path = (*words, "-")[3]
        content = b""
        if verb == "import" and path == "-":
            content = source.block(base64=encoding == "base64").encode("utf-8", "surrogateescape")
        if encoding not in hook_files.ENCODINGS:
            raise syntax_error(text, text.rindex(words[2]), "the encoding is default or base64")
        if self._check_only:
            return 0
        kind = KINDS[directive.kind].object_type
        targets = self._targets(directive, (Item(words[0], "", "", 0),))
        if verb == "export":
            return self._each(targets, partial(_export, kind, content_type, encoding, path))
        content = content if path == "-" else hook_files.read_file(path)
        content = hook_files.from_base64(content) if encoding == "base64" else content
        return self._each(
            targets,
            lambda client, name: hook_files.import_file(client, kind, name, content_type, content, path),
        )

    def _each(self, targets: list[Target], action: Callable[[Client, str], None]) -> int:
        status = 0
        for name, server in targets:
            try:
                action(self._command.connect(server), name)
            except Outage as outage:
                self._complain(f"{outage.reason}\nqmgr: cannot connect to server {server}", outage.hint)
                status = 1
            except PbsError as error:
                what = "hook error" if error.code == errors.HOOK_ERROR else f"Error ({error.code})"
                refusal = f"qmgr obj={name} svr={server or 'default'}: {error.text}\n"
                self._complain(f"{refusal}qmgr: {what} returned from server", error.hint)
                status = exit_status(error)
            self._command.server_hints()
        return status


def _nothing_done(kind: str) -> str:
    return f"No Active {kind.title()}s, nothing done."


def _change(directive: Directive, items: Items, client: Client, name: str) -> None:
    if (directive.verb, directive.kind) == ("create", "queue") and len(name) > _MAX_QUEUE_NAME:
        error = PbsError(errors.QUEUE_NAME_TOO_LONG)
        cause = f"a queue's name has {_MAX_QUEUE_NAME} characters at most"
        raise DirectiveError(f"qmgr: Error ({error.code}) returned from server", exit_status(error), cause)
    # Servers expect the attributes in the reverse of the order typed.
    attributes = [
        (*item.name.partition(".")[::2], item.value, _OPERATORS[item.operator]) for item in reversed(items)
    ]
    client.manage(_VERBS[directive.verb], KINDS[directive.kind].object_type, name, attributes)


def _export(kind: int, content_type: str, encoding: str, path: str, client: Client, name: str) -> None:
    content = hook_files.export_file(client, kind, name, content_type)
    content = hook_files.to_base64(content) if encoding == "base64" else content
    if path == "-":
        sys.stdout.write(content.decode("utf-8", "surrogateescape"))
    else:
        hook_files.write_file(path, content)
