"""Who gets which cores and GPUs, among runs that have records but no processes."""

import asyncio
import random

import msgspec
import pytest

from pbspy.model.chunks import Share
from pbspy.model.orders import Start
from pbspy.model.record import replace
from pbspy.model.run import RunId
from pbspy.model.values import Size
from pbspy.mom import planning, recovery
from pbspy.mom.config import MomConfig
from pbspy.mom.containment import assignment
from pbspy.mom.containment.cgroup_tree import CgroupTree
from pbspy.mom.containment.gpu_listings import Gpu
from pbspy.mom.containment.gpu_watch import GpuStock
from pbspy.mom.containment.topology import Core, slots_of
from pbspy.mom.home import MomHome
from pbspy.mom.run import NodeRun
from pbspy.mom.stored_run import StoredRun
from pbspy.mom.supervisor_link import SupervisedSoFar


class Node:
    """Two NUMA nodes of 1 GB, with the cpus 0-3 and 4-7 in cores of two threads, and a GPU on each."""

    def __init__(self, path, loop):
        home = MomHome(path)
        home.create()
        self.context = planning.MomContext("n1", home, {"PBS_CONF_FILE": "/pbs.conf"}, MomConfig(), None)
        self.containment = containment = self.context.containment
        containment.tree = CgroupTree("/nowhere", {}, frozenset())
        containment.slots = slots_of(
            [Core(n // 4, (n, n + 1)) for n in range(0, 8, 2)], "included", frozenset()
        )
        containment.numa_memory = {0: 1 << 30, 1: 1 << 30}
        gpus = tuple(Gpu(f"GPU-{n}", f"GPU-{n}", numa=n, files=(f"/dev/nvidia{n}",)) for n in range(2))
        containment.gpus, containment.gpu_watch.known, containment.gpu_watch.most_cards = (
            GpuStock(gpus),
            gpus,
            2,
        )
        containment.gpu_devices = {f"/dev/nvidia{n}": (195, n) for n in range(2)}
        self.runs, self.count, self.wait = [], 0, loop.run_until_complete

    def start(self, whole_cpus=None, **share):
        self.count += 1
        job = planning.stand_in(RunId(f"{self.count}.srv", 1), "n1")
        job = replace(job, run=replace(job.run, placement=((Share("n1", share),),)))
        order = Start(job, b"", {}, 0, {"n1": whole_cpus} if whole_cpus else {})
        run = self._add(SupervisedSoFar(), StoredRun(order, planning.allot(job, self.context)))
        self.wait(run.create_record([]))
        self.wait(assignment.assign(run, self.runs))
        return run

    def amend(self, run, **changes):
        run.store(job=replace(run.job, run=replace(run.job.run, **changes)))
        assignment.refit(run, self.runs)

    def restart(self):
        self.runs = []
        for so_far, stored in recovery.recorded_runs(self.context):
            self._add(so_far, stored)

    def plan(self, run):
        return msgspec.json.decode(self.wait(run.make_plan(gated=False)))

    def cpus(self, *runs):
        return [self.plan(run)["terms"].get("cpus") for run in runs]

    def _add(self, so_far, stored):
        self.runs.append(NodeRun(so_far, stored, self.context, None, lambda report: None))
        return self.runs[-1]


@pytest.fixture
def node(tmp_path):
    loop = asyncio.new_event_loop()
    yield Node(tmp_path, loop)
    loop.close()


def test_runs_get_whole_cores_of_one_numa_node_and_keep_them_across_a_restart(node):
    small, large = node.start(ncpus=1), node.start(ncpus=2)
    assert node.cpus(small, large) == ["0-1", "4-7"]
    assert "ncpus" not in node.plan(large)["terms"]["limits"]
    node.restart()
    node.start(ncpus=1)
    assert node.cpus(*node.runs) == ["0-1", "4-7", "2-3"]
    assert node.start(ncpus=1).stopped


def test_a_run_without_cpus_holds_none_and_has_a_quota(node):
    beside, full = node.start(ncpus=0), node.start(ncpus=4)
    assert node.cpus(beside, full) == ["0-7", "0-7"]
    assert node.plan(beside)["terms"]["limits"]["ncpus"] == 0


def test_an_exclusive_run_gets_the_whole_node_also_where_nothing_is_pinned(node):
    assert node.cpus(node.start(ncpus=1, whole_cpus=4)) == ["0-7"]
    node.containment.slots = []
    terms = node.plan(node.start(ncpus=1, whole_cpus=8))["terms"]
    assert ("cpus" in terms, terms["limits"]["ncpus"]) == (False, 8)


def test_a_gpu_is_near_its_cores_and_is_denied_to_the_others(node):
    plain, first, second = node.start(ncpus=1), node.start(ncpus=2, ngpus=1), node.start(ncpus=1, ngpus=1)
    plans = [node.plan(run) for run in (plain, first, second)]
    assert [plan["environment"]["CUDA_VISIBLE_DEVICES"] for plan in plans] == ["", "GPU-1", "GPU-0"]
    assert [plan["denied_devices"] for plan in plans] == [[[195, 0], [195, 1]], [[195, 0]], [[195, 1]]]
    assert node.cpus(first, second) == ["4-7", "2-3"]


def test_a_suspended_run_resumes_on_its_own_cores_or_else_on_free_ones(node):
    low = node.start(ncpus=2)
    node.amend(low, suspended_by="scheduler")
    beside = node.start(ncpus=2)
    node.amend(low, suspended_by="")
    assert node.cpus(low, beside) == ["0-3", "4-7"]
    node.amend(low, suspended_by="scheduler")
    instead = node.start(ncpus=1)
    node.runs.remove(beside)
    node.amend(low, suspended_by="")
    assert node.cpus(instead, low) == ["0-1", "4-7"]


def test_a_run_that_releases_a_vnode_gives_up_cores(node):
    run = node.start(ncpus=3, whole_cpus=4)
    node.amend(run, placement=((Share("n1", {"ncpus": 2}),),))
    assert node.cpus(run, node.start(ncpus=2)) == ["0-3", "4-7"]


def test_memory_is_fenced_only_if_asked_and_if_the_run_fits(node):
    assert node.plan(node.start(ncpus=1))["terms"]["mems"] == "0-1"
    node.containment.settings = replace(node.containment.settings, mem_fences=True)
    runs = [node.start(ncpus=1, mem=Size(size << 20, "mb")) for size in (500, 1500)] + [node.start(ncpus=0)]
    assert [node.plan(run)["terms"]["mems"] for run in runs] == ["0", "0-1", "0-1"]


@pytest.mark.parametrize("seed", range(3))
def test_whatever_the_server_allows_fits_and_no_core_is_shared(node, seed):
    chance = random.Random(seed)
    for _ in range(150):
        active = [run for run in node.runs if not run.job.run.suspended_by]
        room = 4 - sum(run.ncpus for run in active)
        run = chance.choice([None, *node.runs])
        if run is None:
            assert not node.start(ncpus=chance.randint(0, room)).stopped
        elif chance.random() < 0.3:
            node.runs.remove(run)
        elif run in active:
            node.amend(run, suspended_by="user")
        elif run.ncpus <= room:
            node.amend(run, suspended_by="")
        pinned = [run for run in node.runs if run.ncpus and not run.job.run.suspended_by]
        cpus = [cpu for run in pinned for cpu in run.stored.pinning.cpus]
        assert len(set(cpus)) == len(cpus) == 2 * sum(run.ncpus for run in pinned)
