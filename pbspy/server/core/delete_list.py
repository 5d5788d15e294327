"""`qdel` of a list of jobs, of which some may be set aside."""

from collections import deque

from pbspy.ifl.errors import PbsError
from pbspy.server.core.access import Caller
from pbspy.server.core.jobs import delete
from pbspy.server.core.stored import recovery
from pbspy.server.core.txn import PORTION, Txn


def delete_each(
    txn: Txn, caller: Caller, ahead: deque[str], *, force: bool, mail: bool, forget: bool
) -> dict[str, int]:
    """Takes from `ahead` as many as there is room for. Returns the error code of each that was refused."""
    codes = {}
    for _ in range(min(len(ahead), PORTION)):
        if txn.is_full:
            break
        job_id = ahead.popleft()
        try:
            if force and (aside := recovery.find(txn.state, "job", job_id)):
                recovery.remove(txn, caller, aside)
            else:
                delete.delete(txn, caller, job_id, force=force, mail=mail, forget=forget)
        except PbsError as error:
            codes[job_id] = error.code
            txn.hints.append(error.hint)
    return codes
