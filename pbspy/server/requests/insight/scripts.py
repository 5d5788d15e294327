"""A job's script, on its way back to a client."""

import asyncio
from base64 import b64encode

from pbspy.ifl import errors, protocol
from pbspy.ifl.errors import PbsError
from pbspy.server.core.access import owns_server
from pbspy.server.requests.insight.finding import Payload, own_job, visible_job
from pbspy.server.session import Session

_PIECE = 3 << 18  # base64 joins up at multiples of 3


class ScriptPayload(Payload, frozen=True):
    job: str


async def script_of(session: Session, asked: ScriptPayload) -> str:
    """For the owner, and for whoever could read it from the store anyway."""
    caller = session.caller
    find = visible_job if owns_server(session.state, caller.user, caller.host) else own_job
    job = await find(session, asked.job)
    if job.executable or job.interactive is not None:
        raise PbsError(errors.INVALID_REQUEST, f"{job.id} has no script")
    return await send_ahead(session, "", await session.site.archive.script(job))


async def send_ahead(session: Session, text: str, script: bytes) -> str:
    """`text` and then the script in base64. A long one goes in parts, and the last is returned."""
    for start in range(0, len(script), _PIECE):
        if start:
            await session.connection.send(protocol.reply_text(text, more=True))
            await asyncio.sleep(0)
            text = ""
        text += b64encode(script[start : start + _PIECE]).decode()
    return text
