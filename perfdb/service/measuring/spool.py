"""Uploading records to a server by way of a local file, where they wait while the server is down."""

import hashlib
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from perfdb.core.errors import PerfDBError
from perfdb.core.op import Op
from perfdb.core.records import Record
from perfdb.formats.records import dump_record
from perfdb.service.measuring.sinks import ConnectionSink, Destination, FileSink, Sink

RECORDS_PER_UPLOAD = 5000  # about 5 MiB
LONGEST_PAUSE_S = 10.0
LAST_WAIT_S = 30.0  # how long a finished run waits for the server
# The refusals that a record can cause. Any other is of the server, its address or the token.
RECORD_FAULTS = ("invalid_input", "ambiguous", "unsupported", "too_large", "internal")


class SpoolingSink(Sink):
    """A record leaves its file only once the server has it. The server stores each record's id once.

    Each process has a file of its own, and takes over those that earlier ones left. A record that the
    server will not take moves to a second file, so that those behind it get through.
    """

    def __init__(self, connection: Destination, root: Path, warn: Callable[[str], None]) -> None:
        self.connection, self._warn = connection, warn
        self._server = ConnectionSink(connection)
        folder = root / hashlib.sha256(repr(connection).encode()).hexdigest()[:16]
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise PerfDBError(f"cannot create {folder}: {error.strerror}; set XDG_DATA_HOME") from None
        self._file = FileSink(folder / f"{uuid.uuid4().hex}.new.jsonl")
        self._file.rename(self._file.path.with_name(self._file.path.name.replace(".new", "")))  # once locked
        self._pause_s = self._retry_at = 0.0
        self._refused: FileSink | None = None
        self._refused_lines: set[bytes] = set()
        for path in folder.glob("?" * 32 + ".jsonl"):
            # Opening is refused if the file's owner lives.
            with suppress(PerfDBError), closing(FileSink(path, self._set_aside)) as left:
                for record in left.records:
                    self._file.add(record)
                path.unlink(missing_ok=True)

    def earlier(self, op: Op, series_fields: Mapping[str, str]) -> Iterator[Record]:
        stored: list[Record] = []
        try:
            self._upload()
            stored = list(self._server.earlier(op, series_fields))
        except PerfDBError as error:
            self._back_off(error)
            self._warn("what the server holds is not known, so it may be measured again")
        return chain(stored, list(self._file.earlier(op, series_fields)))

    def tuned_entries(self, fields: Mapping[str, str]) -> list[dict[str, Any]]:
        return self._server.tuned_entries(fields)

    def add(self, record: Record) -> None:
        self._file.add(record)
        if time.monotonic() >= self._retry_at:
            self._try_upload()

    def drain(self) -> None:
        deadline = time.monotonic() + LAST_WAIT_S
        while not self._try_upload():
            if time.monotonic() >= deadline:
                raise PerfDBError("the server is still down", "unavailable")
            time.sleep(1)
        for warning in self._server.closing_warnings():
            self._warn(warning)
        if self._refused:
            raise PerfDBError(
                f"the server has every record but the {len(self._refused_lines)} in {self._refused.path}; "
                "once the cause is mended, `perfdb import` uploads that file"
            )

    def close(self) -> None:
        if self._file.records:
            self._warn(
                f"{len(self._file.records)} records wait in {self._file.path}; "
                "the next run for this server uploads them, and so does `perfdb import`"
            )
        self._file.close()
        if self._refused:
            self._refused.close()

    def _try_upload(self) -> bool:
        try:
            self._upload()
        except PerfDBError as error:
            self._back_off(error)
        return not self._file.records

    def _upload(self) -> None:
        records = self._file.records
        for start in range(0, len(records), RECORDS_PER_UPLOAD):
            self._send(records[start : start + RECORDS_PER_UPLOAD])
        self._file.clear()
        self._pause_s = 0.0

    def _send(self, records: Sequence[Record]) -> None:
        """Halves a batch that is refused until the records at fault stand alone."""
        if not self._refusal_of(records):
            return
        self._server.add_all([])  # if this fails too, no record is at fault
        if len(records) > 1:
            self._send(records[: len(records) // 2])
            self._send(records[len(records) // 2 :])
        elif error := self._refusal_of(records):  # a second time, in case the fault has passed
            self._set_aside(dump_record(records[0]), error)

    def _refusal_of(self, records: Sequence[Record]) -> PerfDBError | None:
        try:
            self._server.add_all(records)
        except PerfDBError as error:
            if error.code not in RECORD_FAULTS:
                raise
            return error
        return None

    def _set_aside(self, line: bytes, error: PerfDBError) -> None:
        if line in self._refused_lines:  # an outage cut its batch short, and the batch was sent again
            return
        self._refused = self._refused or FileSink(self._file.path.with_suffix(".refused.jsonl"))
        self._refused.add_line(line)
        self._refused_lines.add(line)
        self._warn(f"a record is set aside in {self._refused.path}: {error}")

    def _back_off(self, error: PerfDBError) -> None:
        """A server that is down, or fails whatever it is sent, is waited for. A wrong token stays wrong."""
        if error.code not in ("unavailable", "internal"):
            raise error
        if not self._pause_s:
            self._warn(f"{error}; keeping records in {self._file.path} until it is back")
        self._pause_s = min(2 * self._pause_s or 0.5, LONGEST_PAUSE_S)
        self._retry_at = time.monotonic() + self._pause_s
