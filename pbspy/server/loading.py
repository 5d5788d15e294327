"""From the store's rows to the state."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from pbspy.server.core import manage, moms
from pbspy.server.core.state import KINDS, State, key_of
from pbspy.server.core.txn import Txn


def load_state(rows: Iterable[tuple[str, bytes]], name: str, owner: str) -> State:
    """A store that has a server keeps that server's name, which is in every job's id."""
    bodies = defaultdict(list)
    for kind, body in rows:
        bodies[kind].append(body)
    state = State(name, owner)
    # In the order of KINDS: a job needs its queue, nodes and resources.
    for record_type, kind in KINDS.items():
        records = list(map(msgspec.msgpack.Decoder(record_type).decode, bodies.pop(kind, ())))
        records.sort(key=lambda record: getattr(record, "position", 0) or getattr(record, "rank", 0))
        for record in records:
            state.set(kind, key_of(record), record)
    state.next_number = state.numbers.reserved
    state.last_rank = max((job.rank for job in state.jobs.values()), default=0)
    return state


def on_start(txn: Txn) -> None:
    state = txn.state
    if not state.tables["server"]:
        txn.put(manage.new_server(state.server.name))
    for mom in list(state.nodes_of_mom):
        moms.expect(txn, mom)
