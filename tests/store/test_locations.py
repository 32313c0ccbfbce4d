"""Stores in zip archives and at URLs."""

import base64
import shutil
import subprocess
import sys
import threading
import traceback
import zipfile
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from pas_store import DamagedStoreError, PasError, Store
from pas_store.locations import clients
from pas_store.utils.urls import Url
from servers import BucketHandler, FileHandler, NginxIndexHandler, NoIndexHandler
from support import add_test_representation, flip_middle_bit, write_model_file

ROOT = Path("bucket/my data/s.zarr")
CHUNK_PATH = ROOT / "representations/x+1/query/embedding/c/0/0"
KINDS = ["zip", "http", "nginx", "s3", "gs", "http zip", "s3 zip"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / ROOT
    stored = add_test_representation(path, "x+1", model_file="m.pt")
    write_model_file(stored.model_path)
    return stored


@pytest.fixture(autouse=True)
def _copy_store(original, _enter_temporary_directory, monkeypatch):
    shutil.copytree(original.store.path.parent, ROOT.parent)
    monkeypatch.setattr(clients, "MAX_RETRIES", 0)


@pytest.fixture
def publish(start_server):
    def publish_store(kind):
        path = ROOT.as_posix()
        if kind.endswith("zip"):
            path = Path(shutil.make_archive("bucket/s", "zip", ROOT.parent)).name
            path = f"bucket/{path}"
        if (scheme := kind.split()[0]) in ("s3", "gs"):
            start_server(BucketHandler)
            return f"{scheme}://{path}"
        if kind == "zip":
            return path
        server = start_server(NginxIndexHandler if kind == "nginx" else FileHandler)
        return f"{server.url}/{path.replace(' ', '%20')}"

    return publish_store


def write_archive(rename=str, source=ROOT.parent):
    with zipfile.ZipFile("s.zip", "w") as archive:
        for file in filter(Path.is_file, source.rglob("*")):
            name = file.relative_to(source).as_posix()
            archive.writestr(rename(name), file.read_bytes())
            archive.writestr(f"__MACOSX/{name}", b"")


def assert_equals_original(store, original):
    assert (store.digest, store.representations) == (original.store.digest, ["x+1"])
    assert store.ids("query").tolist() == original.store.ids("query").tolist()
    np.testing.assert_array_equal(store["x+1"].raw("query"), original.raw("query"))


@pytest.mark.parametrize("kind", KINDS)
def test_store_equals_its_directory(kind, publish, original):
    store = Store(path := publish(kind))
    assert_equals_original(store, original)
    assert str(store.path) == path
    with store["x+1"].open_model_file() as file:
        assert file.read() == original.model_path.read_bytes()


@pytest.mark.parametrize("kind", ["zip", "http", "s3", "http zip"])
@pytest.mark.parametrize(
    ("damage", "message"), [(flip_middle_bit, "cannot be read"), (Path.unlink, "is missing chunk")]
)
def test_damage_is_detected(kind, damage, message, publish):
    damage(CHUNK_PATH)
    with pytest.raises(DamagedStoreError, match=f"is damaged: query/embedding {message}"):
        Store(publish(kind))["x+1"].embeddings("query")


@pytest.mark.parametrize(
    ("rename", "source"),
    [
        (str, ROOT),
        ("./{}".format, ROOT),
        ("home/me/{}".format, ROOT.parent),
        (lambda name: name.replace("/", "\\"), ROOT.parent),
    ],
)
def test_archive_layouts(rename, source, original):
    write_archive(rename, source)
    assert_equals_original(Store("s.zip"), original)


def test_corrupt_archive_entry_is_damage():
    write_archive()
    content = bytearray(Path("s.zip").read_bytes())
    content[content.index(CHUNK_PATH.read_bytes())] ^= 1
    Path("s.zip").write_bytes(content)
    with pytest.raises(DamagedStoreError, match="zip entry is corrupt"):
        Store("s.zip")["x+1"].embeddings("query")


def test_invalid_archives_are_rejected():
    shutil.copytree(ROOT, ROOT.with_name("t.zarr"))
    write_archive()
    with pytest.raises(PasError, match=r"contains 2 stores: 's.zarr', 't.zarr'"):
        Store("s.zip")
    Path("s.zip").write_bytes(Path("s.zip").read_bytes()[:5000])
    with pytest.raises(PasError, match="not a complete zip archive"):
        Store("s.zip")
    write_archive(source=ROOT.with_name("s.zarr.models"))
    with pytest.raises(PasError, match="not a PAS store"):
        Store("s.zip")


def test_server_without_index_requires_a_name(start_server, original):
    store = Store(f"{start_server(NoIndexHandler).url}/{ROOT.as_posix()}/")
    assert store["x+1"].digest == original.digest
    with pytest.raises(PasError, match=r"does not list .* --representation"):
        list(store)
    with pytest.raises(PasError, match="has none named 'y'"):
        store["y"]


def test_url_collapsed_by_pathlib_opens(publish, original):
    assert Store(Path(publish("http"))).digest == original.store.digest


def test_credentials_are_sent_but_not_shown(start_server, original):
    server = start_server()
    store = Store(f"{server.url.replace('//', '//me:se%2Fcret@')}/{ROOT.as_posix()}?sig=a//secret")
    assert_equals_original(store, original)
    assert {
        (request.path.partition("?")[2], request.headers["Authorization"])
        for request in server.requests
    } == {("sig=a//secret", f"Basic {base64.b64encode(b'me:se/cret').decode()}")}
    assert "cret" not in f"{store.path} {store.path!r} {store['x+1'].model_location!r}"


@pytest.mark.parametrize(
    ("failure", "error_type", "message"),
    [
        (503, ConnectionError, "responded 503 Service Unavailable"),
        (403, PermissionError, "responded 403 Forbidden"),
        ("truncation", ConnectionError, "connection failed"),
        ("timeout", ConnectionError, "timed out"),
    ],
)
def test_network_error_is_not_damage(failure, error_type, message, start_server, monkeypatch):
    has_failed = threading.Event()

    class FailingHandler(FileHandler):
        def create_response(self):
            if "embedding/c/" not in self.path:
                return super().create_response()
            if failure == "timeout":
                return has_failed.wait(10) and None
            if failure != "truncation":
                return self.send_error(failure, explain=self.path)
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            return self.end_headers()

    if failure == "timeout":
        monkeypatch.setattr(clients, "TIMEOUT", timedelta(seconds=0.5))
    stored = Store(f"{start_server(FailingHandler).url}/{ROOT.as_posix()}?sig=secret")["x+1"]
    with pytest.raises(error_type, match=message) as caught:
        stored.embeddings("query")
    has_failed.set()
    assert "secret" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("ftp://me:secret@{host}/s.zarr", "no URL scheme 'ftp'"),
        ("http://me:secret/x@{host}/s.zarr", "no valid host"),
        ("s3://me:secret@bucket/s.zarr", "credentials in the environment"),
        ("http://{host}/a/../s.zarr?secret", "has `..`"),
        ("http://{host}/absent.zarr?secret", "absent.zarr is not a PAS store"),
        ("http://{host}/absent.zip?secret", "no store at .*absent.zip"),
    ],
)
def test_invalid_url_is_rejected(url, message, start_server):
    with pytest.raises(PasError, match=message) as caught:
        Store(url.format(host=start_server().url.removeprefix("http://")))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("scheme", "variable"), [("s3", "AWS_ACCESS_KEY_ID"), ("gs", "GOOGLE_BEARER_TOKEN")]
)
def test_bucket_client_is_anonymous_without_credentials(
    scheme, variable, start_server, monkeypatch
):
    url = Url.parse(f"{scheme}://bucket/s.zarr")
    assert "skip_signature" not in clients.create_client(url).config
    monkeypatch.delenv(variable)
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert clients.create_client(url).config["skip_signature"] == "true"


@pytest.mark.parametrize("path", ["s3://bucket/s.zarr", Path("gs://bucket/s.zarr"), "new.zip"])
def test_writer_rejects_url_and_archive(path):
    with pytest.raises(PasError, match="read-only"):
        add_test_representation(path)
    assert [entry.name for entry in Path().iterdir()] == ["bucket"]


def test_local_store_needs_no_obstore():
    script = "import sys; sys.modules['obstore'] = None; from pas_store import Store"
    subprocess.run([sys.executable, "-c", f"{script}; Store('{ROOT}')['x+1'].check()"], check=True)
