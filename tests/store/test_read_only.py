"""A SQLite file that cannot be written can be read, and is left as it was."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import cycle

import perfdb
from tests.store.test_frozen import ROWS, SCHEMAS, restore
from tests.support.samples import sample_rows

# Root may write to any file, unless it gives that up.
OBEYING_MODES = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
READER = """
import json, sys, perfdb
for url in sys.stdin:
    db = perfdb.connect(url)
    rows = db.measurements()
    source = db.predict(**rows.drop(columns="latency").iloc[0].dropna()).source
    try:
        code = db.import_frame(rows).added
    except perfdb.PerfDBError as error:
        code = error.code
    print(json.dumps([len(rows), source, code, db.runs()["active"][0].item()]), flush=True)
"""


def test_a_read_only_file_or_folder_can_be_read(tmp_path):
    line = [*OBEYING_MODES, sys.executable, "-c", READER]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as reader:

        def read(path, file_mode, folder_mode):
            path.chmod(file_mode)
            path.parent.chmod(folder_mode)
            before = {each: each.read_bytes() for each in path.parent.iterdir() if "-shm" not in each.name}
            print(f"sqlite:///{path}", file=reader.stdin, flush=True)
            found = json.loads(reader.stdout.readline())
            assert {
                each: each.read_bytes() for each in path.parent.iterdir() if "-shm" not in each.name
            } == before
            path.parent.chmod(0o755)
            path.chmod(0o644)
            return found

        for name, journal in zip(SCHEMAS, cycle(("DELETE", "WAL"))):
            path = tmp_path / name / "100% #1.db"
            path.parent.mkdir()
            restore(name, f"sqlite:///{path}")
            with closing(sqlite3.connect(path)) as connection:
                connection.execute(f"PRAGMA journal_mode = {journal}")
            for modes in ((0o444, 0o555), (0o444, 0o755), (0o644, 0o555)):
                assert read(path, *modes) == [len(ROWS), "measured", "read_only", 5]

        with perfdb.connect(f"sqlite:///{path}") as owner:  # whose newest rows are still in the log
            owner.import_frame(sample_rows(2, version="2"))
            assert read(path, 0o444, 0o555)[0] == len(ROWS) + 2
