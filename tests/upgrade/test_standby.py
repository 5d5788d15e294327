"""The leader knows its standby's release, for an old one cannot take over once the upgrade is finalised."""

import subprocess
import sys
from contextlib import contextmanager

from pbspy.model.software import RELEASE
from pbspy.trust.layout import SHARED_MARK
from tests.upgrade import previous

SERVER = """
import asyncio, pathlib, sys
try:
    from pbspy.server.commits.failover import Election
except ModuleNotFoundError:
    from pbspy.server.failover import Election  # where the previous release has it

async def serve():
    election = Election({"PBSPY_LEASE_SECONDS": "15"}, pathlib.Path(sys.argv[1]), sys.argv[2])
    leading = asyncio.create_task(election.lead(await election.win()))
    told = ""
    while not leading.done():
        if told != election.standby_release:
            told = election.standby_release
            print(told, flush=True)
        await asyncio.sleep(0.05)

asyncio.run(serve())
"""


def test_the_leader_knows_the_release_of_its_standby(old, tmp_path, postgres_url):
    (tmp_path / SHARED_MARK).parent.mkdir()
    (tmp_path / SHARED_MARK).touch()

    @contextmanager
    def server(python):
        command = [python, "-P", "-c", SERVER, tmp_path, postgres_url]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    with server(sys.executable) as leader:
        assert leader.stdout.readline() == "None\n"
        for python, release in (old / "python", previous.RELEASE), (sys.executable, RELEASE):
            with server(python):
                assert leader.stdout.readline() == f"{release}\n"
            assert leader.stdout.readline() == "None\n"
