"""CIFAR-100 from class directories, torchvision's files and parquet files."""

import csv
import hashlib
import os
import pickle
import tarfile
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import product
from pathlib import Path
from threading import Thread

import numpy as np
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet
from torchvision.datasets import CIFAR100

from pas_store import PasError
from pas_train.data.benchmarks import cifar
from pas_train.data.benchmarks.cifar_few_shot import ROLE_BY_CLASS
from pas_train.data.source import Source
from pas_train.data.source_images import load_source_images
from pas_train.data.source_split import load_source_split
from pas_train.data.split import draw_split
from pas_train.runtime.progress import Progress
from train.data.benchmarks.benchmark_support import ROLES, get_roles

QUIET = Progress(quiet=True)


def load_images(data, benchmark=None):
    return load_source_images(Source(data, benchmark), 8, QUIET)


def get_contents(images):
    return dict(
        zip(images.ids, zip(images.classes, images.decoded.fingerprints, strict=True), strict=True)
    )


@pytest.fixture
def small_cifar(monkeypatch):
    """Write two images per class, both as class directories and as torchvision's files."""
    monkeypatch.setattr(cifar, "IMAGES_PER_CLASS", 2)
    names, rng = sorted(cifar.PARENT), np.random.default_rng(0)
    files = {"meta": {"fine_label_names": names}}
    for part in ("train", "test"):
        labels, data = rng.permutation(100).tolist(), rng.integers(0, 256, (100, 3072), np.uint8)
        files[part] = {"fine_labels": labels, "filenames": ["same.png"] * 100, "data": data}
        for label, planes in zip(labels, data.reshape(100, 3, 32, 32), strict=True):
            Path("directories", part, names[label]).mkdir(parents=True)
            Image.fromarray(planes.transpose(1, 2, 0)).save(
                f"directories/{part}/{names[label]}/same.png"
            )
    Path("root/cifar-100-python").mkdir(parents=True)
    for name, content in files.items():
        Path("root/cifar-100-python", name).write_bytes(pickle.dumps(content, protocol=4))


@pytest.fixture
def local_server():
    """Serve the current directory on the loopback interface, and yield its URL."""
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("data", ["root", "root/cifar-100-python"])
def test_cifar_is_equal_from_directories_and_torchvision_files(small_cifar, data):
    actual = get_contents(load_images(data, "cifar100-cl"))
    assert actual == get_contents(load_images("directories", "cifar100-cl"))
    assert actual["test/whale/same.png"][0] == ("aquatic_mammals", "whale")


def test_cifar_from_parquet_has_the_same_images_in_each_split(small_cifar, monkeypatch):
    monkeypatch.setattr(cifar, "IMAGES_PER_CLASS", 5)
    rng, names = np.random.default_rng(1), sorted(cifar.PARENT)
    for name, number in product(names, range(3)):
        Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(
            f"directories/train/{name}/{number}.png"
        )
    Path("hub/cifar100").mkdir(parents=True)
    for part in ("train", "test"):
        rows = [
            {
                "img": {"bytes": file.read_bytes(), "path": None},
                "fine_label": names.index(file.parent.name),
            }
            for file in rng.permutation(sorted(Path("directories", part).glob("*/*")))
        ]
        parquet.write_table(
            pyarrow.Table.from_pylist(rows), f"hub/cifar100/{part}-00000-of-00001.parquet"
        )

    def load_contents_by_split(data):
        split = draw_split(images := load_images(data, "cifar100-cl"), 0)
        contents_by_row = list(zip(images.classes, images.decoded.fingerprints, strict=True))
        return {name: {contents_by_row[row] for row in rows} for name, rows in split.rows.items()}

    assert (
        load_contents_by_split("hub")
        == load_contents_by_split("hub/cifar100")
        == load_contents_by_split("directories")
    )
    Path("hub/cifar100/test-00000-of-00001.parquet").write_text("<html>")
    with pytest.raises(PasError, match="parquet is not a valid CIFAR-100 table"):
        load_images("hub", "cifar100-cl")


@pytest.mark.filterwarnings("ignore:Python 3.14 will")  # From older torchvision's tar call.
def test_cifar_is_downloaded_through_torchvision(small_cifar, local_server, monkeypatch):
    def compute_md5(file):
        return hashlib.md5(Path(file).read_bytes()).hexdigest()

    monkeypatch.setenv("PAS_CACHE", "cache")
    monkeypatch.setattr(CIFAR100, "url", f"{local_server}/mirror.tar.gz")
    Path("mirror.tar.gz").write_text("<html>")
    with pytest.raises(PasError, match=r"could not be downloaded.*--data"):
        load_images(None, "cifar100-cl")
    with tarfile.open("mirror.tar.gz", "w:gz") as archive:
        archive.add("root/cifar-100-python", "cifar-100-python")
    monkeypatch.setattr(CIFAR100, "tgz_md5", compute_md5("mirror.tar.gz"))
    monkeypatch.setitem(CIFAR100.meta, "md5", compute_md5("root/cifar-100-python/meta"))
    for part in ("train", "test"):
        monkeypatch.setattr(
            CIFAR100, f"{part}_list", [[part, compute_md5(f"root/cifar-100-python/{part}")]]
        )
    assert get_contents(load_images(None, "cifar100-cl")) == get_contents(
        load_images("directories", "cifar100-cl")
    )


@pytest.mark.parametrize("content", [b"<html>", b"", pickle.dumps(Payload()), pickle.dumps({})])
def test_invalid_cifar_file_is_reported_and_runs_no_code(small_cifar, content):
    Path("root/cifar-100-python/test").write_bytes(content)
    with pytest.raises(PasError, match="test is not a valid CIFAR-100 file"):
        load_images("root", "cifar100-cl")
    assert not Path("ran").exists()


def test_incomplete_cifar_is_rejected(small_cifar):
    with pytest.raises(PasError, match="has 1 images of 'beaver', not 2"):
        load_images("directories/train", "cifar100-cl")


@pytest.mark.parametrize(("name", "counts"), [("cifar-fs", [64, 16, 20]), ("fc100", [60, 20, 20])])
def test_cifar_few_shot_split_has_the_published_roles(small_cifar, name, counts):
    split = load_source_split(Source("root", name), 8, QUIET)
    assert get_roles(split) == ROLE_BY_CLASS[name]
    assert [list(get_roles(split).values()).count(role) for role in ROLES] == counts
    assert split.layout.source == {"name": name, "protocol": "standard"}
    assert split.digest == load_source_split(Source("directories", name), 8, QUIET).digest


def test_cifar_parents_match_published_table(real_data):
    with (real_data / "cifar100" / "fine_to_coarse.csv").open() as file:
        assert {
            row["fine_name"]: row["coarse_name"] for row in csv.DictReader(file)
        } == cifar.PARENT
