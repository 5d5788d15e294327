# dask-jobqueue==0.9.0 dask==2026.11.0 distributed==2026.11.0
"""Two Dask workers arrive as PBS jobs, add up squares, and are cancelled."""

import os
import subprocess
import tempfile
import time

from dask_jobqueue import PBSCluster
from distributed import Client


def main(tmp):
    os.chdir(tmp)
    cluster = PBSCluster(
        queue="workq",
        account="demo",
        cores=1,
        processes=1,
        memory="600MB",
        walltime="00:02:00",
        log_directory=tmp,
        local_directory=tmp,
        nanny=False,
        worker_extra_args=["--host", "127.0.0.1", "--no-dashboard"],
        scheduler_options={"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2, timeout=55)
        total = client.submit(sum, client.map(lambda n: n * n, range(100))).result(15)
        ids = set(client.run(lambda: os.environ["PBS_JOBID"]).values())
    assert total == 328350, total
    assert len(ids) == 2, ids
    # Dask cancels by bare sequence number. The logs land in a directory, as JOBID.OU and JOBID.ER.
    logs = [job + suffix for job in ids for suffix in (".OU", ".ER")]
    deadline = time.monotonic() + 15
    while ids & set(subprocess.check_output(["qselect"], text=True).split()):
        assert time.monotonic() < deadline, "workers outlived the cluster"
        time.sleep(0.5)
    assert all(map(os.path.exists, logs)), os.listdir()
    print("ok", total, sorted(ids))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
