import gzip

import pytest

import perfdb
from tests.support import made_up


@pytest.fixture(scope="session")
def tables_url(tmp_path_factory):
    """Of a database with made-up tables of vLLM on an H200. Tests only read it."""
    url = f"sqlite:///{tmp_path_factory.mktemp('capacity')}/perf.db"
    with perfdb.connect(url) as connection:
        for op_name in made_up.GRIDS:
            connection.import_frame(made_up.rows(op_name))
    return url


@pytest.fixture(scope="session")
def tables(tables_url):
    with perfdb.connect(tables_url) as connection:
        yield connection


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        path = tmp_path / name
        path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return path

    return save
