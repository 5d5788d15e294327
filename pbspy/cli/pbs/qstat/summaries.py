"""The tables of queues and servers. Names are never cut, because scripts feed them back to qstat."""

from pbspy.cli.lib.listing import fit
from pbspy.cli.pbs.qstat.values import short_size
from pbspy.ifl import Status, protocol

Attributes = dict[str, str]

QUEUE_HEADING = """\
Queue              Max   Tot Ena Str   Que   Run   Hld   Wat   Trn   Ext Type
---------------- ----- ----- --- --- ----- ----- ----- ----- ----- ----- ----
"""
SERVER_HEADING = """\
Server             Max   Tot   Que   Run   Hld   Wat   Trn   Ext Status
---------------- ----- ----- ----- ----- ----- ----- ----- ----- -----------
"""
_LIMITS_HEADING = """\
Queue            Memory CPU Time Walltime Node   Run   Que   Lm  State
---------------- ------ -------- -------- ---- ----- ----- ----  -----
"""


def _counts(attributes: Attributes, *states: str) -> list[int]:
    counts = dict(item.split(":") for item in attributes.get("state_count", "").split())
    return [int(counts.get(state, 0)) for state in states]


def _totals(name: str, attributes: Attributes) -> str:
    return f"{name:16} {attributes.get('max_running', '0'):>5} {attributes.get('total_jobs', '0'):>5}"


def _states(attributes: Attributes) -> str:
    counts = _counts(attributes, "Queued", "Running", "Held", "Waiting", "Transit", "Exiting")
    return " ".join(f"{count:5}" for count in counts)


def line(status: Status, wide: bool) -> str:
    if status.kind == protocol.OBJECT_SERVER:
        return _server_line(status.name, status.as_dict())
    return _queue_line(status.name, status.as_dict(), wide)


def _queue_line(name: str, queue: Attributes, wide: bool) -> str:
    switches = " ".join("yes" if queue.get(switch) == "True" else " no" for switch in ("enabled", "started"))
    kind = queue.get("queue_type", "not defined")
    return f"{_totals(name, queue)} {switches} {_states(queue)} {kind if wide else fit(kind, 4)}\n"


def _server_line(name: str, server: Attributes) -> str:
    return f"{_totals(name, server)} {_states(server)} {server.get('server_state', ''):10}\n"


def limits_table(server: str, queues: list[Status], unit: str) -> str:
    text = f"\nserver: {server}\n\n{_LIMITS_HEADING}"
    all_running = all_queued = 0
    for status in queues:
        name = status.name
        queue = status.as_dict()
        running, *waiting = _counts(queue, "Running", "Queued", "Held", "Waiting")
        all_running = all_running + running
        all_queued = all_queued + sum(waiting)
        memory, cput, walltime, nodes = (
            queue.get(f"resources_max.{resource}", "") for resource in ("mem", "cput", "walltime", "nodect")
        )
        state = (
            "E" if queue.get("enabled") == "True" else "D",
            "R" if queue.get("started") == "True" else "S",
        )
        text += (
            f"{name:16} {short_size(memory, unit) or '--  ':>6} {cput or '--   ':>8.8} "
            f"{walltime or '--   ':>8.8} {nodes or '-- ':>4} {running:5} {sum(waiting):5} "
            f"{queue.get('max_running', '--'):>4}   {' '.join(state)}\n"
        )
    return f"{text}{'':47}----- -----\n{'':47}{all_running:5} {all_queued:5}\n"
