"""A real PostgreSQL server on loopback, which the tests start and stop."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from tests.support.samples import free_port


def find_programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = debian[-1] if debian else shutil.which("initdb")
    assert initdb, "the storage tests need PostgreSQL's server programs; `make test` installs them"
    return Path(initdb).parent


class Postgres:
    def __init__(self):
        self._programs = find_programs()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self.folder = Path(tempfile.mkdtemp(prefix="perfdb-pg-"))
        self.port = free_port()
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run(
            "initdb", "-D", "data", "-U", "perfdb", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"
        )
        self.start()

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off"  # no test cuts the power
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "stop", "-w", "-D", "data", "-m", mode)

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder)

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self._execute(f"CREATE DATABASE {name}")
        return self._url_of(name)

    def drop(self, url):
        """Its hundreds of files go far sooner before they have reached the disk."""
        self._execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _url_of(self, name):
        return f"postgresql://perfdb@127.0.0.1:{self.port}/{name}"

    def _execute(self, statement):
        import psycopg

        with psycopg.connect(self._url_of("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *arguments):
        line = [self._programs / program, *arguments]
        subprocess.run(line, cwd=self.folder, user=self._user, check=True, stdout=subprocess.DEVNULL)
