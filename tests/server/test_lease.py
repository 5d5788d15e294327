"""The lease of a leader, on a real PostgreSQL."""

import subprocess
import sys
from contextlib import closing

from pbspy.server.store import connect
from pbspy.trust.layout import SHARED_MARK
from tests.support.waiting import until

LEAD = """
import asyncio, pathlib, sys
from pbspy.server.commits.failover import Election

async def lead():
    election = Election({}, pathlib.Path(sys.argv[1]), sys.argv[2])
    await election.lead(await election.win())

asyncio.run(lead())
"""
END_THE_BEATING_SESSION = """SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE locktype = 'advisory' AND mode = 'ShareLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


def test_a_leader_that_could_no_longer_be_deposed_steps_down(tmp_path, postgres_url):
    (tmp_path / SHARED_MARK).parent.mkdir()
    (tmp_path / SHARED_MARK).touch()
    command = [sys.executable, "-c", LEAD, tmp_path, postgres_url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as leader:
        try:
            with closing(connect(tmp_path, postgres_url)) as admin:
                until(lambda: admin.run(END_THE_BEATING_SESSION), "the leader to beat")
            assert "lost the database" in leader.communicate(timeout=30)[1]
        finally:
            leader.kill()
