"""A function for each request. One that has no result returns 0 or the error's number; the others, None."""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

from pbs_ifl.connections import attempt, attempt_to_set, get_pbs_errno
from pbs_ifl.constants import PBSE_BADSCRIPT
from pbs_ifl.structures import (
    attrl,
    batch_deljob_status,
    batch_status,
    linked_failures,
    linked_statuses,
    preempt_job_info,
    unlinked,
)
from pbspy.cli.pbs.pbsnodes import hosts
from pbspy.ifl import Client, PbsError, Status, errors, protocol

__all__ = [
    "pbs_alterjob",
    "pbs_asyalterjob",
    "pbs_asyrunjob",
    "pbs_asyrunjob_ack",
    "pbs_confirmresv",
    "pbs_deljob",
    "pbs_deljoblist",
    "pbs_delresv",
    "pbs_delstatfree",
    "pbs_holdjob",
    "pbs_locjob",
    "pbs_manager",
    "pbs_modify_resv",
    "pbs_movejob",
    "pbs_msgjob",
    "pbs_orderjob",
    "pbs_preempt_jobs",
    "pbs_relnodesjob",
    "pbs_rerunjob",
    "pbs_rlsjob",
    "pbs_runjob",
    "pbs_selectjob",
    "pbs_selstat",
    "pbs_sigjob",
    "pbs_statfree",
    "pbs_stathook",
    "pbs_stathost",
    "pbs_statjob",
    "pbs_statnode",
    "pbs_statque",
    "pbs_statresv",
    "pbs_statrsc",
    "pbs_statsched",
    "pbs_statserver",
    "pbs_statvnode",
    "pbs_submit",
    "pbs_submit_resv",
    "pbs_terminate",
]

Text = str | None


def _code(connection: int, request: Callable[[Client], object]) -> int:
    attempt(connection, request)
    return get_pbs_errno()


def _names(wanted: attrl | None) -> list[str]:
    return [f"{name}.{resource}" for name, resource, _, _ in unlinked(wanted)]


def _statuses(connection: int, request: Callable[[Client], list[Status]]) -> batch_status | None:
    return linked_statuses(attempt(connection, request) or ())


def _status(
    connection: int, kind: int, name: Text, wanted: attrl | None, extend: Text
) -> batch_status | None:
    return _statuses(connection, lambda client: client.status(kind, name or "", _names(wanted), extend or ""))


def _read_script(path: Text) -> bytes:
    try:
        return Path(path).read_bytes() if path else b""
    except OSError:
        raise PbsError(PBSE_BADSCRIPT, "cannot access script file") from None


def pbs_statjob(connection: int, job_id: Text, wanted: attrl | None, extend: Text) -> batch_status | None:
    return _statuses(
        connection,
        lambda client: list(chain(*client.status_jobs(job_id or "", _names(wanted), extend or ""))),
    )


def pbs_selstat(
    connection: int, criteria: attrl | None, wanted: attrl | None, extend: Text
) -> batch_status | None:
    return _statuses(
        connection,
        lambda client: list(chain(*client.select_status(unlinked(criteria), _names(wanted), extend or ""))),
    )


def pbs_selectjob(connection: int, criteria: attrl | None, extend: Text) -> list[str] | None:
    return attempt(connection, lambda client: client.select_jobs(unlinked(criteria), extend or ""))


def pbs_statserver(connection: int, wanted: attrl | None, extend: Text) -> batch_status | None:
    return _status(connection, protocol.STATUS_SERVER, None, wanted, extend)


def pbs_statsched(connection: int, wanted: attrl | None, extend: Text) -> batch_status | None:
    return _status(connection, protocol.STATUS_SCHED, None, wanted, extend)


def pbs_statque(connection: int, name: Text, wanted: attrl | None, extend: Text) -> batch_status | None:
    return _status(connection, protocol.STATUS_QUEUE, name, wanted, extend)


def pbs_statvnode(connection: int, name: Text, wanted: attrl | None, extend: Text) -> batch_status | None:
    return _status(connection, protocol.STATUS_NODE, name, wanted, extend)


pbs_statnode = pbs_statvnode


def pbs_stathost(connection: int, name: Text, wanted: attrl | None, extend: Text) -> batch_status | None:
    return _statuses(connection, lambda client: _hosts(client, name or "", _names(wanted), extend or ""))


def _hosts(client: Client, name: str, wanted: list[str], extend: str) -> list[Status]:
    needed = [*wanted, "resources_available.host", "state"] if wanted else []
    vnodes = client.status(protocol.STATUS_NODE, "", list(dict.fromkeys(needed)), extend)
    merged = [
        hosts.as_host(host, own)
        for host, own in hosts.by_host([(vnode.name, vnode.as_dict()) for vnode in vnodes]).items()
        if name.lower() in ("", host.lower())
    ]
    if name and not merged:
        raise PbsError(errors.UNKNOWN_NODE)
    return [
        Status(
            protocol.OBJECT_HOST,
            host,
            [(*key.partition(".")[::2], value, protocol.OP_SET) for key, value in values.items()],
        )
        for host, values in merged
    ]


def pbs_statresv(connection: int, name: Text, wanted: attrl | None, extend: Text) -> batch_status | None:
    return _status(connection, protocol.STATUS_RESV, name, wanted, extend)


def pbs_statrsc(connection: int, name: Text, wanted: attrl | None, extend: Text) -> batch_status | None:
    return _status(connection, protocol.STATUS_RESOURCE, name, wanted, extend)


def pbs_stathook(connection: int, name: Text, wanted: attrl | None, extend: Text) -> batch_status | None:
    return _status(connection, protocol.STATUS_HOOK, name, wanted, extend)


def pbs_statfree(statuses: object) -> None:
    """Python frees them."""


pbs_delstatfree = pbs_statfree


def pbs_submit(connection: int, attributes: attrl | None, script: Text, queue: Text, extend: Text) -> Text:
    """`script` is a file's name."""
    return attempt_to_set(
        connection,
        protocol.OBJECT_JOB,
        attributes,
        lambda client, given: client.submit(given, _read_script(script), queue or ""),
    )


def pbs_alterjob(connection: int, job_id: str, attributes: attrl | None, extend: Text) -> int:
    attempt_to_set(
        connection, protocol.OBJECT_JOB, attributes, lambda client, given: client.alter_job(job_id, given)
    )
    return get_pbs_errno()


def pbs_asyalterjob(connection: int, job_id: str, attributes: attrl | None, extend: Text) -> int:
    attempt_to_set(
        connection,
        protocol.OBJECT_JOB,
        attributes,
        lambda client, given: client.alter_job(job_id, given, wait=False),
    )
    return get_pbs_errno()


def pbs_deljob(connection: int, job_id: str, extend: Text) -> int:
    return _code(connection, lambda client: client.delete_job(job_id, extend or ""))


def pbs_deljoblist(
    connection: int, job_ids: Sequence[str], count: int, extend: Text
) -> batch_deljob_status | None:
    failures = attempt(connection, lambda client: client.delete_jobs(job_ids[:count], extend or ""))
    return linked_failures(failures or ())


def pbs_holdjob(connection: int, job_id: str, types: Text, extend: Text) -> int:
    return _code(connection, lambda client: client.hold_job(job_id, types or "u"))


def pbs_rlsjob(connection: int, job_id: str, types: Text, extend: Text) -> int:
    return _code(connection, lambda client: client.release_job(job_id, types or "u"))


def pbs_locjob(connection: int, job_id: str, extend: Text) -> Text:
    return attempt(connection, lambda client: client.locate_job(job_id))


def pbs_movejob(connection: int, job_id: str, destination: Text, extend: Text) -> int:
    return _code(connection, lambda client: client.move_job(job_id, destination or ""))


def pbs_msgjob(connection: int, job_id: str, stream: int, text: str, extend: Text) -> int:
    return _code(connection, lambda client: client.message_job(job_id, text, stream))


def pbs_orderjob(connection: int, job_id: str, other_id: str, extend: Text) -> int:
    return _code(connection, lambda client: client.order_jobs(job_id, other_id))


def pbs_preempt_jobs(connection: int, job_ids: Sequence[str]) -> list[preempt_job_info] | None:
    return attempt(
        connection, lambda client: [preempt_job_info(*each) for each in client.preempt_jobs(job_ids)]
    )


def pbs_relnodesjob(connection: int, job_id: str, nodes: Text, extend: Text) -> int:
    keep = (extend or "").removeprefix("select=")
    return _code(connection, lambda client: client.release_nodes(job_id, [nodes or ""], keep=keep))


def pbs_rerunjob(connection: int, job_id: str, extend: Text) -> int:
    return _code(connection, lambda client: client.rerun_job(job_id, force=extend == "force"))


def pbs_runjob(connection: int, job_id: str, where: Text, extend: Text) -> int:
    return _code(connection, lambda client: client.run_job(job_id, where or ""))


def pbs_asyrunjob(connection: int, job_id: str, where: Text, extend: Text) -> int:
    return _code(connection, lambda client: client.run_job(job_id, where or "", wait=False))


def pbs_asyrunjob_ack(connection: int, job_id: str, where: Text, extend: Text) -> int:
    return _code(connection, lambda client: client.start_job(job_id, where or ""))


def pbs_sigjob(connection: int, job_id: str, signal: str, extend: Text) -> int:
    return _code(connection, lambda client: client.signal_job(job_id, signal))


def pbs_manager(
    connection: int, verb: int, kind: int, name: Text, attributes: attrl | None, extend: Text
) -> int:
    attempt_to_set(
        connection, kind, attributes, lambda client, given: client.manage(verb, kind, name or "", given)
    )
    return get_pbs_errno()


def pbs_terminate(connection: int, manner: int, extend: Text) -> int:
    return _code(connection, lambda client: client.shutdown(manner))


def pbs_submit_resv(connection: int, attributes: attrl | None, extend: Text) -> Text:
    return attempt_to_set(
        connection,
        protocol.OBJECT_RESERVATION,
        attributes,
        lambda client, given: client.submit_reservation(given, extend or ""),
    )


def pbs_modify_resv(connection: int, reservation_id: str, attributes: attrl | None, extend: Text) -> Text:
    return attempt_to_set(
        connection,
        protocol.OBJECT_RESERVATION,
        attributes,
        lambda client, given: client.alter_reservation(reservation_id, given, extend or ""),
    )


def pbs_delresv(connection: int, reservation_id: str, extend: Text) -> int:
    return _code(connection, lambda client: client.delete_reservation(reservation_id, extend or ""))


def pbs_confirmresv(connection: int, reservation_id: str, where: Text, start: int, extend: Text) -> int:
    return _code(
        connection,
        lambda client: client.confirm_reservation(reservation_id, where or "", start, extend or ""),
    )
