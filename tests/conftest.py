import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from servers import FileHandler, serve_directory

settings.register_profile("pas", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("pas")


@pytest.fixture(scope="session")
def real_data():
    if "PAS_DATA" not in os.environ:
        pytest.skip("PAS_DATA does not name the directory of real data")
    return Path(os.environ["PAS_DATA"])


@pytest.fixture(scope="session", autouse=True)
def _use_temporary_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PAS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start_server(monkeypatch):
    """A function that serves the current directory, also as `s3://` and `gs://`, until teardown."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "GOOGLE_BEARER_TOKEN"):
        monkeypatch.setenv(name, "dummy")

    def start(handler=FileHandler):
        server = stack.enter_context(serve_directory(handler))
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("GOOGLE_BASE_URL", server.url)
        monkeypatch.setenv("HTTPS_PROXY", server.url)  # No request can reach a real endpoint.
        return server

    with ExitStack() as stack:
        yield start
