"""A database, opened and migrated."""

import contextlib
from collections.abc import Iterator

from perfdb.core.errors import PerfDBError
from perfdb.core.records import Series
from perfdb.store.engine import Engine
from perfdb.store.reader import Reader
from perfdb.store.rows import StoredPart
from perfdb.store.schema import models
from perfdb.store.writer import Writer, settle_after_migration

MODEL_WAIT_S = 0.1


class Store:
    commits = 0  # by any store of this process, so that its caches can notice them without a query

    def __init__(self, url: str, read_only: bool = False) -> None:
        self._engine = Engine(url, settle_after_migration, read_only=read_only)
        self.name, self.in_memory = self._engine.name, self._engine.in_memory
        self._listed: dict[int, list[StoredPart]] = {}
        self._is_detached = False

    def close(self) -> None:
        self._engine.close()

    def detach(self) -> None:
        """A forked process shares its parent's connections, so it calls this to bar all use of them."""
        self._is_detached = True

    def _attached(self) -> Engine:
        if self._is_detached:
            raise SystemExit("a forked process may not use the database")  # which no handler of errors takes
        return self._engine

    @contextlib.contextmanager
    def read(self) -> Iterator[Reader]:
        with self._attached().read() as connection:
            yield Reader(connection, self._listed)

    @contextlib.contextmanager
    def write(self) -> Iterator[Writer]:
        with self._attached().write() as connection:
            writer = Writer(connection)
            yield writer
            writer.finish()
        Store.commits += 1

    def save_model(self, series: Series, method: str, arrays: bytes) -> None:
        """Gives up at once if the database is busy or read-only: the model can be fitted again.

        It replaces the series' other models of its kind, which is what a method has before its first dash.
        """
        same_kind = models.c.series_id == series.id, models.c.method.startswith(method.partition("-")[0])
        is_outdated = (models.c.revision < series.revision) | (models.c.method != method)
        key = {"series_id": series.id, "method": method}
        with contextlib.suppress(PerfDBError), self._attached().write(MODEL_WAIT_S) as connection:
            connection.execute(models.delete().where(*same_kind, is_outdated))
            connection.execute(models.insert().values(**key, revision=series.revision, arrays=arrays))
