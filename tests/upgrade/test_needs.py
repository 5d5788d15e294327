"""No job starts on a MOM that lacks what it needs."""

from pbspy.cli.submit.interactive import Listener
from tests.support.waiting import until
from tests.upgrade import previous

LACK = "must be upgraded for an encrypted interactive session"


def test_an_encrypted_session_waits_for_a_mom_that_can_give_it(make_old_cluster):
    cluster = make_old_cluster(nodes=2)
    previous.stop(cluster, "server", "scheduler")
    cluster.up()

    def submit_interactive(listener):
        variables = ",".join(f"{name}={value}" for name, value in listener.variables.items())
        with cluster.connect() as client:
            return client.submit({"interactive": str(listener.port), "Variable_List": variables})

    # As `qsub -I` does when the nodes are other hosts, and when they are not.
    encrypted, plain = Listener(loopback=False), Listener(loopback=True)
    job = submit_interactive(encrypted)
    comment = until(lambda: cluster.job(job).get("comment"), "the comment")
    assert comment.startswith("Not Running: ") and f"pbspy on node1 and 1 more {LACK}" in comment
    assert "Resource temporarily unavailable" in cluster.run("qrun", "-H", "node1", job, check=False).stderr
    assert "node1" in cluster.wait_for(submit_interactive(plain), "R")["exec_vnode"]
    assert cluster.wait_for(cluster.submit("true"))["Exit_status"] == "0"
    assert "not started" not in cluster.log("server")

    previous.stop(cluster, "node2")
    cluster.up()
    started = cluster.wait_for(job, "R")
    assert (started["exec_vnode"], started["run_count"]) == ("(node2:ncpus=1)", "1")
