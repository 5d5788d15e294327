"""What a job needs of its MOMs, which one of an earlier release may lack."""

from collections.abc import Iterable

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.environment import find_variable
from pbspy.model.job import Job
from pbspy.model.node import Mom
from pbspy.model.software import NEEDED_FOR, Capability, words_for_lack
from pbspy.server.core.state import State


def needs_of(job: Job) -> tuple[str, ...]:
    if job.interactive is None:
        return ()
    # A `qsub -I` that offers TLS ends its token with a dot and the fingerprint of its certificate.
    token = find_variable(job.variables, b"PBSPY_INTERACTIVE_TOKEN") or b""
    needs = [Capability.ENCRYPTED_SESSIONS.value] if b"." in token else []
    if find_variable(job.variables, b"PBSPY_INTERACTIVE_X11"):
        needs.append(Capability.X11_FORWARDING.value)
    return tuple(needs)


def lacks_of(mom: Mom | None) -> tuple[str, ...]:
    """Of the capabilities that a job may need."""
    if mom is None:
        return ()
    return tuple(name for name in NEEDED_FOR if name not in mom.software.capabilities)


def require_capable(state: State, job: Job, mom_names: Iterable[str]) -> None:
    for need in needs_of(job):
        if lacking := [name for name in mom_names if need in lacks_of(state.moms.get(name))]:
            raise PbsError(errors.RESOURCES_UNAVAILABLE, hint=words_for_lack(need, lacking))
