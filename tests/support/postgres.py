"""One PostgreSQL for a whole test run, from the system's binaries, on a Unix socket only.

The process that starts the run names the folder and stops the server. Whichever worker first needs it
starts it.
"""

import fcntl
import os
import pwd
import shutil
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

FOLDER_VARIABLE = "PBSPY_TEST_POSTGRES"


def find_binaries():
    folders = [*Path("/usr/lib/postgresql").glob("*/bin"), *Path("/usr").glob("pgsql-*/bin")]
    on_path = shutil.which("initdb")
    folders += [Path(on_path).resolve().parent] if on_path else []
    return next((folder for folder in folders if (folder / "postgres").exists()), None)


class Postgres:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.data = self.folder / "data"

    def _run(self, program, *arguments):
        account = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        command = [find_binaries() / program, "-D", self.data, *arguments]
        done = subprocess.run(command, cwd=self.folder, env={}, capture_output=True, text=True, **account)
        assert done.returncode == 0, done.stdout + done.stderr

    @property
    def _is_running(self):
        return (self.data / "postmaster.pid").exists()

    def start(self):
        with (self.folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self._is_running:
                self._run("initdb", "-U", "pbspy", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
                # Tests kill the database's clients, never the machine.
                options = f"-k {self.folder} -c listen_addresses= -c fsync=off"
                self._run("pg_ctl", "start", "-w", "-l", self.folder / "log", "-o", options)

    def remove(self):
        if self._is_running:
            self._run("pg_ctl", "stop", "-w", "-m", "immediate")
        shutil.rmtree(self.folder)

    def url(self, database):
        return f"postgresql://pbspy@/{database}?host={self.folder}"

    def execute(self, statement, database="postgres"):
        import psycopg

        with psycopg.connect(self.url(database), autocommit=True) as connection:
            connection.execute(statement)

    @contextmanager
    def database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        try:
            yield self.url(name)
        finally:
            self.execute(f"DROP DATABASE {name} WITH (FORCE)")
