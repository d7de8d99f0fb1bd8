from contextlib import closing

import pytest

from tests.tpu.isolation import Offline


@pytest.fixture(scope="session", autouse=True)
def private_logs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def offline(private_logs):
    with closing(Offline()) as process:
        yield process
