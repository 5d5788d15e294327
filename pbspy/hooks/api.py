"""Everything that a native hook imports. docs/hooks.md describes it."""

import pluggy

from pbspy.hooks.events import (
    AttachEvent,
    Event,
    ExecEvent,
    HostEvent,
    JobEvent,
    LaunchEvent,
    ManagementEvent,
    ModifyEvent,
    MoveEvent,
    NodeEvent,
    ProvisionEvent,
    ReservationEvent,
    SubmitEvent,
)
from pbspy.hooks.settings import Bytes, Duration, Settings
from pbspy.hooks.specs import PROJECT
from pbspy.model.chunks import Chunk
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.values import Size, format_duration, parse_duration, parse_size

hookimpl = pluggy.HookimplMarker(PROJECT)

__all__ = [
    "AttachEvent",
    "Bytes",
    "Chunk",
    "Duration",
    "Event",
    "ExecEvent",
    "HostEvent",
    "Job",
    "JobEvent",
    "LaunchEvent",
    "ManagementEvent",
    "ModifyEvent",
    "MoveEvent",
    "Node",
    "NodeEvent",
    "ProvisionEvent",
    "ReservationEvent",
    "Settings",
    "Size",
    "SubmitEvent",
    "format_duration",
    "hookimpl",
    "parse_duration",
    "parse_size",
]
