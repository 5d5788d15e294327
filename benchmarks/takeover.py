"""How long a takeover takes: from the fault until the standby leads, accepts a job, and has run it.

Run it as root from the top of the checkout: python -m benchmarks.takeover [ROUNDS]
"""

import statistics
import subprocess
import sys
import tempfile
import time

from tests.site.hosts import Network
from tests.site.site import Site
from tests.support.waiting import until

SUBMIT = "qsub -W block=true -o /dev/null -e /dev/null -- /bin/true"


def take_over(site, leader, fault):
    successor = site.standby if leader is site.head else site.head
    led, began = successor.log("server").count("started with"), time.time()
    if fault == "unplugged":
        site.network.plug(leader, "down")
    else:
        leader.signal("server", {"killed": "KILL", "frozen": "STOP"}[fault])
    script = f"{SUBMIT} | {{ read id; date +%s.%N; cat; }}; date +%s.%N"
    with subprocess.Popen(site.nodes[0].command(script, "alice"), stdout=subprocess.PIPE) as submitting:
        site.await_leader(successor, led + 1)
        times = [float(moment) - began for moment in (time.time(), *submitting.stdout.read().split())]
    site.network.plug(leader, "up")
    leader.attempt("kill -KILL $(cat /var/spool/pbs/server_priv/server.lock)")
    until(lambda: not leader.runs("server"))
    stood_by = leader.log("server").count("standing by")
    leader.start("server")
    site.await_standby(leader, stood_by + 1)
    time.sleep(3)  # for the MOMs and schedulers to find the new standby
    return times


def main():
    rounds = int(sys.argv[1]) if sys.argv[1:] else 3
    with tempfile.TemporaryDirectory() as folder:
        network = Network(folder, ["db", "head", "standby", "n1"])
        try:
            network.boot()
            site = Site(network)
            site.set_up()
            servers = [site.head, site.standby]
            for fault in "killed", "frozen", "unplugged":
                results = []
                for _ in range(rounds):
                    results.append(take_over(site, servers[0], fault))
                    servers.reverse()
                figures = [
                    f"{statistics.median(s):.1f} s (at most {max(s):.1f})" for s in zip(*results, strict=True)
                ]
                print("{:10} leads after {}, accepted after {}, run after {}".format(fault, *figures))
        finally:
            network.power_off()


if __name__ == "__main__":
    main()
