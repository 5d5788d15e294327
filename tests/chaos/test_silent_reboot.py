"""A host that loses its power closes no connection."""

import subprocess

from benchmarks.chaos.cluster import Cluster, host_names
from tests.site.conftest import make_network  # noqa: F401  (a fixture)
from tests.support.waiting import until

WAIT = """
from pbspy.ifl import connect
with connect() as client:
    attributes = {"Output_Path": "localhost:/dev/null", "Join_Path": "oe"}
    job = client.submit(attributes, b"touch began; until [ -e go ]; do sleep 0.2; done; exit 7")
    print(client.wait(job)[0])
"""


def test_a_client_that_waits_for_a_job_outlasts_a_reboot_of_the_server(make_network):  # noqa: F811
    network = make_network(*host_names(nodes=1, standby=False))
    cluster, home = Cluster(network), network.home("alice")
    (home / "wait.py").write_text(WAIT)
    with cluster.running():
        client = subprocess.Popen(
            network.hosts["login"].command("python wait.py", "alice"), stdout=subprocess.PIPE
        )
        until((home / "began").exists, "the job")
        # Until the question has been acknowledged, TCP would repeat it, and so learn of the reboot.
        until(lambda: network.hosts["login"].run("ss -Htn state established").split()[:2] == ["0", "0"])
        with cluster.powered_off("head"):
            (home / "go").touch()
        assert client.communicate(timeout=90)[0] == b"7\n"
