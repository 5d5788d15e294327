# batchspawner==1.3.0 jupyterhub==6.1.1
"""JupyterHub's PBSSpawner starts a stand-in server, finds its host and stops it. Needs job_history_enable."""

import asyncio
import getpass
import os
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

from batchspawner import JobStatus, PBSSpawner


class Spawner(PBSSpawner):
    def get_env(self):  # there is no hub to supply the usual variables
        keep = {key: os.environ[key] for key in ("PATH", "PBS_CONF_FILE") if key in os.environ}
        return {**keep, "SEED": "21", "SCOPES": "access:servers!user=a, read:users"}

    def cmd_formatted_for_batch(self):
        return f'printf "%s\\n" $((SEED * 2)) "$SCOPES" > {self.req_homedir}/answer; sleep 80'


async def main(folder):
    spawner = Spawner(
        user=SimpleNamespace(name=getpass.getuser()),
        exec_prefix="",
        req_homedir=folder,
        req_queue="workq",
        req_nprocs="1",
        req_memory="200mb",
        req_runtime="00:02:00",
    )
    job = await spawner.submit_batch_script()
    while (status := await spawner.query_job_status()) == JobStatus.PENDING:
        await asyncio.sleep(0.5)
    assert status == JobStatus.RUNNING, spawner.job_status
    host = spawner.state_gethost()
    assert host, spawner.job_status
    answer = Path(folder, "answer")
    while not (answer.exists() and answer.read_text()):
        await asyncio.sleep(0.2)
    assert answer.read_text().splitlines() == ["42", spawner.get_env()["SCOPES"]], answer.read_text()
    await spawner.stop()
    assert await spawner.poll() == 1
    while job in subprocess.check_output(["qselect"], text=True).split():  # let the output arrive
        await asyncio.sleep(0.2)
    print("ok", job, host)


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as tmp:
    os.chdir(tmp)
    asyncio.run(asyncio.wait_for(main(tmp), 85))
