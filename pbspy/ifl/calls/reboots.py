"""The calls behind `pbspy reboot`. Each takes the names of nodes, and answers with a row for each MOM."""

from typing import Literal, TypedDict

from pbspy.ifl.calls.named import NamedCall

LONGEST_TIMEOUT = 7 * 86400


class RebootWish(TypedDict):
    nodes: list[str]
    at_most: int | None
    timeout: int


class RebootRow(TypedDict):
    mom: str
    stage: Literal["", "waiting", "draining", "rebooting", "done", "failed"]
    jobs: int
    connected: bool
    offline: bool
    comment: str  # why it failed, or else the comment of a node that is offline


REBOOT = NamedCall[RebootWish, list[RebootRow]]("reboot")
CANCEL_REBOOTS = NamedCall[list[str], list[RebootRow]]("cancel_reboots")
REBOOTS = NamedCall[list[str], list[RebootRow]]("reboots")
