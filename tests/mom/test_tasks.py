"""Jobs on several nodes: TM, pbsdsh, pbs_tmrsh and pbs_attach."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from pbspy.ifl import protocol, tm
from pbspy.link import channel
from pbspy.model import orders
from pbspy.model.record import replace
from pbspy.model.run import Phase
from pbspy.mom.tm.sisters import Answer, Ask
from tests.support.machine import unavailable
from tests.support.waiting import until

BOTH = ("n1", "n2")


@pytest.fixture(scope="module")
def pair(rig):
    rig.start_mom("n2")
    return rig


def written(path):
    return until(lambda: path.exists() and path.read_text().strip())


def test_pbsdsh_reaches_every_line_of_the_node_file_and_output_comes_in_order(pair):
    script = """
        pbsdsh -s -- sh -c 'echo "node $PBS_NODENUM.$PBS_VNODENUM"; echo $PBS_TASKNUM >&2'
        pbsdsh -n 2 -- sh -c 'exit 3'
        pbsdsh -c 4 -- echo copy
        pbs_tmrsh n2 -n printf '[%s]\\n' 'two words'
        pbs_tmrsh -x n2 'X=1; echo "shell $X"; exit 4'; echo $?
        pbs_tmrsh n3 true 2>&1; echo $?
    """
    job, _ = pair.run(script, moms=("n1", "n1", "n2"))
    assert pair.output(job).splitlines() == [
        *["node 0.0", "node 0.1", "node 1.2", "pbsdsh: task 0x00000000 exit status 3", *["copy"] * 4],
        *["[two words]", "shell 1", "4", f"pbs_tmrsh: host n3 is not a node of job {job.id}", "255"],
    ]
    assert len(set(pair.output(job, "err").split())) == 3


def test_a_task_that_is_not_waited_for_is_counted_heard_and_killed(pair):
    task = f"""{sys.executable} -S -c 'b"x" * (60 << 20)'; seq 100000; echo $$ > task.pid; exec sleep 100"""
    (pair.work / "task.sh").write_text(task)
    job, _ = pair.run("pbsdsh -o -n 1 sh task.sh; until [ -s task.pid ]; do sleep 0.05; done", moms=BOTH)
    assert pair.output(job).split() == [str(n) for n in range(1, 100001)]
    sister = pair.reached(job, Phase.EXITED, "n2")
    assert sister.exit_status is None
    assert sister.usage.mem > 60 << 20
    assert not os.path.exists(f"/proc/{written(pair.work / 'task.pid')}")


def test_tasks_survive_a_restart_of_both_moms(pair):
    task = "echo before; echo up > up; until [ -e go ]; do sleep 0.05; done; echo after; exit 6"
    job = pair.start(f"pbs_tmrsh n2 '{task}'; echo $?; pbs_tmrsh n2 echo again", moms=BOTH)
    until(lambda: written(pair.home / f"n1/spool/{job.id}.OU"))
    # A spawn fails if the MOM that was asked dies, so let pbs_tmrsh have the answer first.
    pair.run("pbs_tmrsh n2 true", moms=BOTH)
    for name in BOTH:
        pair.kill_mom(name)
    (pair.work / "go").touch()
    pair.start_mom(*BOTH)
    pair.finish(job)
    assert pair.output(job) == "before\nafter\n6\nagain\n"


def test_a_spawn_that_meets_a_restart_of_the_sister_goes_through(pair):
    job = pair.start("echo $PBS_MOMPORT $PBS_JOBCOOKIE > $PBS_JOBID; exec sleep 100", moms=BOTH)
    port, cookie = written(pair.work / job.id).split()
    session = tm.TmSession(int(port), job.id, cookie, 1)
    session.wait(session.spawn(1, ["true"], {}))
    pair.moms["n2"].send_signal(signal.SIGSTOP)
    lost = session.spawn(1, ["echo", "once"], {})
    session.wait(session.spawn(0, ["true"], {}))  # so the first MOM has passed the other on
    pair.kill_mom("n2")
    pair.start_mom("n2")
    assert session.wait(session.obit(1, session.wait(lost).unsigned())).integer() == 0
    pair.send(orders.Stop(job.run_id))
    pair.finish(job)
    assert pair.output(job) == "once\n"


def test_a_spawn_that_is_repeated_because_its_answer_was_lost_starts_one_task(pair):
    job = pair.start("exec sleep 100", moms=BOTH)
    pair.reached(job, Phase.RUNNING)

    async def ask(*question):
        link = await channel.connect(pair.hellos["n2"].address, "sister")
        with closing(link):
            link.send(Ask(0, job.run_id, json.dumps(question)))
            return json.loads((await link.receive(Answer)).value)

    spawn = "spawn", "ticket", ["echo", "once"], {}, {"PBS_NODENUM": "1"}
    task = asyncio.run(ask(*spawn))
    pair.kill_mom("n2")
    pair.start_mom("n2")
    assert asyncio.run(ask(*spawn)) == task
    assert asyncio.run(ask("tasks")) == [task]
    assert asyncio.run(ask("obit", task)) == 0
    pair.send(orders.Stop(job.run_id))
    pair.finish(job)
    assert pair.output(job) == "once\n"


def test_releasing_a_node_rewrites_the_node_file(pair):
    job = pair.start('while grep -q n2 "$PBS_NODEFILE"; do sleep 0.05; done; cat "$PBS_NODEFILE"', moms=BOTH)
    pair.reached(job, Phase.RUNNING)
    pair.send(orders.Amend(replace(job, run=replace(job.run, seats=job.run.seats[:1]))))
    pair.finish(job)
    assert pair.output(job) == "n1\n"


def test_tm_needs_the_cookie_and_shrugs_off_bad_input(pair):
    job = pair.start("echo $PBS_MOMPORT $PBS_JOBCOOKIE > door; exec sleep 100", moms=BOTH)
    port, cookie = written(pair.work / "door").split()
    with pytest.raises(tm.TmError, match="no such job"):
        tm.TmSession(int(port), job.id, "0" * 32, 1).nodes()
    for junk in b"not a packet at all", protocol.packet(b"+2+2x"), b"PKTV1\0\0\xff\xff\xff\xff":
        with socket.create_connection(("127.0.0.1", int(port))) as caller:
            caller.sendall(junk)
            assert caller.recv(1) == b""
    session = tm.TmSession(int(port), job.id, cookie, 1)
    assert session.nodes() == [0, 1]
    with pytest.raises(tm.TmError):
        session.wait(session.spawn(2, ["true"], {}))
    with pytest.raises(tm.TmError):
        session.wait(session.obit(1, 999))
    task = session.wait(session.spawn(1, ["sleep", "100"], {})).unsigned()
    session.wait(session.signal(1, task, 10))
    assert session.wait(session.obit(1, task)).integer() == 256 + 10
    pair.send(orders.Stop(job.run_id))
    pair.finish(job)


def test_an_attached_process_is_counted_and_ends_with_the_job(pair):
    job = pair.start("echo $PBS_MOMPORT > port; until [ -e attached ]; do sleep 0.05; done")
    program = "import time; held = b'x' * (60 << 20); open('attached', 'w'); time.sleep(100)"
    attach = [Path(sys.executable).with_name("pbs_attach"), "-m", written(pair.work / "port"), "-j"]
    refused = subprocess.run([*attach, "999.srv", "true"], capture_output=True, text=True)
    assert (refused.returncode, refused.stderr) == (1, "pbs_attach: tm_attach: no such job, node or task\n")
    outsider = subprocess.Popen([*attach, job.id, sys.executable, "-S", "-c", program], cwd=pair.work)
    assert pair.finish(job).usage.mem > 60 << 20
    assert outsider.wait() == -9


def test_pbsdsh_outside_a_job():
    done = subprocess.run(
        [Path(sys.executable).with_name("pbsdsh"), "true"], env={}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (1, "pbsdsh: not executing under PBS\n")


RANKS = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
int main(int argc, char **argv) {
    int rank, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    while (rank == 1 && clock() < CLOCKS_PER_SEC) {}
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("rank %d sum %d\n", rank, sum);
    return MPI_Finalize();
}
"""


def test_mpich_starts_its_ranks_through_the_sister(pair):
    if not shutil.which("mpicc.mpich"):
        unavailable("MPICH is not installed")
    (pair.work / "ranks.c").write_text(RANKS)
    subprocess.run(["mpicc.mpich", "-o", "ranks", "ranks.c"], cwd=pair.work, check=True)
    launch = (
        'mpiexec.mpich -launcher rsh -launcher-exec "$(command -v pbs_tmrsh)" -localhost 127.0.0.1 ./ranks'
    )
    job, report = pair.run(launch, moms=BOTH)
    assert report.exit_status == 0, pair.output(job, "err")
    assert sorted(pair.output(job).splitlines()) == ["rank 0 sum 1", "rank 1 sum 1"]
    assert pair.reached(job, Phase.EXITED, "n2").usage.cput >= 1
