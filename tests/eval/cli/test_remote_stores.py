"""The commands, on a store in a zip archive or at a URL."""

import json
import shutil
from pathlib import Path

import pytest

from servers import NoIndexHandler
from support import add_test_representation, flip_middle_bit


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "s.zarr"
    return add_test_representation(path, model_digest="m").store


@pytest.fixture(autouse=True)
def _copy_store(store, _enter_temporary_directory):
    shutil.copytree(store.path, "s.zarr")
    shutil.make_archive("s", "zip", base_dir="s.zarr")


@pytest.mark.parametrize(
    "command",
    [
        "all-way --runs 3 --representation x --features STORE",
        "compare x x:nn-ext --runs 3 --shots 1 --features STORE",
        "predict --representation x --classifier nn-ext --features s.zarr --queries STORE "
        "--pool STORE",
        "verify --representation x --features STORE",
    ],
)
def test_output_equals_that_of_the_directory(command, cli, start_server):
    paths = ["s.zarr", "s.zip", f"{start_server(NoIndexHandler).url}/s.zarr"]
    expected, *actual = (cli(*command.replace("STORE", path).split()) for path in paths)
    assert actual == [expected, expected]


def test_record_omits_credentials_and_sends_no_request(cli, start_server):
    url = f"{(server := start_server()).url}/s.zarr"
    signed_url = f"{url.replace('//', '//me:secret@')}?sig=secret"
    cli("all-way", "--features", signed_url, "--runs", 2, "--out", "url.json")
    cli("all-way", "--features", "s.zip", "--runs", 2, "--out", "zip.json")
    assert "secret" not in (record := Path("url.json").read_text())
    assert json.loads(record)["store"]["path"] == url
    server.requests.clear()
    assert f"read {url}, " in cli("replay", "url.json", fails=True)
    assert not server.requests
    assert cli("replay", "url.json", "--features", signed_url) == cli("replay", "zip.json")


def test_verify_reports_damage_without_credentials(cli, start_server):
    flip_middle_bit(Path("s.zarr/representations/x/base/norm/c/0"))
    url = f"{start_server().url}/s.zarr"
    result = cli.invoke("verify", "--features", f"{url}?sig=secret")
    assert f"x: {url}/representations/x is damaged: base/norm" in result.stdout
    assert result.stderr == f"Error: {url} has damage in 1 of its 2 parts.\n"
