"""Who may do what."""

from collections.abc import Iterable
from typing import NamedTuple

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import Role
from pbspy.model.job import Job
from pbspy.model.reservation import Reservation
from pbspy.server.core.state import State


class Caller(NamedTuple):
    """Known from the connection, never from a field of a request."""

    user: str
    host: str
    role: Role

    def __str__(self) -> str:
        return f"{self.user}@{self.host}"


def owns_server(state: State, user: str, host: str) -> bool:
    """Root or the server's own user, on the server's host."""
    return state.is_own_host(host) and user in ("root", state.owner)


def require_host(state: State, host: str) -> None:
    """The server's host ACL."""
    server = state.server
    if not server.acl_host_enable or state.is_own_host(host) or admits_host(server.acl_hosts, host):
        return
    is_node = host in state.nodes_of_mom or host.partition(".")[0] in state.nodes_of_mom
    if not (server.acl_host_moms_enable and is_node):
        raise PbsError(errors.BAD_HOST, hint=f"{host} is not in the server's acl_hosts")


def identify(state: State, user: str, host: str) -> Caller:
    server = state.server
    if owns_server(state, user, host) or admits(server.managers, [user], host):
        return Caller(user, host, Role.MANAGER)
    if admits(server.operators, [user], host):
        return Caller(user, host, Role.OPERATOR)
    if server.acl_user_enable and not admits(server.acl_users, [user], host):
        raise PbsError(errors.UNAUTHORIZED, hint=f"{user}@{host} is not in the server's acl_users")
    return Caller(user, host, Role.USER)


def the_server(state: State, daemon: str = "Server") -> Caller:
    return Caller(daemon, state.server.name, Role.MANAGER)


def is_trusted_root(state: State, caller: Caller) -> bool:
    """Root on a host from which it may run jobs."""
    listed = state.is_own_host(caller.host) or admits(state.server.acl_roots, ["root"], caller.host)
    return caller.user == "root" and listed


def require(caller: Caller, role: Role) -> None:
    if caller.role < role:
        who = "a manager" if role == Role.MANAGER else "an operator or a manager"
        raise PbsError(errors.UNAUTHORIZED, hint=f"only {who} may do that")


def is_owner(caller: Caller, record: Job | Reservation) -> bool:
    """A name means the same user on every host, but each host has a root of its own."""
    if caller.user == "root" and caller.role == Role.USER and caller.host != record.owner_host:
        return False
    return caller.user == record.owner


def controls(caller: Caller, job: Job) -> bool:
    return caller.role > Role.USER or is_owner(caller, job)


def require_control(caller: Caller, job: Job) -> None:
    if not controls(caller, job):
        raise PbsError(errors.UNAUTHORIZED, hint=f"{job.id} belongs to {owner_of(job)}")


def owner_of(job: Job) -> str:
    return f"root@{job.owner_host}" if job.owner == "root" else job.owner


def require_holds(caller: Caller, letters: Iterable[str]) -> None:
    for letter in letters:
        require(caller, {"o": Role.OPERATOR, "s": Role.MANAGER}.get(letter, Role.USER))


def admits(acl: Iterable[str], names: Iterable[str], host: str) -> bool:
    """For entries of the form [+|-]NAME[@HOST]. The most specific match decides; none means no."""
    names = {"", "*", *names}
    matches = []
    for entry in acl:
        name, _, pattern = entry.lstrip("+-").partition("@")
        if name in names and _host_matches(pattern or "*", host):
            matches.append((name not in ("", "*"), len(pattern.strip("*")), entry.startswith("-")))
    return bool(matches) and not max(matches)[2]


def admits_host(acl: Iterable[str], host: str) -> bool:
    return admits((f"{'-' * entry.startswith('-')}@{entry.lstrip('+-')}" for entry in acl), (), host)


def _host_matches(pattern: str, host: str) -> bool:
    pattern = pattern.lower()
    host = host.lower()
    return host.endswith(pattern[1:]) if pattern.startswith("*") else host == pattern
