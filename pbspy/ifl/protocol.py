"""The batch protocol: packets, request types with their layouts, and replies."""

from __future__ import annotations

from pbspy.ifl import dis, errors
from pbspy.ifl.dis import DisError, Reader
from pbspy.ifl.errors import PbsError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence
    from typing import Any

    from pbspy.ifl.dis import Attribute

# A request's body, one letter a field: Unsigned, signed Integer, String, Bytes, Optional string, string with
# its Length repeated, Number of strings and the strings, strings ended by an empty one (Z), Attribute list,
# and pbspy's Flat attribute list: one string of each name, resource, value and operation, ended by NULs.
LAYOUTS: dict[int, str] = {}


def _request(number: int, layout: str) -> int:
    LAYOUTS[number] = layout
    return number


CONNECT = _request(0, "")
QUEUE_JOB = _request(1, "SSA")
JOB_SCRIPT = _request(3, "UUUSB")
READY_TO_COMMIT = _request(4, "S")
COMMIT = _request(5, "S")
DELETE_JOB = _request(6, "UUSA")
HOLD_JOB = _request(7, "UUSA")
LOCATE_JOB = _request(8, "S")
MANAGER = _request(9, "UUSA")
MESSAGE_JOB = _request(10, "SUS")
MODIFY_JOB = _request(11, "UUSA")
MOVE_JOB = _request(12, "SS")
RELEASE_JOB = _request(13, "UUSA")
RERUN_JOB = _request(14, "S")
RUN_JOB = _request(15, "SSU")
SELECT_JOBS = _request(16, "AA")
SHUTDOWN = _request(17, "U")
SIGNAL_JOB = _request(18, "SS")
STATUS_JOB = _request(19, "SA")
STATUS_QUEUE = _request(20, "SA")
STATUS_SERVER = _request(21, "SA")
ASYNC_RUN_JOB = _request(23, "SSU")
RESOURCE_QUERY = _request(24, "IN")
RESOURCE_RESERVE = _request(25, "IN")
RESOURCE_RELEASE = _request(26, "IN")
STAGE_IN = _request(48, "SSU")
ORDER_JOB = _request(50, "SS")
SELECT_STATUS = _request(51, "AA")
STATUS_NODE = _request(58, "SA")
DISCONNECT = _request(59, "")
JOB_CREDENTIAL = _request(62, "UB")
SUBMIT_RESV = _request(70, "SSA")
STATUS_RESV = _request(71, "SA")
DELETE_RESV = _request(72, "UUSA")
USER_CREDENTIAL = _request(73, "SUB")
CONFIRM_RESV = _request(75, "SSU")
SCHEDULER_ANSWER = _request(80, "ISIO")
STATUS_SCHED = _request(81, "SA")
STATUS_RESOURCE = _request(82, "SA")
STATUS_HOOK = _request(83, "SA")
PY_SPAWN = _request(84, "SZZ")
RELEASE_NODES = _request(90, "SS")
MODIFY_RESV = _request(91, "USA")
PREEMPT_JOBS = _request(93, "N")
AUTHENTICATE = _request(95, "LLU")
ASYNC_MODIFY_JOB = _request(96, "UUSA")
ASYNC_RUN_JOB_ACK = _request(97, "SSU")
REGISTER_SCHED = _request(98, "S")
DELETE_JOB_LIST = _request(100, "N")
CALL = _request(1000, "SS")
SUBMIT_JOB = _request(1001, "USFB")
START_TLS = _request(1002, "")

# In one list of a request. The stock qdel names all of its jobs in one request.
MAX_ATTRIBUTES = 4096
MAX_STRINGS = 250_000
_STRINGS_AT_ONCE = 2000

# These get no reply, even when they fail.
UNANSWERED = frozenset((ASYNC_RUN_JOB, ASYNC_MODIFY_JOB, DISCONNECT))

VERB_CREATE = 0
VERB_DELETE = 1
VERB_SET = 2
VERB_UNSET = 3
VERB_IMPORT = 7
VERB_EXPORT = 8

OBJECT_SERVER = 0
OBJECT_QUEUE = 1
OBJECT_JOB = 2
OBJECT_NODE = 3
OBJECT_RESERVATION = 4
OBJECT_RESOURCE = 5
OBJECT_SCHED = 6
OBJECT_HOST = 7
OBJECT_HOOK = 8
OBJECT_BUILTIN_HOOK = 9
OBJECT_ARRAY = 10
OBJECT_SUBJOB = 11

OP_SET = 0
OP_UNSET = 1
OP_ADD = 2
OP_REMOVE = 3
OP_EQ = 4
OP_NE = 5
OP_GE = 6
OP_GT = 7
OP_LE = 8
OP_LT = 9
OP_DEFAULT = 10
_OPERATIONS = frozenset(map(str, range(OP_DEFAULT + 1)))

REPLY_NONE = 1
REPLY_QUEUED = 2
REPLY_READY = 3
REPLY_COMMITTED = 4
REPLY_SELECT = 5
REPLY_STATUS = 6
REPLY_TEXT = 7
REPLY_LOCATE = 8
REPLY_PREEMPT = 10
REPLY_DELETE = 11

# The kind of a packet means something only during a MUNGE handshake.
PACKET_CREDENTIAL = 1
PACKET_AUTH_ERROR = 2
PACKET_AUTH_OK = 3

STREAM_OUTPUT = 1
STREAM_ERROR = 2

SHUTDOWN_IMMEDIATE = 0
SHUTDOWN_DELAY = 1
SHUTDOWN_QUICK = 2
SHUTDOWN_SCHEDULER = 0x10
SHUTDOWN_MOMS = 0x20

HEADER_SIZE = 11
_MAGIC = b"PKTV1\0"
_PROTOCOL = 2
_VERSION = 2
_PREAMBLE = dis.integer(_PROTOCOL) + dis.integer(_VERSION)
# How nearly every reply starts: with no code and no `aux`.
_SUCCESS = _PREAMBLE + b"+0+0"


def packet(payload: bytes, kind: int = 0) -> bytes:
    return b"%b%c%b%b" % (_MAGIC, kind, len(payload).to_bytes(4, "big"), payload)


def read_header(header: bytes | bytearray) -> tuple[int, int]:
    """The kind and payload length of the packet that starts with these bytes."""
    if len(header) < HEADER_SIZE or not header.startswith(_MAGIC):
        raise DisError("not a PBS packet")
    return header[6], int.from_bytes(header[7:HEADER_SIZE], "big")


def _read_repeated_length(reader: Reader) -> str:
    return reader.string() if reader.unsigned() else ""


def _read_until_empty(reader: Reader) -> list[str]:
    texts: list[str] = []
    while text := reader.string():
        texts.append(text)
        _check_count(len(texts), MAX_ATTRIBUTES, "arguments or variables")
    return texts


def _check_count(count: int, most: int, what: str) -> int:
    if count > most:
        raise PbsError(errors.INVALID_REQUEST, f"A request may have at most {most} {what}")
    return count


def _read_attributes(reader: Reader) -> list[Attribute]:
    return reader.attributes(_check_count(reader.attribute_count(), MAX_ATTRIBUTES, "attributes"))


def _write_optional(text: str) -> bytes:
    return b"+1" + dis.string(text) if text else b"+0"


def _write_repeated_length(text: str) -> bytes:
    data = text.encode("utf-8", "surrogateescape")
    return dis.integer(len(data)) + dis.blob(data) if data else b"+0"


def _write_strings(texts: Sequence[str]) -> bytes:
    return dis.integer(len(texts)) + b"".join(map(dis.string, texts))


def _write_until_empty(texts: Iterable[str]) -> bytes:
    return b"".join(map(dis.string, texts)) + b"+0"


def _read_flat(reader: Reader) -> list[Attribute]:
    """Splitting is many times faster than reading DIS (benchmark: submit.py)."""
    *cells, rest = reader.string().split("\0", 4 * (MAX_ATTRIBUTES + 1))
    _check_count(len(cells) // 4, MAX_ATTRIBUTES, "attributes")
    if rest or len(cells) % 4 or not all(map(_OPERATIONS.__contains__, cells[3::4])):
        raise DisError("not a flat attribute list")
    return list(zip(cells[::4], cells[1::4], cells[2::4], map(int, cells[3::4]), strict=True))


def _write_flat(items: Sequence[Attribute]) -> bytes:
    text = "".join([f"{name}\0{resource}\0{value}\0{op}\0" for name, resource, value, op in items])
    if text.count("\0") != 4 * len(items):
        name, resource, *_ = next(item for item in items if "\0" in "".join(item[:3]))
        raise errors.BadValue("an attribute cannot hold a NUL").about(f"{name}.{resource}".rstrip("."))
    return dis.string(text)


_FIELDS: dict[str, tuple[Callable[[Reader], Any], Callable[[Any], bytes]]] = {
    "U": (Reader.unsigned, dis.integer),
    "I": (Reader.integer, dis.integer),
    "S": (Reader.string, dis.string),
    "B": (Reader.blob, dis.blob),
    "O": (Reader.optional_string, _write_optional),
    "L": (_read_repeated_length, _write_repeated_length),
    "N": (Reader.strings, _write_strings),
    "Z": (_read_until_empty, _write_until_empty),
    "A": (_read_attributes, dis.attributes),
    "F": (_read_flat, _write_flat),
}


class Request:
    """A decoded request. `body` holds the fields of its type's layout; `user` is only a claim."""

    __slots__ = ("body", "extension", "size", "type", "user")

    def __init__(self, type: int, user: str, body: tuple[Any, ...], extension: str, size: int = 0) -> None:
        self.type = type
        self.user = user
        self.body = body
        self.extension = extension
        self.size = size  # in bytes


def _read_preamble(reader: Reader) -> None:
    if reader.unsigned() != _PROTOCOL or reader.unsigned() > _VERSION:
        raise DisError("another protocol, or a later version")


def decode_request(payload: bytes) -> Request:
    """Raises PbsError, after which the connection must be closed."""
    return next(request for request in decode_in_steps(payload) if request)


def decode_in_steps(payload: bytes) -> Iterator[Request | None]:
    """Yields None between the portions of a long list, and last the request."""
    reader = Reader(payload)
    try:
        _read_preamble(reader)
        request_type = reader.unsigned()
        user = reader.string()
        layout = LAYOUTS.get(request_type)
        if layout is None:
            raise PbsError(errors.UNKNOWN_REQUEST, hint=f"there is no request type {request_type}")
        body = []
        for letter in layout:
            if letter != "N":
                body.append(_FIELDS[letter][0](reader))
                continue
            count = _check_count(reader.count(), MAX_STRINGS, "names")
            texts: list[str] = []
            while len(texts) < count:
                texts += [reader.string() for _ in range(min(count - len(texts), _STRINGS_AT_ONCE))]
                yield None
            body.append(texts)
        extension = "" if request_type == DISCONNECT else reader.optional_string()
    except DisError as error:
        raise PbsError(errors.BAD_DIS, hint=str(error)) from None
    yield Request(request_type, user, tuple(body), extension, len(payload))


def encode_request(request_type: int, user: str, body: Sequence[Any] = (), extension: str = "") -> bytes:
    """A whole packet."""
    parts = [_PREAMBLE, dis.integer(request_type), dis.string(user)]
    parts += [_FIELDS[letter][1](field) for letter, field in zip(LAYOUTS[request_type], body, strict=True)]
    if request_type != DISCONNECT:
        parts.append(_write_optional(extension))
    return packet(b"".join(parts))


def _reply(choice: int, body: bytes, code: int = 0, aux: int = 0, more: bool = False) -> bytes:
    start = _PREAMBLE + dis.integer(code) + dis.integer(aux) if code or aux else _SUCCESS
    return packet(b"%b%b+%d%b" % (start, dis.integer(choice), more, body))


def reply_none(code: int = 0, aux: int = 0) -> bytes:
    return _reply(REPLY_NONE, b"", code, aux)


def reply_greeting(authority: str) -> bytes:
    """To pbspy's own Connect. A server that names its authority's certificate takes START_TLS."""
    return _reply(REPLY_TEXT, dis.string(authority), aux=1)


def reply_queued(job_id: str) -> bytes:
    return _reply(REPLY_QUEUED, dis.string(job_id))


def reply_committed(job_id: str) -> bytes:
    return _reply(REPLY_COMMITTED, dis.string(job_id))


def reply_text(text: str, code: int = 0, more: bool = False) -> bytes:
    return _reply(REPLY_TEXT, dis.string(text), code, more=more)


def reply_data(data: bytes, more: bool = False) -> bytes:
    """Text that is already encoded."""
    return _reply(REPLY_TEXT, dis.blob(data), more=more)


def reply_select_encoded(count: int, pieces: Sequence[bytes]) -> bytes:
    """The pieces hold `count` ids in all, each a DIS string."""
    return _reply(REPLY_SELECT, b"".join([dis.integer(count), *pieces]))


def reply_select(ids: Sequence[str]) -> bytes:
    return reply_select_encoded(len(ids), list(map(dis.string, ids)))


def reply_locate(server: str) -> bytes:
    return _reply(REPLY_LOCATE, dis.string(server))


def status_object(object_type: int, name: str, attributes: Sequence[Attribute]) -> bytes:
    return dis.integer(object_type) + dis.string(name) + dis.attributes(attributes)


def reply_objects(objects: Sequence[bytes], more: bool = False) -> bytes:
    """Each comes from `status_object`."""
    return _reply(REPLY_STATUS, b"".join([dis.integer(len(objects)), *objects]), more=more)


def reply_status(objects: Sequence[tuple[int, str, Sequence[Attribute]]], more: bool = False) -> bytes:
    return reply_objects([status_object(*each) for each in objects], more)


def reply_delete(pairs: Sequence[tuple[str, int]], code: int = 0) -> bytes:
    entries = b"".join([dis.string(job_id) + dis.integer(outcome) for job_id, outcome in pairs])
    return _reply(REPLY_DELETE, dis.integer(len(pairs)) + entries, code)


def reply_preempt(pairs: Sequence[tuple[str, str]], code: int = 0) -> bytes:
    entries = b"".join([dis.string(job_id) + dis.string(how) for job_id, how in pairs])
    return _reply(REPLY_PREEMPT, dis.integer(len(pairs)) + entries, code)


class Reply:
    """One decoded reply part. `body` is None, a string or a list, as `choice` says."""

    __slots__ = ("aux", "body", "choice", "code", "more")

    def __init__(self, code: int, aux: int, choice: int, more: bool, body: Any) -> None:
        self.code = code
        self.aux = aux
        self.choice = choice
        self.more = more
        self.body = body


def _read_reply_body(reader: Reader, choice: int) -> Any:
    if choice == REPLY_NONE:
        return None
    if choice in (REPLY_QUEUED, REPLY_READY, REPLY_COMMITTED, REPLY_TEXT, REPLY_LOCATE):
        return reader.string()
    if choice == REPLY_SELECT:
        return reader.strings()
    if choice == REPLY_STATUS:
        return [(reader.unsigned(), reader.string(), reader.attributes()) for _ in range(reader.count())]
    if choice == REPLY_PREEMPT:
        return [(reader.string(), reader.string()) for _ in range(reader.count())]
    if choice == REPLY_DELETE:
        return [(reader.string(), reader.unsigned()) for _ in range(reader.count())]
    raise DisError(f"there is no reply choice {choice}")


def decode_reply(payload: bytes) -> Reply:
    if payload.startswith(_SUCCESS):
        reader = Reader(payload, len(_SUCCESS))
        code = 0
        aux = 0
    else:
        reader = Reader(payload)
        _read_preamble(reader)
        code = reader.integer()
        aux = reader.integer()
    choice = reader.unsigned()
    more = reader.unsigned()
    return Reply(code, aux, choice, bool(more), _read_reply_body(reader, choice))


def block_notice(job_id: str, message: str, exit_status: int) -> bytes:
    """The packet that tells a blocking qsub that its job is over."""
    return packet(b"+1" + dis.string(job_id) + dis.string(message) + dis.integer(exit_status))


def decode_block_notice(payload: bytes) -> tuple[str, str, int]:
    reader = Reader(payload)
    if reader.integer() != 1:
        raise DisError("a block notice of another version")
    return reader.string(), reader.string(), reader.integer()
