"""The command lines of workflow tools that have no driver, and what each reads from the answers."""

import json
import re
import time

import pytest

from tests.support.waiting import until


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster(nodes=2)


def shell(cluster, line):
    return cluster.run("bash", "-o", "pipefail", "-c", line).stdout


def test_myqueue(cluster):
    folder = cluster.work / "task"
    folder.mkdir()
    options = ["-N", "shell:echo", "-l", "walltime=0:01:00", "-l", "nodes=1:ppn=1", "-d", folder]
    job = cluster.submit("pwd", "-h", *options)
    number = job.partition(".")[0]
    rows = [line for line in shell(cluster, 'qstat -u "$(id -un)"').splitlines() if line[:1].isdigit()]
    assert number in [row.partition(".")[0] for row in rows]
    cluster.run("qrls", number)
    assert cluster.output(job) == f"{folder}\n"


def test_nextflow(cluster):
    script = "#PBS -o log -j oe\n#PBS -l select=1:ncpus=2:mem=100mb\n#PBS -l select=1:ncpus=3\ntrue\n"
    (cluster.work / ".command.run").write_text(script)
    [job] = cluster.run("qsub", "-h", "-N", "nf-align", ".command.run").stdout.splitlines()
    assert cluster.job(job)["Resource_List.ncpus"] == "2"
    servers = "$(qstat -B | grep -E -v '(^Server|^---)' | awk -v ORS=' ' '{print \"@\"$1}')"
    for operands in "workq", servers, "-1", "-1 workq":
        states = shell(cluster, f"qstat -f {operands} | grep -E '(Job Id:|job_state =)'")
        assert f"Job Id: {job}\n    job_state = H\n" in states
    cluster.run("qdel", job)


def test_open_ondemand(cluster):
    start = time.strftime("%Y%m%d%H%M.%S", time.localtime(time.time() + 86400))
    first = cluster.submit("true", "-h")
    options = f"-h -N sys/dashboard/sys/jupyter -S /bin/bash -o out -a {start} -A lab -l select=1:ncpus=1"
    options += f" -v K=V -j oe -J 1-2 -W depend=afterany:{first}"
    array = cluster.submit("true", *options.split())
    text = cluster.run("qstat", "-f", "-t", array).stdout.replace("\n\t", "")
    subjobs = [array.replace("[]", f"[{index}]") for index in (1, 2)]
    assert re.findall(r"^Job Id: (.*)", text, re.M) == [array, *subjobs]
    assert re.search(r"^    Job_Owner = \S+@\S+$", text, re.M)
    assert array in shell(cluster, 'qselect -u "$(id -un)"').split()
    assert set(subjobs) <= set(cluster.run("qselect", "-T").stdout.split())
    for command in "qrls", "qhold", "qdel":
        cluster.run(command, array)
    nodes = json.loads(cluster.run("pbsnodes", "-aSj", "-F", "json").stdout)["nodes"]
    assert {node["ncpus f/t"].partition("/")[2] for node in nodes.values()} == {"4"}
    cluster.run("qdel", first)


def test_hyperqueue(cluster):
    script = "#PBS -l select=2\n#PBS -l place=scatter,walltime=00:10:00\n"
    # Usage shows once the server has heard of the start, and a script can outrun that news.
    script += "until qstat -f $PBS_JOBID | grep -q 'substate = 42'; do sleep 0.1; done\n"
    script += (
        "qstat -f $PBS_JOBID -F json > $PBS_O_WORKDIR/inside\npbsdsh -- bash -c 'echo $PBS_ENVIRONMENT'\n"
    )
    ran, held = cluster.submit(script), cluster.submit("true", "-h")
    assert cluster.output(ran) == "PBS_BATCH\nPBS_BATCH\n"
    inside = json.loads((cluster.work / "inside").read_text())["Jobs"][ran]
    assert inside["Resource_List"]["walltime"] == "00:10:00"
    assert re.fullmatch(r"\d\d:\d\d:\d\d", inside["resources_used"]["walltime"])
    jobs = json.loads(cluster.run("qstat", "-f", ran, "-f", held, "-F", "json", "-x").stdout)["Jobs"]
    assert list(jobs) == [ran, held]
    assert jobs[ran]["Exit_status"] == 0
    assert time.strptime(jobs[ran]["stime"], "%a %b %d %H:%M:%S %Y")
    cluster.run("qdel", held)


def test_batchtools(cluster):
    script = "#PBS -l walltime=60,nodes=1:ppn=2,vmem=500M\n#PBS -t 1-2\n#PBS -o job.log\necho $PBS_ARRAYID\n"
    cluster.qmgr("set queue workq started = false")
    array = cluster.submit(script)
    assert shell(cluster, 'qselect -u "$(id -un)" -s QW').split() == [array]
    assert shell(cluster, 'qselect -u "$(id -un)" -s EHRT') == ""
    cluster.qmgr("set queue workq started = true")
    cluster.wait_for(array)
    assert (cluster.work / "job.log-2").read_text() == "2\n"
    assert (cluster.work / f"STDIN.e{array.partition('[')[0]}.2").exists()


def test_an_outage_never_looks_like_an_unknown_job(make_cluster):
    cluster = make_cluster()
    job = cluster.submit("true", "-h")
    cluster.kill("server")
    for command in ["qstat"], ["qstat", "-xf", "-F", "json"], ["qdel"], ["qhold"], ["qrls"], ["qsig"]:
        done = cluster.run(*command, job, check=False)
        assert done.returncode not in (0, 35, 153)
        assert "cannot connect to server" in done.stderr
        assert "Unknown Job Id" not in done.stderr
    done = cluster.run("qstat", "-f", "-F", "json", job, check=False)
    assert done.returncode == 255
    assert "cannot connect to server" in done.stderr
    assert "Jobs" not in json.loads(done.stdout)
    cluster.up()
    until(lambda: cluster.job(job)["job_state"] == "H", "the job to be there")
