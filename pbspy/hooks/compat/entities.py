"""Jobs, reservations, vnodes, queues and the server as classic hooks see them: attributes over text."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar, NoReturn

from pbspy.hooks.compat import errors, values
from pbspy.hooks.compat.constants import NODE_STATES, SHARING
from pbspy.hooks.compat.schema import JOB, NODE, QUEUE, RESERVATION, RESOURCE_LIST, SERVER, Schema
from pbspy.hooks.draft import Draft
from pbspy.ifl.errors import UNKNOWN_ATTRIBUTE, UNKNOWN_RESOURCE, BadValue, PbsError
from pbspy.model.environment import format_variables, parse_variables
from pbspy.model.grammar import parse_placement
from pbspy.model.hook import Read
from pbspy.model.resources import format_resource

Texts = dict[tuple[str, str], str]  # by attribute and resource
Write = Callable[[str, str, str | None], None]


@contextmanager
def writing(draft: Draft, resource: bool = False) -> Iterator[None]:
    """Refusals become the `pbs` module's exceptions."""
    if draft.answered:
        raise errors.BadAttributeValueError("nothing can be changed after accept() or reject()")
    try:
        yield
    except PbsError as error:
        kinds = {
            UNKNOWN_RESOURCE: errors.UnsetResourceNameError,
            UNKNOWN_ATTRIBUTE: errors.UnsetAttributeNameError,
        }
        general = errors.BadResourceValueError if resource else errors.BadAttributeValueError
        raise kinds.get(error.code, general)(error.hint or error.text) from None


def _read_only(name: str, resource: str, text: str | None) -> None:
    raise BadValue(f"{name} of this object is read-only")


def _text(value: object, whole: bool = False) -> str | None:
    """Where a `whole` number is due, PBS cuts a float such as `time.time()` or `ncpus / 2`."""
    if whole and isinstance(value, float):
        value = int(value)
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if isinstance(value, dict | set | bytes) or callable(value):
        raise errors.BadAttributeValueTypeError(f"a {type(value).__name__} is not a value of PBS")
    return None if value is None else str(value)


class Entity:
    """`load` is called when an attribute is first read."""

    _schema: ClassVar[Schema] = {}

    def __init__(self, draft: Draft, name: str, load: Callable[[], Texts], write: Write = _read_only) -> None:
        self._draft, self._name, self._load, self._write = draft, name, load, write
        self._written: Texts = {}

    @cached_property
    def _loaded(self) -> Texts:
        return self._load()

    def _get(self, name: str, resource: str = "") -> str | None:
        key = name, resource
        return (self._written[key] if key in self._written else self._loaded.get(key)) or None

    def _set(self, name: str, resource: str, text: str | None) -> None:
        with writing(self._draft, bool(resource)):
            self._write(name, resource, text)
        self._written[name, resource] = text or ""

    def __getattr__(self, name: str) -> Any:
        kind = self._schema.get(name)
        if kind is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if kind == RESOURCE_LIST:
            return pbs_resource(self, name)
        text = self._get(name)
        return None if text is None else self._value(kind, text)

    def _value(self, kind: str, text: str) -> object:
        if kind == "_queue":
            return _queue.lazy(self._draft, text)
        if kind == "_server":
            return _server(self._draft)
        return exec_vnode(text, self._draft) if kind == "exec_vnode" else values.attribute_value(kind, text)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        elif name not in self._schema:
            raise errors.UnsetAttributeNameError(f"{type(self).__name__} has no attribute {name!r}")
        else:
            self._assign(name, value)

    def _assign(self, name: str, value: object) -> None:
        self._set(name, "", _text(value, self._schema[name] == "pbs_int"))

    def __str__(self) -> str:
        return self._name

    @property
    def attributes(self) -> dict[str, None]:
        return dict.fromkeys(self._schema)


class pbs_resource:
    """A name is `in` it if the resource is defined; `keys` lists those that are set."""

    def __init__(self, owner: Entity, attribute: str) -> None:
        self._owner, self._attribute = owner, attribute

    def _defined(self, name: object) -> str | None:
        catalog, text = self._owner._draft.catalog, str(name)
        return text if text in catalog else next((n for n in catalog if n.lower() == text.lower()), None)

    def __getitem__(self, name: str) -> Any:
        if not (defined := self._defined(name)):
            raise AttributeError(f"there is no resource {name!r}")
        text = self._owner._get(self._attribute, defined)
        if text is None or text.startswith("["):  # limits are by user, group and project
            return text
        return values.resource_value(defined, self._owner._draft.catalog[defined].type, text)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __setitem__(self, name: str, value: object) -> None:
        name = self._defined(name) or name
        resource = self._owner._draft.catalog.get(name)
        self._owner._set(self._attribute, name, _text(value, bool(resource and resource.type == "long")))

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            self[name] = value

    def __contains__(self, name: object) -> bool:
        return self._defined(name) is not None

    def keys(self) -> list[str]:
        texts = self._owner._loaded | self._owner._written
        return [resource for (name, resource), text in texts.items() if name == self._attribute and text]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __str__(self) -> str:
        return ",".join(f"{name}={self[name]}" for name in self)


def _reported(method: Callable[..., Any]) -> Any:
    def changing(self: "pbs_env", *arguments: object, **named: object) -> object:
        result = method(self, *arguments, **named)
        self._changed(self)
        return result

    return changing


class pbs_env(dict[str, Any]):
    """Commas in values appear escaped, and may be written so. A value of None unsets."""

    def __init__(
        self, variables: Mapping[bytes, bytes], changed: Callable[["pbs_env"], None] | None = None
    ) -> None:
        super().__init__({os.fsdecode(n): os.fsdecode(v).replace(",", "\\,") for n, v in variables.items()})
        self._changed = changed or (lambda _: None)

    def __setitem__(self, name: str, value: object) -> None:
        super().__setitem__(name, None if value is None else str(value))
        self._changed(self)

    __delitem__, __ior__ = _reported(dict.__delitem__), _reported(dict.__ior__)
    pop, popitem, clear = _reported(dict.pop), _reported(dict.popitem), _reported(dict.clear)
    update, setdefault = _reported(dict.update), _reported(dict.setdefault)

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.items() if value is not None)


def plain_variables(variables: Mapping[str, object]) -> dict[bytes, bytes]:
    given = {name: str(value) for name, value in variables.items() if value is not None}
    return {os.fsencode(name): os.fsencode(value.replace("\\,", ",")) for name, value in given.items()}


class vchunk(Entity):
    _schema = {"chunk_resources": RESOURCE_LIST}

    @property
    def vnode_name(self) -> str:
        return self._name


class exec_vnode(values.Opaque):
    def __init__(self, text: str, draft: Draft) -> None:
        super().__init__(text)
        self._draft = draft

    @property
    def chunks(self) -> list[vchunk]:
        shares = [share for chunk in parse_placement(self._text, self._draft.catalog) for share in chunk]
        return [
            vchunk(
                self._draft,
                s.node,
                {("chunk_resources", n): format_resource(n, v) for n, v in s.resources.items()}.copy,
            )
            for s in shares
        ]


class _job(Entity):
    _schema = JOB

    @property
    def id(self) -> str:
        return self._name

    @property
    def queue(self) -> Any:
        name = self._get("queue")
        return _queue.lazy(self._draft, name) if name else ""

    @cached_property
    def Variable_List(self) -> pbs_env:
        return pbs_env(self._variables(), self._keep_variables)

    def _variables(self) -> dict[bytes, bytes]:
        return parse_variables(os.fsencode(self._get("Variable_List") or ""))

    def _keep_variables(self, variables: pbs_env) -> None:
        if (plain := plain_variables(variables)) != self._variables() or None in variables.values():
            self._set("Variable_List", "", os.fsdecode(format_variables(plain)))

    def _assign(self, name: str, value: object) -> None:
        if name == "Variable_List" and isinstance(value, dict):
            self._keep_variables(pbs_env(plain_variables(value)))
        else:
            super()._assign(name, value)
        if name == "Variable_List":
            self.__dict__.pop(name, None)

    def in_ms_mom(self) -> bool:
        jobs = (self._draft.call.job, *self._draft.call.jobs)
        runs = (job.run for job in jobs if job and job.id == self._name)
        return any(run and run.first_mom == self._draft.setting.node for run in runs)

    def is_checkpointed(self) -> bool:
        return False

    def rerun(self) -> None:
        with writing(self._draft):
            self._draft.set_fate("rerun", self._name)

    def delete(self) -> None:
        with writing(self._draft):
            self._draft.set_fate("delete", self._name)

    def stdout_file(self) -> str | None:
        return (self._name == self._draft.call.job_id and self._draft.call.stdout_file) or None

    def stderr_file(self) -> str | None:
        return (self._name == self._draft.call.job_id and self._draft.call.stderr_file) or None

    # Private in PBS, but published hooks read them.
    _stdout_file, _stderr_file = property(stdout_file), property(stderr_file)

    def release_nodes(self, keep_select: object = None) -> NoReturn:
        raise NotImplementedError(
            "job.release_nodes() is not supported: it needs tolerate_node_failures, which pbspy refuses; "
            "run pbs_release_nodes in the job instead"
        )


class _resv(Entity):
    _schema = RESERVATION

    @property
    def resvid(self) -> str:
        return self._name


class _vnode(Entity):
    _schema = NODE

    def __init__(self, draft: Draft, name: str, load: Callable[[], Texts]) -> None:
        super().__init__(draft, name, load, lambda *change: draft.change_node(name, *change))

    @property
    def name(self) -> str:
        return self._name

    def _assign(self, name: str, value: object) -> None:
        if name == "state" and isinstance(value, int):
            value = self._state_word(value)
        elif name == "sharing" and isinstance(value, int):
            value = next((word.lower() for word, number in SHARING.items() if number == value), value)
        super()._assign(name, value)

    def _state_word(self, bits: int) -> str:
        """Other bits may come back as they were read, as in `state |= pbs.ND_OFFLINE`."""
        others = bits & ~NODE_STATES["OFFLINE"]
        if others and (new := others & ~(self.state or 0)):
            names = ", ".join(f"ND_{name}" for name, bit in NODE_STATES.items() if bit & new)
            raise errors.BadAttributeValueError(f"a hook may set ND_OFFLINE or ND_FREE, not {names or new}")
        return "offline" if bits & NODE_STATES["OFFLINE"] else "free"

    def extract_state_ints(self) -> list[int]:
        return [bit for bit in NODE_STATES.values() if bit & (self.state or 0)] or [0]

    def extract_state_strs(self) -> list[str]:
        return [f"ND_STATE_{name}" for name, bit in NODE_STATES.items() if bit in self.extract_state_ints()]


def read_texts(draft: Draft, question: Read) -> Iterator[tuple[str, Callable[[], Texts]]]:
    for found in draft.read(question):
        for name, attributes in found.texts.items():
            yield (
                name,
                {(attribute, resource): os.fsdecode(raw) for attribute, resource, raw in attributes}.copy,
            )


def texts_of(draft: Draft, question: Read) -> Texts:
    return next((load() for _, load in read_texts(draft, question)), {})


def _first(found: Iterable[Any]) -> Any:
    return next(iter(found), None)


class _queue(Entity):
    _schema = QUEUE

    @staticmethod
    def lazy(draft: Draft, name: str) -> "_queue":
        return _queue(draft, name, lambda: texts_of(draft, Read("queue", name, as_text=True)))

    @property
    def name(self) -> str:
        return self._name

    def jobs(self) -> Iterator[_job]:
        return _server(self._draft).jobs(qname=self._name)

    def job(self, job_id: str) -> Any:
        job = _server(self._draft).job(job_id)
        return job if job and str(job.queue) == self._name else None


class _server(Entity):
    _schema = SERVER

    def __init__(self, draft: Draft) -> None:
        name = draft.setting.conf.get("PBS_SERVER", "")
        super().__init__(draft, name, lambda: texts_of(draft, Read("server", as_text=True)))

    @property
    def name(self) -> str:
        return self._name

    def _all(self, make: Any, kind: Any, name: object = None, within: str | None = None) -> Iterator[Any]:
        question = Read(kind, None if name is None else str(name), within, as_text=True)
        return (make(self._draft, *found) for found in read_texts(self._draft, question))

    def job(self, job_id: str) -> Any:
        return _first(self._all(_job, "job", job_id))

    def jobs(self, qname: str | None = None, username: str | None = None) -> Iterator[_job]:
        return (job for job in self._all(_job, "job", within=qname) if username in (None, job.euser))

    def queue(self, name: str) -> Any:
        return _first(self._all(_queue, "queue", str(name).partition("@")[0]))

    def queues(self) -> Iterator[_queue]:
        return self._all(_queue, "queue")

    def vnode(self, name: str) -> Any:
        return _first(self._all(_vnode, "node", name))

    def vnodes(self) -> Iterator[_vnode]:
        return self._all(_vnode, "node")

    def resv(self, name: str) -> Any:
        return _first(self._all(_resv, "reservation", name))

    def resvs(self) -> Iterator[_resv]:
        return self._all(_resv, "reservation")

    def scheduler_restart_cycle(self) -> None:
        """Always so: every change reaches the scheduler and starts a cycle."""
