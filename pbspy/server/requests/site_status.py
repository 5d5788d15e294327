"""Status of everything but jobs."""

from collections.abc import Iterable
from typing import Any

from pbspy.ifl import errors, protocol
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import SET, View
from pbspy.model.resources import BUILT_IN, Resource, find_resource
from pbspy.model.site_attributes import SCHEDULER_ATTRIBUTES
from pbspy.server.core.jobs.admit import find_queue
from pbspy.server.core.site.nodes import find_nodes
from pbspy.server.core.state import key_of
from pbspy.server.session import Session
from pbspy.server.status import site_view, unshowable
from pbspy.server.status.job_view import hidden_resources
from pbspy.server.status.long_reply import LongReply

# The stock qmgr takes the resources after this one for the site's own.
_END_OF_BUILT_IN = Resource("|unknown|")


async def server(session: Session, request: protocol.Request) -> bytes:
    state = session.state
    finished = session.site.archive.store.history_counts
    in_cycle = session.services.scheduler.in_cycle
    view = site_view.server_view(state, session.caller, request.body[1], finished, in_cycle=in_cycle)
    return protocol.reply_status([(protocol.OBJECT_SERVER, state.server.name, view.show(state.server))])


async def list_objects(session: Session, kind: int, view: View[Any], records: Iterable[Any]) -> bytes:
    """Sends all parts of the reply but the last."""

    async def send(packet: bytes) -> None:
        await session.site.durable()
        await session.connection.send(packet)

    def encode(record: Any) -> bytes:
        try:
            return protocol.status_object(kind, key_of(record), view.show(record))
        except Exception as error:
            unshowable.report(session.site, record, error)
            return protocol.status_object(kind, key_of(record), [("comment", "", unshowable.COMMENT, SET)])

    reply = LongReply(protocol.reply_objects, send)
    await reply.add_each(records, encode)
    return reply.last_part()


async def queues(session: Session, request: protocol.Request) -> bytes:
    state = session.state
    name, wanted = request.body
    chosen = [find_queue(state, name)] if name.partition("@")[0] else list(state.queues.values())
    view = site_view.queue_view(state, session.caller, wanted)
    return await list_objects(session, protocol.OBJECT_QUEUE, view, chosen)


async def nodes(session: Session, request: protocol.Request) -> bytes:
    state = session.state
    name, wanted = request.body
    if not state.nodes and not name:
        raise PbsError(errors.NO_NODES, hint='add one with: qmgr -c "create node NAME"')
    view = site_view.node_view(state, session.caller, wanted)
    return await list_objects(session, protocol.OBJECT_NODE, view, find_nodes(state, name))


async def scheduler(session: Session, request: protocol.Request) -> bytes:
    state = session.state
    link = session.services.scheduler
    name, wanted = request.body
    if name not in ("", state.scheduler.name):
        raise PbsError(errors.UNKNOWN_SCHEDULER)
    view = SCHEDULER_ATTRIBUTES.view(
        session.caller.role,
        wanted,
        live={
            "sched_host": lambda _: state.server.name,
            "sched_priv": lambda _: str(session.site.home / "sched_priv"),
            "sched_log": lambda _: str(session.site.home / "sched_logs"),
            "scheduling": lambda _: state.server.scheduling,
            "scheduler_iteration": lambda _: state.server.scheduler_iteration,
            "state": lambda _: _scheduler_state(link.in_cycle, link.connected),
        },
    )
    return protocol.reply_status([(protocol.OBJECT_SCHED, state.scheduler.name, view.show(state.scheduler))])


def _scheduler_state(in_cycle: bool, connected: bool) -> str:
    if in_cycle:
        return "scheduling"
    return "idle" if connected else "down"


async def resources(session: Session, request: protocol.Request) -> bytes:
    state = session.state
    name = request.body[0]
    as_numbers = "p" in request.extension
    hidden = hidden_resources(state, session.caller)
    if name:
        chosen = [find_resource({n: r for n, r in state.catalog.items() if n not in hidden}, name)]
    else:
        own = [resource for resource in state.resources.values() if resource.name not in hidden]
        border = [_END_OF_BUILT_IN] if as_numbers else []
        chosen = [*BUILT_IN.values(), *border, *own]
    return protocol.reply_status(
        [
            (protocol.OBJECT_RESOURCE, r.name, site_view.resource_attributes(r, as_numbers=as_numbers))
            for r in chosen
        ]
    )


async def hooks(session: Session, request: protocol.Request) -> bytes:
    found = session.hooks.status(session.caller, request.body[0], request.body[1], request.extension)
    return protocol.reply_status([(protocol.OBJECT_HOOK, name, attributes) for name, attributes in found])
