"""Which of two servers leads. PostgreSQL's advisory lock decides, and the store's epoch fences the loser.

A leader that is frozen or cut off keeps its session, and with it the lock. So the leader commits twice a
second, and the standby ends a session that has been silent for the length of the lease.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import NoReturn

import psycopg
from psycopg.conninfo import make_conninfo

from pbspy.model.software import RELEASE, Software
from pbspy.server.commits.halt import halt
from pbspy.server.store import Batch, Store, StoreError, StoreInUse, StoreLost, open_store
from pbspy.server.store.postgres import Postgres
from pbspy.trust.layout import lease_seconds, unshared_accounting

BEAT_SECONDS = 0.5
WATCH_SECONDS = 0.2
LOADING_SECONDS = 120  # for a new leader to read its jobs, before it begins to beat
STUCK_SECONDS = 20  # for one piece of work on the event loop, or one commit

_WRITER_LOCK = int.from_bytes(b"pbspy")
# Plus the epoch. A leader holds this one, on a connection of its own, once it beats.
_BEATING_LOCK = int.from_bytes(b"beat") << 32
_WRITER = f"""
WITH held AS (
    SELECT pid, (classid::bigint << 32) | objid::bigint AS key FROM pg_locks
    WHERE locktype = 'advisory' AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
SELECT pid,
    CASE WHEN wait_event_type = 'Client' THEN extract(epoch FROM now() - state_change)::float8 ELSE 0 END,
    array(SELECT key FROM held)
FROM held JOIN pg_stat_activity USING (pid) WHERE key = {_WRITER_LOCK}"""

# A standby is known by the statement with which it watches. That of 0.1.0 does not name its release.
_STANDBY = "pbspy standby "
_WATCHERS = """
SELECT application_name FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid() AND position(?::text IN query) > 0"""

log = logging.getLogger(__name__)


class Election:
    def __init__(self, conf: Mapping[str, str], server_priv: Path, url: str | None) -> None:
        if url is None:
            raise StoreError("PBS_SECONDARY is set, but a standby needs PostgreSQL")
        if problem := unshared_accounting(server_priv):
            raise StoreError(problem)
        self._server_priv = server_priv
        self._url = url
        self._lease = lease_seconds(conf)
        with suppress(psycopg.Error):  # Connecting says what is wrong, without quoting the password.
            self._url = make_conninfo(url, tcp_user_timeout=STUCK_SECONDS * 1000, keepalives_idle=5)
        self._confirmed = self._loop_seen = 0.0
        self._resigned = threading.Event()
        self.standby_release: str | None = None  # while this server leads and another stands by

    async def win(self) -> Store:
        """Stand by, through any outage of the database, until the lock is ours."""
        complaint = ""
        while True:
            try:
                with closing(await asyncio.to_thread(Postgres, self._url)) as database:
                    await asyncio.to_thread(database.run, f"SET application_name = '{_STANDBY}{RELEASE}'")
                    if await asyncio.to_thread(self._is_taken, database):
                        log.info("standing by: another server leads")
                        while await asyncio.to_thread(self._is_taken, database):
                            await asyncio.sleep(WATCH_SECONDS)
                return await asyncio.to_thread(open_store, self._server_priv, self._url)
            except StoreInUse:
                pass
            except StoreLost:
                raise
            except StoreError as error:
                if complaint != (complaint := str(error)):
                    log.error("waiting for the database: %s", error)
                await asyncio.sleep(2 * WATCH_SECONDS)

    def _is_taken(self, database: Postgres) -> bool:
        for pid, silence, locks in database.run(_WRITER):
            if silence > self._lease:
                epochs = database.run("SELECT epoch FROM pbspy") if database.has_table("pbspy") else []
                if silence > LOADING_SECONDS or any(_BEATING_LOCK + epoch in locks for (epoch,) in epochs):
                    log.warning("deposing the leader, which has been silent for %.1f s", silence)
                    database.run("SELECT pg_terminate_backend(?::int)", [pid])
            return True
        return False

    async def lead(self, store: Store) -> None:
        """Keep the lease until cancelled. The process exits if it is lost."""
        self._confirmed = 0.0
        self._loop_seen = time.monotonic()
        began = self._loop_seen
        threading.Thread(target=self._beat, args=[store], name="lease", daemon=True).start()
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            self._loop_seen = time.monotonic()
            if self._loop_seen - (self._confirmed or began) > STUCK_SECONDS:
                _step_down(f"the database has confirmed nothing for {STUCK_SECONDS} s")

    async def confirmed(self) -> None:
        """A server that may have been deposed must not answer from what it remembers."""
        while time.monotonic() - self._confirmed > self._lease:
            await asyncio.sleep(0.02)

    def resign(self) -> None:
        self._resigned.set()

    def _beat(self, store: Store) -> None:
        """In a thread, so that a leader that is merely busy stays the leader."""
        try:
            with closing(Postgres(self._url)) as database:
                database.run("SELECT pg_advisory_lock_shared(?)", [_BEATING_LOCK + store.epoch])
                while not self._resigned.is_set():
                    if (asked := time.monotonic()) - self._loop_seen > STUCK_SECONDS:
                        _step_down(f"this server has been stuck for over {STUCK_SECONDS} s")
                    # If this session ends unnoticed, a frozen leader passes for one that is loading.
                    self.standby_release = _standby_release(database)
                    store.commit(Batch())
                    self._confirmed = asked
                    self._resigned.wait(BEAT_SECONDS)
        except Exception as error:
            if not self._resigned.is_set():
                _step_down(str(error))


def _standby_release(database: Postgres) -> str | None:
    for (name,) in database.run(_WATCHERS, ["WITH held AS"]):
        return str(name).removeprefix(_STANDBY) if name.startswith(_STANDBY) else Software().release
    return None


def _step_down(reason: str) -> NoReturn:
    halt(f"lost the database: {reason}")
