"""A cluster on the hosts db, head, standby and any further ones, which are its nodes."""

import json
from concurrent.futures import ThreadPoolExecutor

from pbspy.trust.layout import DEFAULT_LEASE_SECONDS
from tests.site.hosts import PBS_HOME
from tests.support.waiting import until

MOUNT_ACCOUNTING = f"""mkdir -p {PBS_HOME}/server_priv/accounting
mount --bind /run/shared/accounting {PBS_HOME}/server_priv/accounting"""


class Site:
    def __init__(self, network):
        self.network = network
        self.db, self.head, self.standby, *self.nodes = network.hosts.values()
        self.tokens = []

    def set_up(self, lease=DEFAULT_LEASE_SECONDS):
        head, standby = self.head, self.standby
        self.network.start_munge(head, standby, *self.nodes)
        url = self.network.start_postgres(self.db)
        head.run(f"{MOUNT_ACCOUNTING}; pbspy init --db {url} --secondary standby")
        head.run(f"echo PBSPY_LEASE_SECONDS={lease} >> /etc/pbs.conf")
        head.start("server", "sched")
        until(lambda: head.attempt("qstat -B").returncode == 0, "the server")
        names = " ".join(node.name for node in self.nodes)
        self.tokens += head.run(f"pbspy invite --server standby; pbspy invite {names}").split()

        def join_standby():
            standby.run(f"{MOUNT_ACCOUNTING}; pbspy join", input=self.tokens[0])
            standby.start("server", "sched")

        def join_node(node):
            node.run(
                f"pbspy join; echo '$usecp *:/home /home' >> {PBS_HOME}/mom_priv/config", input=self.tokens[1]
            )
            node.start("mom")

        with ThreadPoolExecutor() as pool:
            for joining in [
                pool.submit(join_standby),
                *(pool.submit(join_node, node) for node in self.nodes),
            ]:
                joining.result()
        until(lambda: {node["state"] for node in self.node_status().values()} == {"free"}, "the nodes")
        head.run("qmgr -c 'set node @default resources_available.ncpus = 4'")
        self.await_standby(standby)

    def await_standby(self, host, times=1):
        until(lambda: host.log("server").count("standing by") >= times, f"{host.name} to stand by")

    def node_status(self):
        return json.loads(self.nodes[0].run("pbsnodes -a -F json"))["nodes"]

    def job(self, job_id):
        return json.loads(self.nodes[0].run(f"qstat -xf -F json {job_id}"))["Jobs"][job_id]

    def finished(self, job_id):
        return until(lambda: (job := self.job(job_id))["job_state"] == "F" and job, f"{job_id} to finish")

    def await_leader(self, host, times):
        until(lambda: host.log("server").count("started with") >= times, f"{host.name} to lead")

    def run_a_job(self):
        """At once, so that it meets whatever takeover is under way."""
        job_id = self.nodes[1].run("qsub -o /dev/null -e /dev/null -- /bin/true", "bob")
        assert job_id.endswith(".head")
        assert self.finished(job_id)["Exit_status"] == 0
        return job_id
