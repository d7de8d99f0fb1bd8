import fcntl
import gc
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, settings

import perfdb
from perfdb.cli import main
from perfdb.connections.opening import open_database
from perfdb.core.paths import data_folder
from perfdb.ops import declared_ops
from tests.support.cli import TEST_OPS
from tests.support.postgres import Postgres
from tests.support.samples import ROOT
from tests.support.servers import serving_in_thread
from tests.support.tpu.isolation import Offline

settings.register_profile(
    "quick",
    max_examples=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test may touch the user's own database, or go through a proxy."""
    # A shell starts background jobs with Ctrl-C ignored, which the tests' own processes would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in ("PERFDB_URL", "PERFDB_TOKEN"):
        os.environ.pop(name, None)
    home = tmp_path_factory.mktemp("home")
    os.environ |= {"XDG_DATA_HOME": str(home), "XDG_STATE_HOME": str(home / "state")}
    os.environ |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    # xdist's workers share the default database, so that it is filled and its models are fitted only once.
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    (data_folder() / "perfdb.db").symlink_to(shared / "perfdb.db")


@sa.event.listens_for(sa.Pool, "checkout")
def _never_wait_for_the_disk(connection, record, proxy):
    """No test cuts the power. The servers and commands that tests kill are other processes, which do wait."""
    if isinstance(connection, sqlite3.Connection) and not record.info.get("is_hasty"):
        record.info["is_hasty"] = True
        connection.execute("PRAGMA synchronous = OFF")


@pytest.fixture(scope="session")
def offline(private_environment):
    """A process with no network, for whatever loads jax."""
    with closing(Offline()) as process:
        yield process


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/perf.db"


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, sqlite_url):
    """Of an empty database of each kind."""
    if request.param == "sqlite":
        yield sqlite_url
        return
    postgres = request.getfixturevalue("postgres")
    yield (created := postgres.new_database())
    postgres.drop(created)


@pytest.fixture(scope="session")
def empty_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("empty") / "perf.db"
    perfdb.connect(f"sqlite:///{path}").close()
    return path


@pytest.fixture
def migrated_url(sqlite_url, empty_file):
    """`sqlite_url` with its tables made. A copy is far quicker than running the migrations for each test."""
    if not (path := Path(sqlite_url.removeprefix("sqlite:///"))).exists():
        shutil.copy(empty_file, path)
    return sqlite_url


@pytest.fixture
def any_db(url, migrated_url):
    with perfdb.connect(url) as connection:
        yield connection


@pytest.fixture
def db(migrated_url):
    with perfdb.connect(migrated_url) as connection:
        yield connection


@pytest.fixture(scope="session")
def bundled(private_environment):
    """The default database. Tests only read it."""
    with (data_folder() / "perfdb.db").resolve().with_name("filling").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        connection = perfdb.connect()
    with connection:
        yield connection


@pytest.fixture
def server(migrated_url):
    """The URL of a real server over `sqlite_url`, which takes TOKEN."""
    with open_database(migrated_url) as database, serving_in_thread(database) as address:
        yield address


@pytest.fixture
def with_test_ops(monkeypatch):
    """Declares the ops of tests/support, here and for `PERFDB_WITH_TEST_OPS`."""
    for name, op in TEST_OPS.items():
        monkeypatch.setitem(declared_ops(), name, op)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def cli(capfd):
    """Run the command line in this process; returns (exit status, standard output, standard error)."""

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return (stopped.value.code, *capfd.readouterr())

    return run


def pytest_collection_modifyitems(items):
    """The wheel's test is among the longest. If it came last, one worker would idle while it ran."""
    items.sort(key=lambda item: item.path.name not in ("test_wheel.py", "test_public.py"))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all of torch, pandas and the tests themselves


def pytest_runtest_setup(item):
    if item.get_closest_marker("libtpu") and not find_spec("libtpu"):
        pytest.skip("needs libtpu, from the tpu extra")
    if not (item.get_closest_marker("gpu") or item.get_closest_marker("hopper")):
        return
    import torch  # slow to load, and most tests do without it

    if not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("hopper") and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs an H100 or H200")
