"""The blocking client: one method for each call of the batch protocol. docs/python.md is its manual."""

from __future__ import annotations

import os
import time

from pbspy.ifl import errors, protocol
from pbspy.ifl.channel import Outage
from pbspy.ifl.conf import load_conf
from pbspy.ifl.connection import Connection, default_server
from pbspy.ifl.errors import PbsError
from pbspy.ifl.status import Status, with_queued_subjobs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

    from pbspy.ifl.dis import Attribute

    # Values by `name` or `name.resource`, or attributes as they travel.
    Settings = Mapping[str, str] | Iterable[Attribute]

_SCRIPT_CHUNK = 65536
_RETRY_INTERVAL = 0.2


def _attributes(settings: Settings) -> list[Attribute]:
    if not hasattr(settings, "items"):
        return list(settings)
    attributes = []
    for key, value in settings.items():
        name, _, resource = key.partition(".")
        attributes.append((name, resource, value, protocol.OP_SET))
    return attributes


def _named(names: Iterable[str]) -> list[Attribute]:
    return [(name, resource, "", protocol.OP_SET) for name, _, resource in (n.partition(".") for n in names)]


class Client:
    """A connection to one server. Refusals raise PbsError, and a lost server its subclass Outage.

    A client serves one thread. Read an iterator to its end before the next call, or abandon it.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._ask = connection.ask

    @property
    def server(self) -> str:
        return self.connection.server

    @property
    def is_pbspy(self) -> bool:
        """Whether the server has pbspy's extensions."""
        return self.connection.is_pbspy

    def close(self) -> None:
        self.connection.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(
        self, attributes: Settings = (), script: bytes = b"", destination: str = "", *, patience: float = 60
    ) -> str:
        """Submit a job and return its id, which is then durable. Directives in the script are not read.

        If the last reply is lost, ask for up to `patience` seconds whether the job was accepted.
        """
        self.connection.open()
        if self.is_pbspy and len(script) <= _SCRIPT_CHUNK:
            return self._submit_at_once(_attributes(attributes), script, destination, patience)
        job_id: str = self._ask(protocol.QUEUE_JOB, ("", destination, _attributes(attributes))).body
        for number, start in enumerate(range(0, len(script), _SCRIPT_CHUNK)):
            chunk = script[start : start + _SCRIPT_CHUNK]
            self._ask(protocol.JOB_SCRIPT, (number, 0, len(chunk), "", chunk))
        try:
            self._ask(protocol.COMMIT, (job_id,))
        except Outage as outage:
            return self._accepted_id(lambda: job_id if self.knows_job(job_id) else "", outage, patience)
        return job_id

    def _submit_at_once(
        self, attributes: list[Attribute], script: bytes, destination: str, patience: float
    ) -> str:
        """One round trip. The id comes only with the reply, so a ticket finds the job if that is lost."""
        ticket = int.from_bytes(os.urandom(7)) + 1
        sent = time.monotonic()
        channel = self.connection.send(protocol.SUBMIT_JOB, (ticket, destination, attributes, script))
        try:
            return str(self.connection.receive(channel).body)
        except Outage as outage:
            return self._accepted_id(
                lambda: self.call("ticket", f"[{ticket}, {time.monotonic() - sent}]"), outage, patience
            )

    def _accepted_id(self, find: Callable[[], str], outage: Outage, patience: float) -> str:
        deadline = time.monotonic() + patience
        while True:
            try:
                if job_id := find():
                    return job_id
            except PbsError:
                if time.monotonic() < deadline:
                    time.sleep(_RETRY_INTERVAL)
                    continue
                raise Outage(self.server, f"{outage.reason}; the job may have been accepted") from outage
            raise Outage(self.server, f"{outage.reason}; the server does not have the job") from outage

    def knows_job(self, job_id: str, *, finished: bool = True) -> bool:
        """Whether the server has this job; one in its history counts only with `finished`."""
        try:
            self.status(protocol.STATUS_JOB, job_id, ["job_state"])
        except PbsError as error:
            if error.code not in (errors.UNKNOWN_JOB, errors.JOB_FINISHED):
                raise
            return finished and error.code == errors.JOB_FINISHED
        return True

    def delete_jobs(self, job_ids: Sequence[str], extension: str = "") -> list[tuple[str, int]]:
        """Delete jobs and return (id, code) for those that could not be."""
        reply = self._ask(protocol.DELETE_JOB_LIST, (job_ids,), extension)
        outcomes = reply.body or []
        if not outcomes and reply.code not in (0, errors.HISTORY_DELETED):
            raise PbsError(reply.code)
        return [(job_id, code) for job_id, code in outcomes if code not in (0, errors.HISTORY_DELETED)]

    def delete_job(self, job_id: str, extension: str = "") -> None:
        for _, code in self.delete_jobs([job_id], extension):
            raise PbsError(code)

    def _set_on_job(self, request_type: int, job_id: str, settings: Settings) -> None:
        self._ask(request_type, (protocol.VERB_SET, protocol.OBJECT_JOB, job_id, _attributes(settings)))

    def alter_job(self, job_id: str, attributes: Settings, *, wait: bool = True) -> None:
        if wait:
            self._set_on_job(protocol.MODIFY_JOB, job_id, attributes)
        else:
            body = protocol.VERB_SET, protocol.OBJECT_JOB, job_id, _attributes(attributes)
            self.connection.send(protocol.ASYNC_MODIFY_JOB, body)

    def hold_job(self, job_id: str, types: str = "u") -> None:
        self._set_on_job(protocol.HOLD_JOB, job_id, {"Hold_Types": types})

    def release_job(self, job_id: str, types: str = "u") -> None:
        self._set_on_job(protocol.RELEASE_JOB, job_id, {"Hold_Types": types})

    def move_job(self, job_id: str, destination: str) -> None:
        self._ask(protocol.MOVE_JOB, (job_id, destination))

    def order_jobs(self, job_id: str, other_id: str) -> None:
        self._ask(protocol.ORDER_JOB, (job_id, other_id))

    def rerun_job(self, job_id: str, *, force: bool = False) -> None:
        self._ask(protocol.RERUN_JOB, (job_id,), "force" if force else "")

    def run_job(self, job_id: str, where: str = "", *, wait: bool = True) -> None:
        """Start a job on `where`, an exec_vnode, or where the scheduler says. Only `wait` shows refusals."""
        if wait:
            self._ask(protocol.RUN_JOB, (job_id, where, 0))
        else:
            self.connection.send(protocol.ASYNC_RUN_JOB, (job_id, where, 0))

    def start_job(self, job_id: str, where: str) -> None:
        """Like `run_job`, but return once the server has accepted, without waiting for the node."""
        self._ask(protocol.ASYNC_RUN_JOB_ACK, (job_id, where, 0))

    def signal_job(self, job_id: str, signal: str) -> None:
        self._ask(protocol.SIGNAL_JOB, (job_id, signal))

    def message_job(self, job_id: str, text: str, stream: int = protocol.STREAM_ERROR) -> None:
        self._ask(protocol.MESSAGE_JOB, (job_id, stream, text))

    def locate_job(self, job_id: str) -> str:
        return str(self._ask(protocol.LOCATE_JOB, (job_id,)).body)

    def release_nodes(self, job_id: str, nodes: Iterable[str] = (), *, keep: str = "") -> str:
        """Give back the named nodes, or all but the first host and the select statement `keep`."""
        extension = f"select={keep}" if keep else ""
        return self._ask(protocol.RELEASE_NODES, (job_id, "+".join(nodes)), extension).body or ""

    def preempt_jobs(self, job_ids: Sequence[str]) -> list[tuple[str, str]]:
        return list(self._ask(protocol.PREEMPT_JOBS, (job_ids,)).body)

    def select_jobs(self, criteria: Iterable[Attribute] = (), extension: str = "") -> list[str]:
        parts = self.connection.parts(protocol.SELECT_JOBS, (criteria, ()), extension)
        return [job_id for reply in parts for job_id in reply.body or ()]

    def _parts(
        self, request_type: int, subject: object, names: Iterable[str], extension: str
    ) -> Iterator[list[Status]]:
        for reply in self.connection.parts(request_type, (subject, _named(names)), extension):
            yield [Status(*fields) for fields in reply.body or ()]

    def status_jobs(
        self, ids: str = "", names: Iterable[str] = (), extension: str = ""
    ) -> Iterator[list[Status]]:
        """Jobs, a part at a time. `ids` is ids joined by commas, a queue, or empty for all."""
        parts = self._parts(protocol.STATUS_JOB, ids, names, extension)
        return with_queued_subjobs(parts) if "t" in extension else parts

    def select_status(
        self, criteria: Iterable[Attribute] = (), names: Iterable[str] = (), extension: str = ""
    ) -> Iterator[list[Status]]:
        return self._parts(protocol.SELECT_STATUS, criteria, names, extension)

    def status(
        self, request_type: int, name: str = "", names: Iterable[str] = (), extension: str = ""
    ) -> list[Status]:
        """The whole answer to any STATUS_ request: about the object `name`, or about all of its kind."""
        return [item for part in self._parts(request_type, name, names, extension) for item in part]

    def status_server(self, names: Iterable[str] = ()) -> Status:
        return self.status(protocol.STATUS_SERVER, "", names)[0]

    def manage(self, verb: int, object_type: int, name: str = "", attributes: Settings = ()) -> None:
        """Create, delete, set, unset, import or export, as one qmgr directive does."""
        self._ask(protocol.MANAGER, (verb, object_type, name, _attributes(attributes)))

    def shutdown(self, manner: int = protocol.SHUTDOWN_QUICK) -> None:
        self._ask(protocol.SHUTDOWN, (manner,))

    def register_scheduler(self, name: str) -> None:
        self._ask(protocol.REGISTER_SCHED, (name,))

    def submit_reservation(self, attributes: Settings, extension: str = "") -> str:
        """Returns the id, a blank and the state, such as `R8.head UNCONFIRMED`."""
        return str(self._ask(protocol.SUBMIT_RESV, ("", "", _attributes(attributes)), extension).body)

    def alter_reservation(self, reservation_id: str, attributes: Settings, extension: str = "") -> str:
        body = protocol.OBJECT_RESERVATION, reservation_id, _attributes(attributes)
        return self._ask(protocol.MODIFY_RESV, body, extension).body or ""

    def delete_reservation(self, reservation_id: str, extension: str = "") -> None:
        # libpbs sends the object type of a job here.
        body = protocol.VERB_DELETE, protocol.OBJECT_JOB, reservation_id, ()
        self._ask(protocol.DELETE_RESV, body, extension)

    def confirm_reservation(
        self, reservation_id: str, where: str, start: int = 0, decision: str = "PBS_RESV_CONFIRM_SUCCESS"
    ) -> None:
        self._ask(protocol.CONFIRM_RESV, (reservation_id, where, start), decision)

    def _texts(self, request_type: int, body: Sequence[object], extension: str = "") -> Iterator[str]:
        self.connection.open()
        if not self.is_pbspy:
            raise PbsError(errors.UNSUPPORTED, f"server {self.server} is not pbspy")
        return (reply.body or "" for reply in self.connection.parts(request_type, body, extension))

    def _job_texts(
        self, jobs: str | Iterable[Attribute], names: Iterable[str], letters: str
    ) -> Iterator[str]:
        request_type = protocol.STATUS_JOB if isinstance(jobs, str) else protocol.SELECT_STATUS
        return filter(None, self._texts(request_type, (jobs, _named(names)), letters))

    def job_columns(
        self, jobs: str | Iterable[Attribute], names: Sequence[str], extension: str = ""
    ) -> Iterator[list[str]]:
        """pbspy only. Parts that are flat lists: for each job its id, then one cell for each name.

        `jobs` is the ids of `status_jobs` or the criteria of `select_status`.
        """
        return (text.split("\0") for text in self._job_texts(jobs, names, extension + "C"))

    def job_rows(
        self, jobs: str | Iterable[Attribute], names: Iterable[str] = (), extension: str = ""
    ) -> Iterator[list[list[str]]]:
        """pbspy only. Parts that are lists of jobs, each its id and then `name[.resource]=value` fields."""
        for text in self._job_texts(jobs, names, extension + "R"):
            yield [row.split("\0") for row in text.split("\0\0")]

    def call(self, name: str, payload: str = "") -> str:
        """pbspy only. Make a named call and return its whole answer."""
        return "".join(self._texts(protocol.CALL, (name, payload)))

    def hints(self) -> list[str]:
        """Causes, warnings and advice that arose on this connection since the last time. Empty on OpenPBS."""
        return self.call("hints").splitlines() if self.is_pbspy else []

    def wait(self, job_id: str) -> tuple[int, str]:
        """pbspy only. Wait, through any outage, until a job is over and its output in place.

        Returns its exit status, and a message that is empty unless the job was deleted or could not run.
        """
        while True:
            try:
                exit_status, _, message = self.call("wait", job_id).partition("\n")
                return int(exit_status), message
            except Outage:
                time.sleep(_RETRY_INTERVAL)


def connect(server: str = "", *, conf: dict[str, str] | None = None, timeout: float | None = None) -> Client:
    """Connect to `host[:port]`, by default the server in pbs.conf. `timeout` bounds each wait for a reply."""
    conf = load_conf() if conf is None else conf
    connection = Connection(server or default_server(conf), conf, timeout)
    connection.open()
    return Client(connection)
