import json

from pbspy.cli.pbs.pbsnodes.hosts import as_host


def test_a_host_adds_up_its_vnodes():
    def vnode(name, state, memory, colour):
        available = {"host": "big", "vnode": name, "ncpus": "4", "mem": memory, "colour": colour}
        return name, {"state": state} | {f"resources_available.{k}": v for k, v in available.items()}

    _, host = as_host(
        "big", [vnode("big[0]", "offline", "1gb", "red"), vnode("big[1]", "free", "1mb", "blue")]
    )
    assert host == {
        "state": "free",
        "resources_available.host": "big",
        "resources_available.vnode": "<various>",
        "resources_available.ncpus": "8",
        "resources_available.mem": "1049600kb",
        "resources_available.colour": "<various>",
    }


def test_a_range_of_nodes_goes_offline_and_comes_back(make_cluster):
    cluster = make_cluster(nodes=3)
    marked = cluster.run("pbsnodes", "-o", "-C", "007", "node[2-4]", check=False)
    assert (marked.returncode, marked.stderr) == (1, "Error marking node node4 - Unknown node \n")
    assert cluster.run("pbsnodes", "-l").stdout.split() == [
        "node2",
        "offline",
        "007",
        "node3",
        "offline",
        "007",
    ]

    nodes = json.loads(cluster.run("pbsnodes", "-F", "json", "node[1-2]").stdout)["nodes"]
    assert {name: node.get("comment") for name, node in nodes.items()} == {"node1": None, "node2": "007"}

    cluster.run("pbsnodes", "-r", "node[2,3]")
    assert cluster.run("pbsnodes", "-l").stdout == ""

    # As LBNL's Node Health Check does under Torque.
    cluster.run("pbsnodes", "-o", "-N", "NHC: fan", "node1")
    assert cluster.run("pbsnodes", "-n", "-l", "all", "node1").stdout.split() == [
        "node1",
        "offline",
        "NHC:",
        "fan",
    ]
    assert cluster.run("pbsnodes", "-l", "up").stdout.split()[::3] == ["node2", "node3"]
    assert cluster.run("pbsnodes", "-ln", "down").stdout == ""
    assert cluster.run("pbsnodes", "-l", "nowhere", check=False).returncode == 1
    cluster.run("pbsnodes", "-c", "-N", "", "node1")
    assert cluster.run("pbsnodes", "-l", "free", "node1").stdout.split() == ["node1", "free"]
