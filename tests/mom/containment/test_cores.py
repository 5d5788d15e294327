"""A machine's topology, and the choice among its free cores against a slow and obvious one."""

import random
from collections import Counter
from itertools import combinations

import pytest

from pbspy.mom.containment import topology
from pbspy.mom.containment.choosing import choose_gpus, choose_slots
from pbspy.mom.containment.gpu_listings import Gpu
from pbspy.mom.containment.topology import Core, format_list, parse_list, slots_of

# Two sockets of two cores, numbered as Intel does.
CORES = [Core(0, (0, 4)), Core(0, (1, 5)), Core(1, (2, 6)), Core(1, (3, 7))]


def test_cores_are_read_from_sysfs(tmp_path):
    files = {"node/node0/cpulist": "0-1,4-5\n", "node/node1/cpulist": "2-3,6-7\n", "node/node2/cpulist": "\n"}
    files |= {f"cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}\n" for n in range(8)}
    files["node/node2/meminfo"] = "Node 2 MemTotal:       1024 kB\nNode 2 MemFree: 3 kB\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert topology.read_cores(range(8), tmp_path) == CORES
    assert topology.read_cores({1, 5, 6}, tmp_path) == [Core(0, (1, 5)), Core(1, (6,))]
    assert topology.read_memory(tmp_path) == {2: 1 << 20}
    assert topology.read_cores({0, 1}, tmp_path / "none") == [Core(0, (0,)), Core(0, (1,))]


@pytest.mark.parametrize(
    ("hyperthreads", "cpus"),
    [
        ("included", [(1, 5), (2, 6), (3, 7)]),
        ("idle", [(1,), (2,), (3,)]),
        ("counted", [(1,), (5,), (2,), (6,), (3,), (7,)]),
    ],
)
def test_a_reserved_thread_takes_its_core_along(hyperthreads, cpus):
    assert [slot.cpus for slot in slots_of(CORES, hyperthreads, frozenset({4}))] == cpus


def test_lists_of_cpus_come_back_as_they_were():
    chance = random.Random(1)
    for _ in range(200):
        numbers = frozenset(chance.sample(range(24), chance.randint(0, 24)))
        assert parse_list(format_list(numbers)) == numbers
    assert format_list([7, 0, 1, 2, 9, 8, 4]) == "0-2,4,7-9"


@pytest.mark.parametrize("text", ["3-1", "a", "1-", "-1", "0-999999999", "\u0663"])
def test_a_bad_list_of_cpus_is_refused(text):
    with pytest.raises(ValueError, match="like 0-3,8"):
        parse_list(text)


def fewest(sizes, count):
    return next(
        n for n in range(len(sizes) + 1) if any(sum(each) >= count for each in combinations(sizes, n))
    )


@pytest.mark.parametrize("seed", range(4))
def test_slots_come_from_near_the_gpus_and_then_from_the_fewest_nodes_and_cores(seed):
    chance = random.Random(seed)
    for _ in range(200):
        numas, threads = chance.randint(1, 5), chance.choice([1, 2, 4])
        cores = [Core(n % numas, tuple(range(n * threads, (n + 1) * threads))) for n in range(numas * 3)]
        slots = slots_of(cores, chance.choice(["included", "counted"]), frozenset())
        free = [slot for slot in slots if chance.random() < 0.7]
        count = chance.randint(0, len(free))
        near = set(chance.sample([None, *range(numas)], chance.randint(0, 2)))

        chosen = choose_slots(free, count, near)

        assert len(set(chosen)) == len(chosen) == count and set(chosen) <= set(free)
        had, took = Counter(slot.numa for slot in free), Counter(slot.numa for slot in chosen)
        close = sum(took[numa] for numa in near)
        assert close == min(count, sum(had[numa] for numa in near))
        assert all(took[a] <= took[b] + 1 or took[b] == had[b] for a in near for b in near)
        assert len(took.keys() - near) == fewest([had[numa] for numa in had.keys() - near], count - close)
        for numa in took:
            sizes = Counter(slot.core for slot in free if slot.numa == numa).values()
            assert len({slot.core for slot in chosen if slot.numa == numa}) == fewest(sizes, took[numa])


def test_a_small_job_leaves_the_empty_node_for_a_large_one():
    slots = slots_of(CORES, "included", frozenset())
    assert choose_slots(slots[:3], 1) == [slots[2]]


def test_gpus_stay_together_and_go_where_the_cores_are():
    a, b, c, d = gpus = [Gpu(name, name, numa=numa) for name, numa in zip("abcd", (0, 0, 1, 1), strict=True)]
    assert choose_gpus([b, c, d], 2) == [c, d]
    assert choose_gpus([b, c, d], 1) == [b]
    assert choose_gpus([b, c, d], 1, roomy=[1]) == [c]
    assert choose_gpus(gpus, 3, roomy=[1]) == [a, b, c]
    assert choose_gpus(gpus, 0) == []
