"""Hosts are invited, join, renew their certificates, and are revoked."""

import hmac
import re
from collections.abc import Sequence

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.attributes import SET
from pbspy.model.member import Member
from pbspy.model.record import replace
from pbspy.server.core.access import Caller, owns_server, the_server
from pbspy.server.core.site import manage, nodes
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn

MAX_INVITED_SECONDS = 86400
MAX_INVITED_AT_ONCE = 20_000
_HOST_NAME = re.compile(r"[a-z0-9][-a-z0-9_.]{0,63}")


def set_up_cluster(txn: Txn) -> None:
    """What a new site starts with."""
    caller = the_server(txn.state)
    settings = {"queue_type": "Execution", "enabled": "True", "started": "True"}
    manage.create_queue(txn, caller, "workq", [(name, "", value, SET) for name, value in settings.items()])
    manage.set_server(txn, caller, [("default_queue", "", "workq", SET)])


def require_root(state: State, caller: Caller) -> None:
    """A member is sent other users' jobs, so being a manager is not enough."""
    if not owns_server(state, caller.user, caller.host):
        raise PbsError(errors.UNAUTHORIZED, hint=f"only {state.owner} on a server's host may do that")


def check_invitation(state: State, caller: Caller, names: Sequence[str], seconds: int) -> None:
    require_root(state, caller)
    if not 0 < seconds <= MAX_INVITED_SECONDS:
        raise BadValue(f"a token is valid for 1 to {MAX_INVITED_SECONDS} seconds")
    if len(names) > MAX_INVITED_AT_ONCE:
        raise BadValue(f"a token is for at most {MAX_INVITED_AT_ONCE} hosts")
    for name in names:
        if not _HOST_NAME.fullmatch(name):
            raise BadValue(f"{name[:80]!r} is not a host name of up to 64 characters")


def invite(txn: Txn, caller: Caller, role: str, names: Sequence[str], digest: str, seconds: int) -> None:
    """A member's certificates stay good until the invitation is used."""
    check_invitation(txn.state, caller, names, seconds)
    for name in names:
        member = txn.state.members.get(Member(role, name).id) or Member(role, name)
        txn.put(replace(member, invitation=digest, invited_until=txn.now + seconds))


def join(txn: Txn, role: str, name: str, digest: str, membership: str, expires: int) -> None:
    state = txn.state
    member = state.members.get(Member(role, name).id)
    if not (member and txn.now < member.invited_until and hmac.compare_digest(member.invitation, digest)):
        raise PbsError(
            errors.BAD_CREDENTIAL,
            f"the token has expired, has been used, or is not for {name[:64]!r}; "
            "make another with `pbspy invite`",
        )
    txn.put(Member(role, name, membership, expires))
    if role == "mom" and name not in state.nodes_of_mom:
        nodes.create_node(txn, the_server(state), name, [])


def is_member(state: State, role: str, name: str, membership: str) -> bool:
    member = state.members.get(Member(role, name).id)
    return bool(member and membership and member.membership == membership)


def note_renewal(txn: Txn, role: str, name: str, expires: int) -> None:
    txn.put(replace(txn.state.members[Member(role, name).id], expires=expires))


def check_revocation(state: State, caller: Caller, names: Sequence[str]) -> None:
    require_root(state, caller)
    for name in names:
        if Member("mom", name).id not in state.members:
            raise PbsError(errors.UNKNOWN_NODE, hint=f"{name[:64]} has neither joined nor been invited")


def revoke(txn: Txn, caller: Caller, names: Sequence[str]) -> list[str]:
    """Withdraw the certificates and invitations of nodes. Returns the jobs that are running on them."""
    state = txn.state
    require_root(state, caller)
    for name in names:
        if member := state.members.get(Member("mom", name).id):
            txn.remove(member)
    return list({job_id: None for name in names for job_id in state.jobs_of_mom.get(name, ())})
