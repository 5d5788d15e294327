import random
from collections import Counter
from types import SimpleNamespace

import pytest

from pbspy.sched.api import SortKey
from pbspy.sched.cycle.ordering import TurnOrder


@pytest.mark.parametrize("seed", range(40))
def test_each_turn_goes_to_the_lowest_keys_as_they_then_stand(seed):
    chance, used = random.Random(seed), Counter()
    waiting = [
        SimpleNamespace(group=n, user=chance.choice("abcd"), queue=chance.choice("xyz")) for n in range(40)
    ]
    keys = [
        SortKey(0, lambda shape: used[shape.queue] // 4),
        SortKey(0, lambda shape: used[shape.user], shared_by=lambda shape: shape.user),
        SortKey(0, lambda shape: shape.group * 7 % 5),
    ]
    chance.shuffle(keys)
    turns = TurnOrder(waiting, keys, policies=None)
    while waiting:
        shape = turns.pop()
        assert shape is min(waiting, key=lambda each: ([key.key(each) for key in keys], each.group))
        if chance.random() < 0.6:
            used.update([shape.user, shape.queue])
            turns.note_start()
        if chance.random() < 0.3:
            turns.push(shape)
        else:
            waiting.remove(shape)
    assert turns.pop() is None
