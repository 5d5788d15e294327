"""A MOM that hangs, while its host keeps the link alive."""

import os
import signal

from tests.support.waiting import until


def test_status_names_a_mom_that_hangs_until_it_goes_on(cluster):
    mom = cluster.pid("node1")
    os.kill(mom, signal.SIGSTOP)
    try:
        job = cluster.submit("true", "-l", "select=1:vnode=node1")
        with cluster.connect() as client:
            until(lambda: "does not answer" in client.call("health"), "the problem")
        status = cluster.run("pbspy", "status", check=False)
    finally:
        os.kill(mom, signal.SIGCONT)
    assert status.returncode == 1
    assert f"the MOM of node1 does not answer, so {job} has not begun there" in status.stdout
    assert cluster.wait_for(job)["Exit_status"] == "0"
    assert "problem" not in cluster.run("pbspy", "status").stdout
