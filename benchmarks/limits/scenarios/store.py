"""The store, the history, mail and the server's hooks."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import msgspec

from benchmarks import rig
from benchmarks.limits.measure import Meter, scenario, until_resting
from pbspy.ifl import Client, protocol
from pbspy.model.indices import IndexSet
from pbspy.model.job import Array, Job
from pbspy.model.record import replace
from pbspy.server.commits.archive import decode_job
from pbspy.server.core.state import Numbers
from pbspy.server.notify.mailer import MAX_UNSENT
from pbspy.server.store import NO_INDEX, Batch, Finished, open_store

HELD = rig.QUIET | {"Hold_Types": "u"}
ROWS_AT_ONCE = 5000
_encode = msgspec.msgpack.encode


def long_script(size: int) -> bytes:
    return b"exit 1\n".ljust(size, b"#")


def import_hook(cluster: rig.Cluster, client: Client, event: str, script: str) -> None:
    client.manage(protocol.VERB_CREATE, protocol.OBJECT_HOOK, "measured", {"event": event, "alarm": "600"})
    (cluster.folder / "hook.py").write_text(script)
    cluster.run("qmgr", "-c", "import hook measured application/x-python default hook.py")


@contextmanager
def stored_jobs(cluster: rig.Cluster, client: Client) -> Iterator[tuple[Job, list[Job]]]:
    """Gives a finished job to copy, and a list of jobs to put into the store while the cluster is down."""
    client.wait(client.submit(rig.QUIET, rig.SCRIPT))
    client.close()
    cluster.down()
    with closing(open_store(cluster.home.server_priv, None)) as store:
        jobs: list[Job] = []
        yield decode_job(store.history((-1, NO_INDEX), 1, subjobs=False)[0][1]), jobs
        for start in range(0, len(jobs), ROWS_AT_ONCE):
            batch = Batch()
            for job in jobs[start : start + ROWS_AT_ONCE]:
                if job.ended is None:
                    batch.records["job", job.id] = _encode(job)
                else:
                    row = Finished(
                        job.owner, job.project, job.queue, job.ended, job.exit_status, _encode(job)
                    )
                    batch.history[job.key] = row
            store.commit(batch)
        numbers = Numbers(reserved=max(job.number for job in jobs) + 1)
        store.commit(Batch({("numbers", numbers.name): _encode(numbers)}))
    cluster.up()


def numbered(model: Job, number: int) -> Job:
    return replace(model, id=f"{number}.{model.server}", number=number, rank=number)


def waiting(model: Job) -> Job:
    return replace(model, state="H", holds="u", run=None, ended=None, exit_status=None, attempts=0)


@scenario("Bytes of a script that is stored, run and fetched for a retry", 100 << 20)
def script_through_the_store(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with meter.running():
        job = client.submit(rig.QUIET, long_script(size))
        client.wait(job)
        answer = client.call("resubmission", json.dumps({"job": job}))
    rig.require("the script came back", len(answer) > size, True)


@scenario("Bytes of a script that a job_submit hook sees", 100 << 20)
def script_through_a_hook(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    import_hook(cluster, client, "job_submit", "pass")
    with meter.running():
        client.submit(HELD, long_script(size))


@scenario("Bytes of a hook that is imported", 2 << 20)
def hook_import(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with meter.running():
        import_hook(cluster, client, "queuejob", "x = [1, 2, 3]\n" * (size // 14))
        client.submit(HELD, rig.SCRIPT)


@scenario("Jobs in the store that a hook reads", 200_000)
def hook_reads(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with stored_jobs(cluster, client) as (model, jobs):
        jobs += (numbered(waiting(model), number) for number in range(1, size + 1))
    import_hook(cluster, client, "queuejob", "import pbs\nfor job in pbs.server().jobs(): pass")
    with meter.running():
        client.submit(HELD, rig.SCRIPT)


@scenario("Jobs that are submitted to the store, with garbage collection", 200_000)
def garbage_collection(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    def submit_some(_: int) -> None:
        with cluster.connect() as own:
            for number in range(size // 8):
                own.submit(HELD | {"Resource_List.walltime": str(60 + number)}, rig.SCRIPT)

    with meter.running(), ThreadPoolExecutor(8) as pool:
        list(pool.map(submit_some, range(8)))


@scenario("Finished jobs in the store that 50 queries search, and that are then purged", 200_000)
def history(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    def search(_: int) -> None:
        with cluster.connect() as own:
            own.call("history", json.dumps({"limit": 500}))
            own.call("history", json.dumps({"failed": True}))

    with stored_jobs(cluster, client) as (model, jobs):
        now = int(time.time())
        jobs += (replace(numbered(model, number), ended=now - number) for number in range(1, size + 1))
    with meter.running(), ThreadPoolExecutor(50) as pool:
        list(pool.map(search, range(50)))
        rig.set_server(client, job_history_enable=False)


@scenario("Subjobs in the store of a finished array that is summed up and erased", 1_000_000)
def erased_array(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with stored_jobs(cluster, client) as (model, jobs):
        # Irregular, so that the failures do not pack into one range.
        failed = IndexSet.of(*(index for index in range(size) if index % 7 in (0, 1, 3)))
        indices = Array(f"0-{size - 1}", IndexSet.parse(f"0-{size - 1}"), IndexSet(), failed=failed)
        array = replace(model, id=f"1[].{model.server}", number=1, array=indices, run=None)
        subjob = replace(array, array=None, variables=b"")
        jobs += [array, *(replace(subjob, id=array.subjob_id(index), index=index) for index in range(size))]
    with meter.running():
        client.call("summary", json.dumps({"job": array.id}))
        client.delete_job(array.id, "deletehist")
        rig.until("the subjobs to go", lambda: client.status_server().as_dict()["total_jobs"] == "1", 0.5)


@scenario("Letters of one user, each to 100 addresses of mail", 10_000)
def mail(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    sent, mailer = cluster.folder / "sent", cluster.folder / "mailer"
    mailer.write_text(f"#!/bin/sh\nprintf . >>{sent}\n")
    mailer.chmod(0o755)
    sent.touch()
    rig.set_server(client, mailer=mailer)
    addresses = ",".join(f"user{number}@example.org" for number in range(100))
    first = client.submit(HELD, rig.SCRIPT)
    for _ in range(size):
        client.submit(rig.QUIET | {"depend": f"afterok:{first}", "Mail_Users": addresses}, rig.SCRIPT)
    with meter.running():
        client.delete_job(first)
        rig.until("the letters", lambda: sent.stat().st_size >= size, 0.2)


@scenario("Letters of a hundred users that wait for a mailer that hangs", MAX_UNSENT)
def unsent_mail(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    """A tenth more are written, which at the limit push others out."""
    called, mailer = cluster.folder / "called", cluster.folder / "mailer"
    mailer.write_text(f"#!/bin/sh\ntouch {called}\nwhile [ -e {called} ]; do sleep 2; done\n")
    mailer.chmod(0o755)
    with stored_jobs(cluster, client) as (model, jobs):
        for number in range(1, size + size // 10 + 1):
            jobs.append(replace(numbered(waiting(model), number), owner=f"user{number % 100}"))
    rig.set_server(client, mailer=mailer)
    until_resting(cluster)
    with meter.running():
        client.delete_jobs([job.id for job in jobs])
        rig.drain(client, pause=0.2)
    rig.require("the mailer was called", called.exists(), True)
