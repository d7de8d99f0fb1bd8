import pytest

from perfdb import PerfDBError
from perfdb.collect.server.endpoint import Endpoint


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/", "/v1/completions", "/v1/chat/completions"])
def test_a_url_may_end_as_other_clients_take_it(ending):
    assert Endpoint.of(f" http://127.0.0.1:8000/llm{ending}").url == "http://127.0.0.1:8000/llm"


@pytest.mark.parametrize(
    "url",
    [
        "me:hunter2@127.0.0.1:8000",
        "ftp://me:hunter2@127.0.0.1",
        "http://me:hunter2@127.0.0.1:port",
        "http://me:hunter2@[::1",
        "http://me:12/hunter2@127.0.0.1",
        "http://127.0.0.1/?key=hunter2",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(PerfDBError, match="url must be like") as refusal:
        Endpoint.of(url)
    assert "hunter2" not in str(refusal.value)


def test_credentials_stay_out_of_all_that_is_shown(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hunter2\n")
    by_key, by_password = Endpoint.of("http://[::1]:80"), Endpoint.of("http://me:hunter2%21@[::1]:80")
    assert by_key.authorization == "Bearer sk-hunter2"
    assert by_password.authorization == "Basic bWU6aHVudGVyMiE="
    assert "hunter2" not in f"{by_key}{by_password}"
    assert by_key.quoted("bad\n\x1b sk-hunter2") == "bad  ***"
    assert by_password.quoted("hunter2! Basic bWU6aHVudGVyMiE=") == "*** Basic ***"
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hunter2\nX: 1")
    with pytest.raises(
        PerfDBError, match=r"^OPENAI_API_KEY has a character that an HTTP header cannot hold$"
    ):
        Endpoint.of("http://[::1]:80")
