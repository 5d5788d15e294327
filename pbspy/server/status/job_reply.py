"""Jobs as the bytes of a status reply, in each of its forms."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import chain

from pbspy.ifl import errors, protocol
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import SET, Change, View
from pbspy.model.job import Job
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.kinds import ByResource
from pbspy.model.values import MAX_TEXT
from pbspy.server.core.access import Caller
from pbspy.server.pace import Pace
from pbspy.server.site import Site
from pbspy.server.status import listing, unshowable
from pbspy.server.status.job_view import job_view, remaining
from pbspy.server.status.long_reply import LongReply

# In the short form an array and its started subjobs must share one part.
MAX_SHORT_FORM = 5000
MAX_SHORT_FORM_BYTES = 16 << 20
# What qstat's tables ask for, besides amounts of resources. A whole page of these is quick to make at once.
_BRIEF = frozenset(
    ("Job_Name", "Job_Owner", "job_state", "queue", "session_id", "stime", "comment", "exec_host")
)
_REMAINING = "array_indices_remaining"
_MAX_COPIES = 5
_FEW_COLUMNS = 20
_FEW_SEATS = 10_000

Encode = Callable[[View[Job], Job], bytes]


class JobReply:
    """`letters` choose the form: see "Extensions to IFL" in docs/architecture.md."""

    def __init__(
        self,
        site: Site,
        caller: Caller,
        wanted: Sequence[Change],
        letters: str,
        send: Callable[[bytes], Awaitable[None]],
        on_error: Callable[[Job, Exception], None],
    ) -> None:
        self._site = site
        self._on_error = on_error
        self._send = send
        self._make_view = partial(job_view, site.state, caller, wanted)
        self._view = self._make_view()
        self._may_be_long = not wanted or len(wanted) > _FEW_COLUMNS or any(map(_may_be_long, wanted))
        self._by_pages = "C" in letters and not self._may_be_long and all(map(self._is_brief, wanted))
        self._shows_remaining = not wanted or any(each[0].lower() == _REMAINING for each in wanted)
        self._encode: Encode
        if "C" in letters:
            _require_few_copies(wanted)
            self._encode = lambda view, job: _as_columns(view, [job])
            self._reply = LongReply(lambda rows, more: protocol.reply_data(b"\0".join(rows), more), send)
        elif "R" in letters:
            self._encode = _as_row
            self._reply = LongReply(lambda rows, more: protocol.reply_data(b"\0\0".join(rows), more), send)
        else:
            self._encode = _as_object
            self._reply = LongReply(protocol.reply_objects, send)

    async def add(self, jobs: list[Job]) -> None:
        if self._by_pages and (page := self._whole_page(jobs)):
            await self._reply.add_together([page], len(jobs))
        elif self._may_be_long and any(listing.is_bulky(self._site.state, job) for job in jobs):
            for job in jobs:
                await self._reply.add_together([await self._encoded(job, self._encode)], 1)
        else:
            await self._reply.add_each(jobs, partial(self._guarded, self._encode))

    async def add_with_subjobs(self, parent: Job) -> None:
        assert parent.array
        if objects := await self._in_short_form(parent):
            await self._reply.add_together(objects, len(objects))
            return
        await self.add([parent])
        async for subjobs in listing.shown_subjobs(self._site, parent, parent.array.indices):
            await self.add(subjobs)

    async def finish(self) -> None:
        await self._send(self._reply.last_part())

    def _is_brief(self, column: Change) -> bool:
        name, resource, _, _ = column
        definition = self._site.state.catalog.get(resource)
        return definition.numeric if definition else name in _BRIEF

    def _whole_page(self, jobs: list[Job]) -> bytes | None:
        """Column by column is twice as quick as job by job. None if that could take long, or fails."""
        if sum([len(job.run.seats) for job in jobs if job.run]) > _FEW_SEATS:
            return None
        try:
            return _as_columns(self._view, jobs)
        except Exception:
            return None

    async def _in_short_form(self, parent: Job) -> list[bytes] | None:
        """The client makes up the subjobs that have yet to start, as queued copies of their array.

        None if any of them is not that, or if the others are too much for one part.
        """
        array = parent.array
        assert array
        left = remaining(self._site.state, parent)
        if array.blocked or len(left) != len(array.pending):
            return None
        if len(array.indices) - len(left) > MAX_SHORT_FORM:
            return None
        # The client needs the range, and PBS then adds it to the subjobs that never had a record, too.
        added = [] if self._shows_remaining else [(_REMAINING, "", str(left), SET)]
        encode = partial(_as_part_of_array, added)
        objects = [await self._encoded(parent, encode)]
        size = 0
        pace = Pace()
        async for subjobs in listing.shown_subjobs(self._site, parent, array.indices - left):
            for subjob in subjobs:
                objects.append(await self._encoded(subjob, encode))
                size += len(objects[-1])
                if size > MAX_SHORT_FORM_BYTES:
                    return None
                await pace.keep()
        return objects

    async def _encoded(self, job: Job, encode: Encode) -> bytes:
        if not (self._may_be_long and listing.is_bulky(self._site.state, job)):
            return self._guarded(encode, job)
        try:
            return await self._site.sideline.run(partial(encode, self._make_view(only=job), job))
        except Exception as error:
            return self._stand_in(encode, job, error)

    def _guarded(self, encode: Encode, job: Job) -> bytes:
        try:
            return encode(self._view, job)
        except Exception as error:
            return self._stand_in(encode, job, error)

    def _stand_in(self, encode: Encode, job: Job, error: Exception) -> bytes:
        """One job that cannot be shown must not cost everybody the whole listing."""
        self._on_error(job, error)
        outline = Job(
            id=job.id,
            number=-1,
            index=job.index,
            state=job.state,
            substate=job.substate,
            queue=job.queue,
            owner=job.owner,
            owner_host=job.owner_host,
            comment=unshowable.COMMENT,
        )
        return encode(self._view, outline)


def _require_few_copies(wanted: Sequence[Change]) -> None:
    """The other forms show an attribute once, however often it is asked for. Each copy may be megabytes."""
    distinct = {(name.lower(), resource if _by_resource(name) else "") for name, resource, _, _ in wanted}
    if len(wanted) - len(distinct) > _MAX_COPIES:
        raise PbsError(errors.INVALID_REQUEST, hint="ask for each attribute once")


def _by_resource(name: str) -> bool:
    return isinstance(JOB_ATTRIBUTES.find(name).kind, ByResource)


def _may_be_long(column: Change) -> bool:
    return JOB_ATTRIBUTES.find(column[0]).kind.longest > MAX_TEXT and column[0] not in _BRIEF


def _as_columns(view: View[Job], jobs: list[Job]) -> bytes:
    rows = zip([job.id for job in jobs], *view.columns(jobs), strict=True)
    return "\0".join(chain.from_iterable(rows)).encode(errors="surrogateescape")


def _as_row(view: View[Job], job: Job) -> bytes:
    return view.row(job.id, job).encode(errors="surrogateescape")


def _as_object(view: View[Job], job: Job) -> bytes:
    return protocol.status_object(protocol.OBJECT_JOB, job.id, view.show(job))


def _as_part_of_array(added: list[Change], view: View[Job], job: Job) -> bytes:
    kind = protocol.OBJECT_ARRAY if job.index is None else protocol.OBJECT_SUBJOB
    return protocol.status_object(kind, job.id, view.show(job) + ([] if job.attempts else added))
