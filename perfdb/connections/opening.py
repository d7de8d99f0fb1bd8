"""Choosing what `perfdb.connect` connects to."""

import os
from typing import TYPE_CHECKING

from perfdb.core.errors import PerfDBError
from perfdb.core.paths import data_folder
from perfdb.service.connection import Connection

if TYPE_CHECKING:
    from perfdb.connections.local import Database


def open_connection(url: str | None, token: str | None = None, read_only: bool = False) -> Connection:
    """With `read_only`, a database is never created, migrated or written to."""
    url = str(url or os.environ.get("PERFDB_URL", "")).strip()
    if url.casefold().startswith(("http://", "https://")):
        from perfdb.connections.remote import Client

        return Client(url, token or os.environ.get("PERFDB_TOKEN"))

    from perfdb.connections.local import Database  # a collector that writes elsewhere needs no SQLAlchemy
    from perfdb.service.data.importing import top_up

    if url:
        return Database(url, read_only)
    database = Database(f"sqlite:///{data_folder(create=not read_only) / 'perfdb.db'}", read_only)
    if not read_only:
        top_up(database.store)
    return database


def open_database(url: str | None) -> "Database":
    """For what cannot be done through a server."""
    from perfdb.connections.local import Database

    connection = open_connection(url)
    if not isinstance(connection, Database):
        raise PerfDBError("this needs a database's URL, not a server's", "unsupported")
    return connection
