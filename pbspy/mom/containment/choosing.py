"""Which of a node's free cores and GPUs a run gets. Nothing here does I/O."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from pbspy.mom.containment.gpu_listings import Gpu
from pbspy.mom.containment.topology import Slot

T = TypeVar("T")
K = TypeVar("K")


def choose_slots(free: Sequence[Slot], count: int, near: Collection[int | None] = ()) -> list[Slot]:
    """`count` of them, which must be there.

    They come evenly from the NUMA nodes in `near` while those have any, and then from the fewest others.
    """
    by_numa = _grouped(free, lambda slot: slot.numa)
    close = {numa: slots for numa, slots in by_numa.items() if numa in near}
    others = {numa: slots for numa, slots in by_numa.items() if numa not in near}
    counts = _evenly(close, count)
    counts |= _from_fewest(others, count - sum(counts.values()))
    chosen = []
    for numa, wanted in counts.items():
        by_core = _grouped(by_numa[numa], lambda slot: slot.core)
        chosen += _taken(by_core, _from_fewest(by_core, wanted))
    return sorted(chosen)


def choose_gpus(free: Sequence[Gpu], count: int, roomy: Collection[int] = ()) -> list[Gpu]:
    """`count` of them, which must be there, from the fewest NUMA nodes.

    One node in `roomy`, which has the cores for the run, comes before any other.
    """
    by_numa = _grouped(free, lambda gpu: gpu.numa)
    ideal = {numa: gpus for numa, gpus in by_numa.items() if numa in roomy and len(gpus) >= count}
    chosen = _taken(by_numa, _from_fewest(ideal or by_numa, count))
    return [gpu for gpu in free if gpu in chosen]


def numa_nodes_with_room(free: Iterable[Slot], count: int) -> list[int]:
    return [numa for numa, slots in _grouped(free, lambda slot: slot.numa).items() if len(slots) >= count]


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _taken(groups: Mapping[K, list[T]], counts: Mapping[K, int]) -> list[T]:
    return [item for key, count in counts.items() for item in groups[key][:count]]


def _from_fewest(groups: Mapping[K, list[T]], count: int) -> dict[K, int]:
    """How many to take from each. The last is the smallest that will do, to leave room for large runs."""
    sizes = {key: len(items) for key, items in groups.items()}
    counts = {}
    while count > 0:
        enough = [key for key in sizes if sizes[key] >= count]
        key = min(enough, key=sizes.__getitem__) if enough else max(sizes, key=sizes.__getitem__)
        counts[key] = min(count, sizes.pop(key))
        count -= counts[key]
    return counts


def _evenly(groups: Mapping[K, list[T]], count: int) -> dict[K, int]:
    """How many to take from each, up to `count` in all."""
    counts: dict[K, int] = {}
    for key in sorted(groups, key=lambda key: len(groups[key])):
        counts[key] = min(len(groups[key]), count // (len(groups) - len(counts)))
        count -= counts[key]
    return counts
