"""A hook installed with qmgr."""

from pbspy.model.record import Record


class Hook(Record, frozen=True, kw_only=True):
    name: str
    position: int = 0
    enabled: bool = True
    events: tuple[str, ...] = ()
    user: str = "pbsadmin"
    alarm: int = 30
    freq: int = 120
    order: int = 1
    debug: bool = False
    fail_action: tuple[str, ...] = ()
    script: bytes = b""
    config: bytes = b""
    config_suffix: str = ""
