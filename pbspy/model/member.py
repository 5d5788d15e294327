"""A host that has been invited into the cluster, or has joined it."""

from pbspy.model.record import Record


class Member(Record, frozen=True):
    role: str  # "mom", or "server" for the standby
    name: str
    membership: str = ""  # in each of its certificates; any other is refused
    expires: int = 0  # its newest certificate
    invitation: str = ""  # the SHA-256 of a token's secret, until it is used
    invited_until: int = 0

    @property
    def id(self) -> str:
        return f"{self.role}:{self.name}"
