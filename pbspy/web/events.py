"""The event stream."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, Header, Request
from fastapi.responses import StreamingResponse

from pbspy.ifl import PbsError
from pbspy.ifl.calls.web import EVENTS, FeedAnswer, FeedPosition
from pbspy.web.access import BearerConnection, Opened
from pbspy.web.sharing import caller_of, shares_of

# Changes gather for this long, so that a busy server answers each stream a few times a second.
PAUSE = 0.1

router = APIRouter(tags=["events"])

LastId = Annotated[
    str, Header(pattern=r"^([0-9]{1,18}-[0-9]{1,18})?$", description="Resume after this event")
]


async def _connection(request: Request, connection: Opened) -> AsyncIterator[BearerConnection]:
    caller = caller_of(request)
    streams = request.app.state.streams
    # The caller is hung up on, and not the server, because a stream may be waiting for its reader.
    with caller.counted(
        shares_of(request).streams, connection.bearer["user"], caller.hang_up, "event streams"
    ):
        streams.add(connection)
        try:
            yield connection
        finally:
            streams.remove(connection)


def _message(name: str, epoch: int, number: int, data: dict[str, Any]) -> str:
    return f"event: {name}\nid: {epoch}-{number}\ndata: {json.dumps(data)}\n\n"


def _messages(batch: FeedAnswer) -> str:
    if batch["gap"]:
        return _message("reset", batch["epoch"], batch["number"], {})
    texts = [
        _message(event["kind"], batch["epoch"], number, {k: v for k, v in event.items() if v is not None})
        for number, event in batch["events"]
    ]
    return "".join(texts) or ": alive\n\n"


async def _follow(connection: BearerConnection, epoch: int, number: int) -> AsyncIterator[str]:
    yield _message("ready", epoch, number, {})
    # The status has been sent. The client learns of a revocation or an outage when it comes back.
    with suppress(PbsError):
        while True:
            batch = await connection.wait_for(EVENTS, FeedPosition(epoch=epoch, number=number))
            yield _messages(batch)
            if batch["number"] - number < 100:
                await anyio.sleep(PAUSE)
            epoch = batch["epoch"]
            number = batch["number"]


@router.get(
    "/events",
    response_class=StreamingResponse,
    responses={200: {"description": "It does not end", "content": {"text/event-stream": {}}}},
)
async def follow_events(
    connection: Annotated[BearerConnection, Depends(_connection)], last_event_id: LastId = ""
) -> StreamingResponse:
    """Server-sent events named `job`, `node`, `queue`, `reservation` and `server`, each once it is stored.

    `ready` comes first. `reset` says that some were lost, so that the client must read the state anew.
    """
    now = await connection.wait_for(EVENTS, None)
    epoch, number = map(int, last_event_id.split("-")) if last_event_id else (now["epoch"], now["number"])
    return StreamingResponse(
        _follow(connection, epoch, number),
        media_type="text/event-stream",
        headers={"X-Accel-Buffering": "no"},
    )
