"""A bearer token, as the server remembers it."""

from pbspy.model.record import Record


class Token(Record, frozen=True, kw_only=True):
    """Stands for `user` at `host`, where it was asked for. Its text is never kept."""

    id: str
    digest: bytes  # SHA-256; the text is random, so a slow hash would add nothing
    user: str
    host: str
    label: str = ""
    created: int
    expires: int
