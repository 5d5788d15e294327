"""The plugins that come with pbspy."""

import getpass
import grp
import os
import time

import pytest

from pbspy.model.chunks import Chunk, Place, Share
from pbspy.model.job import Job
from pbspy.model.node import Node
from pbspy.model.record import replace
from pbspy.model.run import Run
from pbspy_plugins.power_saving import ASLEEP, DRAINING, WAKING

WALLTIME = """
default = "30m"
longest = "24:00:00"
longest_interactive = "2h"
may_extend = ["admin"]
[queues.debug]
longest = "1h"
"""


@pytest.mark.parametrize(
    ("qsub", "outcome"),
    [
        ("", 1800),
        ("-q debug", 1800),
        ("-l walltime=24:00:00", 86400),
        ("-l walltime=24:00:01", "above the limit of 24:00:00"),
        ("-q debug -l walltime=2h", "01:00:00 for a job in queue debug"),
        ("-I -l walltime=3h", "02:00:00 for an interactive job"),
        ("-l min_walltime=1h,max_walltime=48h", "above the limit"),
    ],
)
def test_walltime_rules_at_submission(pbs_hook, qsub, outcome):
    result = pbs_hook("walltime_rules", qsub, config=WALLTIME)
    assert result.job.walltime == outcome if result.accepted else outcome in result.rejection


def test_a_queues_limit_cannot_be_escaped_by_moving_there(pbs_hook):
    assert (
        "queue debug"
        in pbs_hook("walltime_rules", "-q debug -l walltime=2h", config=WALLTIME, event="movejob").rejection
    )


def test_a_job_that_shrinks_to_fit_is_given_the_limit_as_its_most(pbs_hook):
    assert (
        pbs_hook("walltime_rules", "-l min_walltime=1h", config=WALLTIME).job.resources["max_walltime"]
        == 86400
    )


def test_a_walltime_can_be_required(pbs_hook):
    assert "required" in pbs_hook("walltime_rules", config="required = true").rejection


@pytest.mark.parametrize(
    ("user", "walltime", "accepted"), [("ann", "30m", True), ("ann", "2h", False), ("admin", "99h", True)]
)
def test_only_some_may_raise_a_walltime(pbs_hook, user, walltime, accepted):
    change = {"Resource_List.walltime": walltime}
    result = pbs_hook(
        "walltime_rules", "-l walltime=1h", config=WALLTIME, event="job_modify", change=change, user=user
    )
    assert (result.accepted, result.traceback) == (accepted, None)


PROJECTS = f"""
[projects.climate]
users = ["ann", "ben"]
queues = ["workq"]
[projects.fusion]
users = ["ben"]
groups = ["{grp.getgrgid(os.getgid()).gr_name}"]
"""


@pytest.mark.parametrize(
    ("user", "qsub", "outcome"),
    [
        ("ann", "", "climate"),
        (getpass.getuser(), "", "fusion"),
        ("ben", "-P fusion", "fusion"),
        ("ben", "", "name a project with -P; yours are climate, fusion"),
        ("ann", "-P fusion", "ann is not a member of project fusion; yours are climate"),
        ("ann", "-q big", "project climate may not use queue big; it may use workq"),
        ("eve", "", "name a project with -P; you are a member of none"),
    ],
)
def test_project_rules(pbs_hook, user, qsub, outcome):
    result = pbs_hook("project_rules", qsub, config=PROJECTS, user=user, event="job_submit")
    assert (result.rejection or result.job.project) == outcome


def test_project_rules_cannot_be_escaped_later(pbs_hook):
    site = {"config": PROJECTS, "user": "ann"}
    assert (
        "not a member"
        in pbs_hook(
            "project_rules", "-P climate", event="job_modify", change={"project": "fusion"}, **site
        ).rejection
    )
    assert "may not use" in pbs_hook("project_rules", "-P climate -q big", event="movejob", **site).rejection


ROUTES = """
also_from = ["workq"]
routes = [
    {queue = "small", ncpus = 4, mem = "8gb", ngpus = 0, walltime = "1h"},
    {queue = "large", chunks = 10},
]
"""


@pytest.mark.parametrize(
    ("qsub", "queue"),
    [
        ("-l ncpus=4,walltime=1h", "small"),
        ("-l ncpus=4", "large"),
        ("-l nodes=2:ppn=4,walltime=1h", "large"),
        ("-l select=2:mem=5gb,walltime=1h", "large"),
        ("-l select=ngpus=1,walltime=1h -q workq", "large"),
        ("-q other", None),
    ],
)
def test_routing_by_size(pbs_hook, qsub, queue):
    result = pbs_hook("size_routing", qsub, config=ROUTES)
    assert (result.accepted, result.queue) == (True, queue)


def test_a_job_that_fits_no_route_is_told_so(pbs_hook):
    assert "no queue takes" in pbs_hook("size_routing", "-l select=11", config=ROUTES).rejection


def test_scratch_is_private_and_removed_without_following_links(pbs_hook, tmp_path):
    def at(event):
        return pbs_hook("scratch", event=event, config=f'folder = "{tmp_path}/{{node}}"')

    assert at("execjob_begin").accepted and at("execjob_begin").accepted
    (folder,) = (tmp_path / "node1").iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700
    assert at("execjob_launch").variables == {"SCRATCH": str(folder)}
    (kept := tmp_path / "kept").mkdir()
    (kept / "file").touch()
    (folder / "link").symlink_to(kept)
    assert at("execjob_end").accepted
    assert not folder.exists() and (kept / "file").exists()
    folder.symlink_to(kept)
    assert not at("execjob_begin").accepted


NODE = Node(name="node1", mom="node1", down=False, available={"ncpus": 4}, poweroff_eligible=True)


@pytest.mark.parametrize(
    ("config", "comment"),
    [
        ('mounts = ["/no/such"]', "/no/such is not mounted"),
        ('free_space = {"/" = "1pb"}', "/ has less than 1073741824mb free"),
        ('commands.gpu = ["sh", "-c", "echo no GPU on {node}; echo more; exit 1"]', "gpu: no GPU on node1"),
        ('commands.gpu = ["/no/such"]', "gpu: cannot run /no/such: No such file or directory"),
    ],
)
def test_a_sick_node_goes_offline_with_the_reason(pbs_hook, config, comment):
    changes = pbs_hook("node_health", config=config).nodes
    assert changes == {"node1": {"state": "offline", "comment": f"health check: {comment}"}}


def test_the_health_check_brings_back_only_what_it_took_offline(pbs_hook):
    def changes(comment, config):
        return pbs_hook(
            "node_health", config=config, nodes=[replace(NODE, offline=True, comment=comment)]
        ).nodes

    assert changes("health check: x", 'mounts = ["/"]') == {"node1": {"state": "free", "comment": None}}
    assert changes("new disk", 'mounts = ["/"]') == changes("new disk", 'mounts = ["/no/such"]') == {}


def test_the_health_check_keeps_a_sick_node_from_returning_after_a_reboot(pbs_hook):
    node = replace(NODE, offline=True, comment="reboot", fault="reboot")
    assert pbs_hook("node_health", config='mounts = ["/"]', nodes=[node]).nodes == {}
    changes = pbs_hook("node_health", config='mounts = ["/no/such"]', nodes=[node]).nodes
    assert changes["node1"]["state"] == "offline"


@pytest.fixture
def power(pbs_hook, tmp_path):
    """One period. Returns each changed node's comment, and the commands run."""

    def period(nodes, jobs=(), extra=""):
        config = "".join(f'{verb} = ["touch", "{tmp_path}/{verb}-{{node}}"]\n' for verb in ("stop", "start"))
        result = pbs_hook("power_saving", config=config + extra, nodes=nodes, jobs=jobs)
        assert result.accepted, result.traceback
        return {name: each["comment"] for name, each in result.nodes.items()}, sorted(os.listdir(tmp_path))

    return period


def waiting(count, ncpus, **fields):
    return Job(id="1.s", number=1, chunks=(Chunk(count, {"ncpus": ncpus}),), **fields)


def test_an_idle_node_is_taken_offline_before_it_is_stopped(power):
    assert power([NODE]) == ({"node1": DRAINING}, [])
    assert power([replace(NODE, offline=True, comment=DRAINING)]) == ({"node1": ASLEEP}, ["stop-node1"])


def test_nodes_that_are_in_use_or_not_ours_keep_running(power):
    running = waiting(1, 1, state="R", run=Run(1, 0, ((Share("node1", {"ncpus": 1}),),), (), {}))
    assert power([NODE], [running]) == power([NODE], extra="spare = 1") == ({}, [])
    for change in {"last_used": int(time.time())}, {"poweroff_eligible": None}, {"offline": True}:
        assert power([replace(NODE, **change)]) == ({}, [])
    assert power([replace(NODE, offline=True, comment=DRAINING)], [running]) == ({"node1": None}, [])


def test_just_enough_nodes_are_woken(power):
    asleep = [replace(NODE, name=name, offline=True, down=True, comment=ASLEEP) for name in "abc"]
    assert power(asleep, [waiting(1, 8), waiting(1, 1, state="H")]) == ({}, [])
    job = waiting(2, 1, place=Place("scatter"))
    assert power([*asleep, NODE], [job]) == ({"a": WAKING}, ["start-a"])
    booting = replace(asleep[0], offline=False, comment=WAKING, state_changed=int(time.time()))
    assert power([booting, *asleep[1:], NODE], [job])[0] == {}
    assert power([replace(booting, state_changed=0), *asleep[1:], NODE], [job])[0] == {"b": WAKING}


def test_a_node_is_woken_when_the_running_ones_have_room_that_the_job_cannot_use(power):
    asleep = replace(NODE, name="a", offline=True, down=True, comment=ASLEEP)
    woken = {"a": WAKING}
    cpus = NODE.available["ncpus"]
    running = waiting(1, 1, state="R", run=Run(1, 0, ((Share("node1", {"ncpus": 1}),),), (), {}))
    alone = replace(waiting(1, 1, place=Place(sharing="excl")), id="2.s")
    assert power([NODE, asleep], [running, alone])[0] == woken
    own = [replace(NODE, poweroff_eligible=None), replace(asleep, queue="own")]
    assert power(own, [waiting(1, 1, queue="own")])[0] == woken
    halves = [replace(NODE, name=n, available={"ncpus": cpus // 2}, poweroff_eligible=None) for n in "xy"]
    asleep = replace(asleep, available={"ncpus": cpus})
    assert power([*halves, asleep], [waiting(cpus, 1, place=Place("pack"))])[0] == woken


def test_nodes_are_woken_where_the_scheduler_would_place_the_job(power):
    def asleep(name, **available):
        return replace(NODE, name=name, offline=True, down=True, comment=ASLEEP, available=available)

    sockets = [asleep(name, ncpus=4, host="big") for name in "ab"]
    assert power(sockets, [waiting(1, 8)])[0] == {"a": WAKING, "b": WAKING}
    assert power(sockets, [waiting(2, 1, place=Place("scatter"))])[0] == {}
    nodes = [
        asleep("c", ncpus=4, rack="r1", cards=2),
        *(asleep(n, ncpus=4, rack="r2", cards=1) for n in "de"),
    ]
    job = Job(id="1.s", number=1, chunks=(Chunk(2, {"ncpus": 1, "rack": "r2", "cards": 1}),))
    assert power(nodes, [job])[0] == {"d": WAKING, "e": WAKING}


def test_a_job_that_shrinks_to_fit_is_routed_by_its_maximum(pbs_hook):
    config = 'routes = [{queue = "short", walltime = "2h"}, {queue = "long"}]'
    for most, queue in ("2:00:00", "short"), ("2:00:01", "long"):
        assert (
            pbs_hook("size_routing", f"-l min_walltime=60,max_walltime={most}", config=config).queue == queue
        )


@pytest.mark.parametrize(
    "option",
    [
        "freq = 5",
        'user = "pbsuser"',
        'fail_action = ["offline_vnodes"]',
        'fail_action = ["scheduler_restart_cycle"]',
    ],
)
def test_an_option_that_no_event_would_heed_is_refused(pbs_hook, option):
    with pytest.raises(Exception, match="counts only for a hook with"):
        pbs_hook("walltime_rules", config=f"[hook]\n{option}")
