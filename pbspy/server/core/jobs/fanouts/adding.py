"""How a rule adds fanouts."""

from itertools import pairwise

from pbspy.model.indices import MAX_INDEX, IndexSet
from pbspy.server.core.indexes.fanouts import Decided, Fanout, Observed
from pbspy.server.core.txn import Txn

# How many ranges of a set of indices one step takes on.
_RANGES_AT_ONCE = 100


def add_fanout(txn: Txn, subject: str, step: Decided | Observed) -> None:
    index = txn.state.fanout_index
    fanout = Fanout(index.last_position + 1, subject, step)
    if not fanout.line.decided and (ahead := index.lines.get(fanout.line)):
        last = txn.state.fanouts[str(ahead[-1])]
        if last.step == step and last.done_to is None and len(ahead) > 1:
            return  # that one will see what has happened since
    txn.put(fanout)
    txn.extend(index.untried, [fanout.position])


def windows(*sets: IndexSet) -> list[IndexSet]:
    """All indices, cut into ranges within which none of `sets` is broken into many pieces."""
    cuts = {span[0] for each in sets for span in each.spans[_RANGES_AT_ONCE::_RANGES_AT_ONCE]}
    return [IndexSet(((low, high - 1, 1),)) for low, high in pairwise([0, *sorted(cuts), MAX_INDEX + 1])]
