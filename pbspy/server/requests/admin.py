"""Manager and Shutdown."""

import asyncio
import logging
from collections.abc import Sequence

from pbspy.ifl import errors, protocol
from pbspy.ifl.errors import PbsError
from pbspy.ifl.protocol import VERB_CREATE, VERB_DELETE, VERB_SET, VERB_UNSET
from pbspy.model.attributes import UNSET, Change, Role
from pbspy.model.orders import Quit
from pbspy.server import housekeeping
from pbspy.server.core.access import require
from pbspy.server.core.runs import progress
from pbspy.server.core.site import definitions, manage, nodes
from pbspy.server.requests import node_changes, resource_changes
from pbspy.server.requests.jobs import until_stopped
from pbspy.server.session import Session

log = logging.getLogger(__name__)

_HOOKS = (protocol.OBJECT_HOOK, protocol.OBJECT_BUILTIN_HOOK)
_MANNER = 0xF
_QUEUED_LIMITS = ("max_queued", "max_queued_res", "queued_jobs_threshold", "queued_jobs_threshold_res")
_COUNTED_AT_ONCE = 1000
_VERBS = {
    VERB_CREATE: "create",
    VERB_DELETE: "delete",
    VERB_SET: "set",
    VERB_UNSET: "unset",
    protocol.VERB_IMPORT: "import",
    protocol.VERB_EXPORT: "export",
}
_OBJECTS = {
    protocol.OBJECT_SERVER: "server",
    protocol.OBJECT_SCHED: "sched",
    protocol.OBJECT_QUEUE: "queue",
    protocol.OBJECT_NODE: "node",
    protocol.OBJECT_HOST: "host",
    protocol.OBJECT_RESOURCE: "resource",
    protocol.OBJECT_HOOK: "hook",
    protocol.OBJECT_BUILTIN_HOOK: "pbshook",
}


async def manage_object(session: Session, request: protocol.Request) -> bytes:
    verb, kind, name, attributes = request.body
    # qmgr sends them in the reverse of the order typed. An empty value unsets.
    changes = [
        (a, resource, text, UNSET if verb == VERB_UNSET or not text else op)
        for a, resource, text, op in attributes
    ]
    changes.reverse()
    had_history = session.state.server.job_history_enable
    try:
        if kind in _HOOKS:
            await session.hooks.manage(session.caller, verb, kind, name, attributes)
        elif kind == protocol.OBJECT_RESOURCE and verb in (VERB_SET, VERB_UNSET, VERB_DELETE):
            await resource_changes.change(session, name, changes, delete=verb == VERB_DELETE)
        elif kind in (protocol.OBJECT_NODE, protocol.OBJECT_HOST) and verb in (VERB_SET, VERB_UNSET):
            await node_changes.change(session, name, changes, by_host=kind == protocol.OBJECT_HOST)
        elif kind == protocol.OBJECT_NODE and verb == VERB_DELETE:
            await node_changes.change(session, name, None, by_host=False)
        else:
            await _count_jobs_for_limits(session, changes)
            _manage(session, verb, kind, name, changes)
    except PbsError as error:
        session.hooks.managed(session.caller, verb, kind, name, attributes, error)
        raise
    session.hooks.managed(session.caller, verb, kind, name, attributes, None)
    log.info("%s: %s", session.caller, _directive(verb, kind, name, changes))
    if had_history and not session.state.server.job_history_enable:
        await housekeeping.purge_history(session.site)
    return protocol.reply_none()


async def _count_jobs_for_limits(session: Session, changes: Sequence[Change]) -> None:
    """Ahead of the first limit on queued jobs, or the next submission would count them all at once."""
    if session.caller.role >= Role.OPERATOR and any(name.lower() in _QUEUED_LIMITS for name, *_ in changes):
        while not session.state.tally.catch_up(_COUNTED_AT_ONCE):
            await asyncio.sleep(0)


def _directive(verb: int, kind: int, name: str, changes: Sequence[Change]) -> str:
    """Much as it was typed, but without the values, which may be long or secret."""
    settings = ", ".join(f"{attribute}.{resource}".rstrip(".") for attribute, resource, _, _ in changes)
    return " ".join(filter(None, (_VERBS[verb], _OBJECTS[kind], name, settings)))


def _manage(session: Session, verb: int, kind: int, name: str, changes: Sequence[Change]) -> None:
    match kind, VERB_SET if verb == VERB_UNSET else verb:
        case protocol.OBJECT_SERVER, protocol.VERB_SET:
            session.apply(manage.set_server, changes)
        case protocol.OBJECT_SCHED, protocol.VERB_SET if name in ("", session.state.scheduler.name):
            session.apply(manage.set_scheduler, changes)
        case protocol.OBJECT_SCHED, protocol.VERB_CREATE if name == session.state.scheduler.name:
            session.apply(manage.set_scheduler, changes)
        case protocol.OBJECT_SCHED, _ if verb in (VERB_CREATE, VERB_DELETE):
            raise PbsError(errors.UNSUPPORTED, "A second scheduler is not supported: there is only default")
        case protocol.OBJECT_SCHED, _:
            raise PbsError(errors.UNKNOWN_SCHEDULER)
        case protocol.OBJECT_QUEUE, protocol.VERB_CREATE:
            session.apply(manage.create_queue, name, changes)
        case protocol.OBJECT_QUEUE, protocol.VERB_SET:
            session.apply(manage.set_queue, name, changes)
        case protocol.OBJECT_QUEUE, protocol.VERB_DELETE:
            session.apply(manage.delete_queue, name)
        case protocol.OBJECT_NODE, protocol.VERB_CREATE:
            session.apply(nodes.create_node, name, changes)
        case protocol.OBJECT_RESOURCE, protocol.VERB_CREATE:
            session.apply(definitions.create_resource, name, changes)
        case _:
            raise PbsError(errors.INVALID_REQUEST, hint="that command does not apply to that type of object")


async def shut_down(session: Session, request: protocol.Request) -> bytes:
    require(session.caller, Role.OPERATOR)
    services = session.services
    manner = request.body[0]
    if manner & ~(_MANNER | protocol.SHUTDOWN_SCHEDULER | protocol.SHUTDOWN_MOMS):
        raise PbsError(errors.UNSUPPORTED, "The failover options of qterm are not supported")
    log.info("%s asked the server to stop", session.caller)
    if manner & _MANNER != protocol.SHUTDOWN_QUICK:
        stopping = session.apply(progress.close_down, sparing=manner & _MANNER == protocol.SHUTDOWN_DELAY)
        await until_stopped(session, stopping)
    await session.site.durable()
    if manner & protocol.SHUTDOWN_SCHEDULER:
        services.scheduler.tell_to_quit()
    if manner & protocol.SHUTDOWN_MOMS:
        for link in services.moms.links.values():
            link.send(Quit())
    # The reply goes first.
    asyncio.get_running_loop().call_later(0.05, services.stop.set)
    return protocol.reply_none()
