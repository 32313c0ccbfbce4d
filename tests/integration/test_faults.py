"""Each injected fault gives a correct result or one error message, and leaves the store valid."""

import io
import shutil
import signal
import struct
import subprocess
import tarfile
import time
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pas_eval
from commands import Command, drop_root_capabilities, limit_file_size
from pas_store import Store
from support import flip_middle_bit
from synthetic_images import create_images, write_image_directory

FIT_COMMAND = "pas-train fit --data images --image-size 8 --epochs 2"
WRITE_COMMANDS = {
    "fit": f"{FIT_COMMAND} --method pas --seed 1 --name new",
    "embed": "pas-train embed --model baseline --data images --name new --features store.zarr",
    "import": "pas-eval import embeddings.npz --name new",
}
SCORE_COMMAND = "pas-eval all-way --runs 5 --json"


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """Has images/, store.zarr with a baseline, and embeddings.npz for the same rows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory := tmp_path_factory.mktemp("template"))
        write_image_directory(create_images(), Path("images"))
        Command(f"{FIT_COMMAND} --method baseline").get_output()
        store, rng = Store("store.zarr"), np.random.default_rng(0)
        rows = [(i, *i.split("/")[:2], split) for split in store.splits for i in store.ids(split)]
        columns = dict(zip(["id", "coarse", "fine", "split"], np.array(rows).T, strict=True))
        np.savez("embeddings.npz", embedding=rng.normal(size=(len(rows), 2000)), **columns)
    return directory


@pytest.fixture
def initial_embeddings(template_directory, _enter_temporary_directory):
    """Copies `template_directory` to the working directory."""
    shutil.copytree(template_directory, ".", dirs_exist_ok=True)
    return read_embeddings()


def read_embeddings(path="store.zarr"):
    """The query embeddings of each representation. Asserts that the store is valid."""
    assert not [part for part in pas_eval.verify(path) if part.damage or part.note]
    return {name: Store(path)[name].embeddings("query").tobytes() for name in Store(path)}


def build_write_command(writer, store):
    return f"{WRITE_COMMANDS[writer].replace(' --features store.zarr', '')} --features {store}"


def remove_write_permission(*paths):
    subprocess.run(["chmod", "-R", "a-w", *paths], check=True)


@pytest.mark.parametrize("writer", WRITE_COMMANDS)
def test_write_beyond_file_size_limit_leaves_store_unchanged(writer, initial_embeddings):
    message = Command(WRITE_COMMANDS[writer], partial(limit_file_size, 100_000)).get_error()
    assert "Cannot write" in message
    assert "Free disk space" in message
    assert read_embeddings() == initial_embeddings
    Command(WRITE_COMMANDS[writer]).get_output()
    assert read_embeddings().items() > initial_embeddings.items()


@pytest.mark.parametrize("read_only_path", [".", "store.zarr"])
def test_read_only_store_is_scored_and_rejects_writers_before_decoding(
    read_only_path, initial_embeddings
):
    expected = Command(SCORE_COMMAND).get_output()
    remove_write_permission(read_only_path)
    assert Command(SCORE_COMMAND, drop_root_capabilities).get_output() == expected
    for command_line in WRITE_COMMANDS.values():
        command = Command(command_line, drop_root_capabilities)
        assert "Permission denied. Make it writable" in command.get_error()
        assert command.stderr.count("\n") == 1  # No image was read.
    Path().chmod(0o755)
    Path("results").mkdir(0o500)
    assert (
        "Cannot write"
        in Command(f"{SCORE_COMMAND} --out results/a.json", drop_root_capabilities).get_error()
    )
    assert read_embeddings() == initial_embeddings


def test_read_only_home_directory_only_requires_pas_cache(initial_embeddings):
    Path("home").mkdir(0o500)
    environment = {"HOME": str(Path("home").absolute()), "PAS_CACHE": "", "XDG_CACHE_HOME": ""}
    assert (
        "set PAS_CACHE"
        in Command(WRITE_COMMANDS["fit"], drop_root_capabilities, **environment).get_error()
    )
    Command(
        WRITE_COMMANDS["fit"], drop_root_capabilities, **environment | {"PAS_CACHE": "cache"}
    ).get_output()
    assert (
        Command(SCORE_COMMAND, drop_root_capabilities, **environment).get_output()
        == Command(SCORE_COMMAND).get_output()
    )
    Command("pas-eval report", drop_root_capabilities, **environment).get_output()
    assert "<svg" in Path("report.html").read_text()


def test_concurrent_writers_and_reader_keep_new_store_consistent(initial_embeddings):
    Command(f"{FIT_COMMAND} --method pas,self-training --features serial.zarr").get_output()
    expected = read_embeddings("serial.zarr")
    shutil.rmtree("store.zarr")
    with np.load("embeddings.npz") as arrays:
        np.savez("other.npz", **dict(arrays) | {"embedding": -arrays["embedding"]})
    trainers = [Command(f"{FIT_COMMAND} --method {method}") for method in ("pas", "self-training")]
    importers = [
        Command(f"pas-eval import {file}.npz --name x") for file in ("embeddings", "other")
    ]
    concurrent_records = []
    while not concurrent_records or any(
        command.process.is_alive() for command in trainers + importers
    ):
        if Path("store.zarr").exists():
            concurrent_records += pas_eval.all_way(runs=5, shots=1).records()
        time.sleep(0.05)
    assert [trainer.get_output() for trainer in trainers] == ["", ""]
    accepted, rejected = sorted(importers, key=lambda importer: importer.wait().status)
    assert (accepted.status, "already has a different" in rejected.get_error()) == (0, True)
    assert read_embeddings().items() > expected.items()
    final_records = pas_eval.all_way(runs=5, shots=1).records()
    assert all(record in final_records for record in concurrent_records)


@pytest.mark.parametrize("writer", ["fit", "embed"])
def test_corrupt_representation_is_not_reused_and_can_be_replaced(writer, initial_embeddings):
    Command(WRITE_COMMANDS[writer]).get_output()
    expected = read_embeddings()
    flip_middle_bit(Path("store.zarr/representations/new/query/embedding/c/0/0"))
    assert "recreate it with --replace" in Command(WRITE_COMMANDS[writer]).get_error()
    Command(f"{WRITE_COMMANDS[writer]} --replace").get_output()
    assert read_embeddings() == expected


@pytest.mark.parametrize("writer", WRITE_COMMANDS)
def test_invalid_name_or_non_store_directory_is_rejected_without_writing(
    writer, initial_embeddings
):
    paths_before = sorted(Path().rglob("[!.]*"))
    assert (
        "cannot name a representation"
        in Command(WRITE_COMMANDS[writer].replace("--name new", "--name ../x")).get_error()
    )
    command_line = WRITE_COMMANDS[writer].replace(" --features store.zarr", "")
    assert "not a PAS store" in Command(f"{command_line} --features images --replace").get_error()
    assert sorted(Path().rglob("[!.]*")) == paths_before


@pytest.mark.parametrize(
    ("file", "command_line", "expected_message"),
    [
        ("page.csv", "pas-train fit --data {}", "is a web page"),
        ("page.csv", "pas-train fit --data images --split {}", "is a web page"),
        ("page.csv", "pas-eval import embeddings.npz --labels {}", "is a web page"),
        ("page.npz", "pas-eval import {}", "not a valid .npz file"),
        ("page.npy", "pas-eval import {}", "not a valid .npy file"),
        ("page.parquet", "pas-eval import {}", "not a valid parquet file"),
        ("page.parquet", "pas-train fit --benchmark cifar100-cl --data .", "not a valid CIFAR-100"),
        ("images/p0/c0/page.jpg", "pas-train fit --data images", "1 of the 151 images"),
        ("page.pt", "pas-train embed --model {} --queries images --features q", "not a valid PAS"),
        ("truncated.tar.gz", "pas-train fit --data {}", "is an archive"),
        ("truncated.tar.gz", "pas-train fit --benchmark cifar100-cl --data {}", "is an archive"),
        ("truncated.npz", "pas-eval import {}", "not a valid .npz file"),
    ],
)
def test_html_or_truncated_input_is_rejected(
    file, command_line, expected_message, initial_embeddings
):
    with tarfile.open("complete.tar.gz", "w:gz") as archive:
        archive.add("images")
    content = Path("embeddings.npz" if file.endswith("npz") else "complete.tar.gz").read_bytes()
    html = b"<!DOCTYPE html>\n<html><body>Sign in, to go on</body></html>"
    Path(file).write_bytes(html if "page" in file else content[: len(content) // 2])
    assert expected_message in Command(command_line.format(file)).get_error()
    assert read_embeddings() == initial_embeddings


@pytest.mark.parametrize("with_models", [True, False])
def test_store_is_usable_after_move(with_models, initial_embeddings):
    expected = Command(SCORE_COMMAND).get_output()
    path = Path("données d'été [1] #2/mon 100% store.zarr")
    path.parent.mkdir()
    Path("store.zarr").rename(path)
    if with_models:
        Path("store.zarr.models").rename(f"{path}.models")
    assert Command(f'{SCORE_COMMAND} --features "{path}"').get_output() == expected
    embed_command = Command(
        f'pas-train embed --model baseline --model-store "{path}" --data images --features n.zarr'
    )
    if with_models:
        assert (embed_command.get_output(), read_embeddings("n.zarr")) == ("", initial_embeddings)
    else:
        assert "has lost its model file" in embed_command.get_error()
    fit_command = Command(f'{FIT_COMMAND} --method pas --features "{path}"')
    assert (fit_command.get_output(), "reusing" in fit_command.stderr) == ("", True)
    assert [part.damage for part in pas_eval.verify(path)] == [None] * 3


@pytest.mark.parametrize(
    ("command_line", "limit"),
    [
        ("pas-eval all-way --shots 1 --runs 1000001", "1,000,000"),
        ("pas-eval all-way --shots 100001", "100,000"),
        ("pas-eval n-way --ways 1001", "1,000"),
        ("pas-train fit --data images --image-size 1025", "1,024"),
        ("pas-train embed --model dinov2 --image-size 1025 --data images --features n", "1,024"),
    ],
)
def test_option_above_limit_is_rejected(command_line, limit, initial_embeddings):
    command = Command(command_line)
    assert f"and {limit}, not" in command.get_error()
    assert command.stderr.count("\n") == 1


def test_200_megapixel_image_is_read_and_image_above_pixel_limit_is_rejected(initial_embeddings):
    Image.new("L", (16320, 12240), 90).save("images/p0/c0/phone.jpg")
    Image.new("L", (1, 1)).save(buffer := io.BytesIO(), "png")
    header = b"IHDR" + struct.pack(">II", 25_000, 20_001) + buffer.getvalue()[24:29]
    chunks = buffer.getvalue()[:12], header, zlib.crc32(header).to_bytes(4), buffer.getvalue()[33:]
    Path("images/p0/c0/oversized.png").write_bytes(b"".join(chunks))
    command = Command(f"{FIT_COMMAND} --dry-run")
    assert "1 of the 152 images" in command.get_error()
    assert "oversized.png: it has more than 500,000,000 pixels" in command.stderr
    assert "Warning" not in command.stderr


def time_command(command_line):
    start = time.perf_counter()
    Command(command_line).get_output()
    return time.perf_counter() - start


@pytest.mark.slow
@pytest.mark.parametrize("writer", WRITE_COMMANDS)
def test_store_stays_valid_after_sigkill_at_50_random_times(writer, initial_embeddings):
    """Cycles through creating a store, adding to one, and replacing a representation."""
    command_line = f"{build_write_command(writer, 's.zarr')} --replace"
    seconds = min(map(time_command, (command_line, command_line.replace("s.zarr", "t.zarr"))))
    expected = read_embeddings("s.zarr")
    rng, kill_count = np.random.default_rng(0), 0
    while kill_count < 50:
        for directory in ("s.zarr", "s.zarr.models", "cache"):
            shutil.rmtree(directory, ignore_errors=True)
        before = {}
        if kill_count % 3:
            name = "new" if kill_count % 3 == 2 else "old"
            Command(
                f"{FIT_COMMAND} --method baseline --seed 7 --name {name} --features s.zarr"
            ).get_output()
            before = read_embeddings("s.zarr")
        command = Command(command_line, PAS_CACHE="cache")
        time.sleep(rng.uniform(0, seconds))
        command.process.kill()
        command.process.join()
        kill_count += command.process.exitcode == -signal.SIGKILL
        after = read_embeddings("s.zarr") if Path("s.zarr").exists() else {}
        assert after.keys() >= before.keys()
        assert after.items() <= before.items() | expected.items()
        Command(command_line, PAS_CACHE="cache").get_output()
        assert read_embeddings("s.zarr") == before | expected


@pytest.fixture
def small_disk(initial_embeddings):
    Path("disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "none", "disk"]).returncode:
        pytest.skip("a small disk cannot be mounted")
    yield Path("disk")
    subprocess.run(["umount", "disk"], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("writer", WRITE_COMMANDS)
def test_full_disk_is_reported_and_leaves_store_valid(writer, initial_embeddings, small_disk):
    """The cache and store are on `small_disk`. `free_bytes` grows until the command succeeds."""
    path, padding_file = small_disk / "store.zarr", small_disk / "padding"
    for suffix in ("", ".models"):
        shutil.copytree(f"store.zarr{suffix}", f"{path}{suffix}")
    Command(WRITE_COMMANDS[writer]).get_output()
    expected, free_bytes = read_embeddings(), 0
    while True:
        padding_file.unlink(missing_ok=True)
        padding_file.write_bytes(bytes(shutil.disk_usage(small_disk).free - free_bytes))
        command = Command(build_write_command(writer, path), PAS_CACHE="disk/cache")
        if command.wait().status == 0:
            break
        assert "No space left on device. Free disk space" in command.get_error()
        assert initial_embeddings.items() <= read_embeddings(path).items() <= expected.items()
        free_bytes = int(1.3 * free_bytes) + 8192
    assert (free_bytes > 100_000, read_embeddings(path)) == (True, expected)
