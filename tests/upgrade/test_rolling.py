"""A cluster of the previous release is upgraded one daemon at a time, under running jobs."""

import hashlib
import json
import re
import subprocess
from pathlib import Path

from pbspy.model.software import RELEASE
from pbspy.model.values import parse_duration
from tests.support.waiting import until
from tests.upgrade import previous

# It uses a second of cpu time, and then starts a task on each of its nodes for each file `ask.*`.
LONG_JOB = """
cd "$PBS_O_WORKDIR"
echo begun
(ulimit -t 1; while :; do :; done) 2>/dev/null
while [ ! -e finish ]; do
    for step in ask.*; do
        answer="$PBS_JOBID.${step#ask.}"
        if [ -e "$step" ] && [ ! -e "$answer" ]; then
            %(pbsdsh)s -- /bin/sh -c 'echo "$0 task $PBS_NODENUM"' "${step#ask.}" && touch "$answer"
        fi
    done
    sleep 0.2
done
exit 7
"""
PLACES = {
    "node1": "1:vnode=node1",
    "node2": "1:vnode=node2",
    "from node1": "1:vnode=node1+1:vnode=node2",
    "from node2": "1:vnode=node2+1:vnode=node1",
}
LASTING = ("job_state", "exec_vnode", "session_id", "stime", "run_count")


def usage(job):
    return [parse_duration(job.get(f"resources_used.{name}", "0")) for name in ("cput", "walltime")]


def has_not_shrunk(now, before):
    return all(new >= old for new, old in zip(usage(now), usage(before), strict=True))


class Workload:
    def __init__(self, cluster, old):
        self.cluster, self.old = cluster, old
        self.steps = []
        script = LONG_JOB % {"pbsdsh": old / "pbsdsh"}
        self.long = {place: self.submit(script, place) for place in ("node1", "from node1", "from node2")}
        self.doomed = self.submit("sleep 1000", "from node2")
        self.held = cluster.run(old / "qsub", "-h", input="echo released").stdout.strip()
        self.follower = cluster.submit("echo followed", "-W", f"depend=afternotok:{self.long['node1']}")
        until(lambda: all(usage(cluster.job(job))[0] >= 1 for job in self.long.values()), "cpu time")
        self.seen = {job: cluster.job(job) for job in self.long.values()}

    def submit(self, script, place):
        return self.cluster.run(
            self.old / "qsub", "-l", f"select={PLACES[place]}", input=script
        ).stdout.strip()

    def check(self, step):
        """The long jobs are as they were and can start tasks, and new jobs run on any nodes."""
        cluster = self.cluster
        self.steps.append(step)
        (cluster.work / f"ask.{step}").touch()
        script = "pbsdsh -- /bin/sh -c 'echo task $PBS_NODENUM'"
        fresh = {place: self.submit(script, place) for place in PLACES}
        for place, job in fresh.items():
            tasks = ["task 0", "task 1"] if place.startswith("from") else ["task 0"]
            assert sorted(cluster.output(job).splitlines()) == tasks, (step, place)
            assert (cluster.job(job)["Exit_status"], cluster.job(job)["run_count"]) == ("0", "1")
        for job, before in self.seen.items():
            until((cluster.work / f"{job}.{step}").exists, f"the tasks of {job} after {step}")
            now = self.seen[job] = cluster.job(job)
            assert [now[name] for name in LASTING] == [before[name] for name in LASTING]
            assert now["job_state"] == "R" and has_not_shrunk(now, before)
        assert [cluster.job(job)["job_state"] for job in (self.held, self.follower)] == ["H", "H"]

    def finish(self):
        cluster = self.cluster
        (cluster.work / "finish").touch()
        for place, job in self.long.items():
            numbers = (0, 1) if place.startswith("from") else (0,)
            lines = ["begun", *(f"{step} task {number}" for step in self.steps for number in numbers)]
            assert sorted(cluster.output(job).splitlines()) == sorted(lines)
            ended = cluster.job(job)
            assert (ended["Exit_status"], ended["run_count"]) == ("7", "1")
            assert has_not_shrunk(ended, self.seen[job])
            assert [record.kind for record in cluster.accounting("SRE", job)] == ["S", "E"]
        cluster.run("qrls", self.held)
        assert cluster.output(self.held) == "released\n"
        assert cluster.output(self.follower) == "followed\n"


def test_a_cluster_is_upgraded_under_running_jobs(old, make_old_cluster):
    cluster = make_old_cluster(nodes=2)
    work = Workload(cluster, old)
    daemons = ["server", "scheduler", "node1", "node2"]
    for at, daemon in enumerate(daemons):
        previous.stop(cluster, daemon)
        said = cluster.up().stdout
        assert ("Finalised the upgrade" in said) == (daemon == daemons[-1])
        assert [name for name in daemons if previous.runs_from(cluster.pid(name), old)] == daemons[at + 1 :]
        work.check(daemon)
        expected = {name: RELEASE if name in daemons[: at + 1] else previous.RELEASE for name in daemons}
        status = cluster.run("pbspy", "status").stdout
        assert dict(re.findall(r"^(\w+) .*; pbspy ([\d.]+)", status, re.MULTILINE)) == expected
        nodes = json.loads(cluster.run("pbspy", "nodes", "--json").stdout)
        assert [node["mom_release"] for node in nodes] == [expected["node1"], expected["node2"]]
    assert re.findall(rf"(\d) job\(s\) still under {previous.RELEASE}", status) == ["4", "3"]

    # The supervisors are still the old ones, and obey the new MOMs.
    cluster.run("qalter", "-l", "walltime=2:00:00", work.doomed)
    cluster.run("qsig", "-s", "suspend", work.doomed)
    cluster.wait_for(work.doomed, "S")
    cluster.run("qsig", "-s", "resume", work.doomed)
    cluster.wait_for(work.doomed, "R")
    cluster.run("qmsg", "-O", "a word", work.doomed)
    cluster.run("qdel", work.doomed)
    assert "a word" in cluster.output(work.doomed)
    assert cluster.job(work.doomed)["Exit_status"] == "271"
    work.finish()
    until(lambda: "still under" not in cluster.run("pbspy", "status").stdout, "the old supervisors to go")
    for daemon in daemons:
        assert "bad message" not in cluster.log(daemon) and "internal error" not in cluster.log(daemon)


def test_the_archive_is_the_released_code():
    """Git names a file by a hash of its content, so a checkout with the commit can tell."""
    names = {
        name: hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
        for name, content in previous.archived_files().items()
    }
    listing = "".join(f"{digest} {name}\n" for name, digest in sorted(names.items()))
    assert hashlib.sha256(listing.encode()).hexdigest() == previous.LISTING_DIGEST

    command = f"git ls-tree -r {previous.COMMIT} pbspy plugins pyproject.toml"
    tree = subprocess.run(command, shell=True, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    if tree.returncode == 0:
        assert {line.split()[3]: line.split()[2] for line in tree.stdout.splitlines()} == names
