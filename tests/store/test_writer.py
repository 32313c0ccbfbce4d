"""Adding representations: name conflicts, layout checks, atomicity and concurrency."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import support
from pas_store import PasError, Store, writer
from support import add_test_representation, create_arrays, select_rows


def start_subprocess(code):
    environment = os.environ | {"PYTHONPATH": str(Path(support.__file__).parent)}
    command = [sys.executable, "-c", f"from support import *\n{code}"]
    return subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)


def test_existing_name_is_overwritten_only_with_replace():
    original_digest = add_test_representation("s.zarr").digest
    with pytest.raises(PasError, match=r"'x'.*--replace"):
        add_test_representation("s.zarr", arrays=create_arrays(seed=1))
    assert Store("s.zarr")["x"].digest == original_digest
    assert (
        add_test_representation("s.zarr", arrays=create_arrays(seed=1), replace=True).digest
        != original_digest
    )


def test_replace_deletes_only_the_old_model_file():
    Path("s.zarr.models").mkdir()
    for file in ("old.pt", "new.pt", "other.pt"):
        Path("s.zarr.models", file).touch()
    add_test_representation("s.zarr", model_file="old.pt")
    add_test_representation("s.zarr", model_file="new.pt", replace=True)
    assert sorted(file.name for file in Path("s.zarr.models").iterdir()) == ["new.pt", "other.pt"]


@pytest.mark.parametrize("name", ["../x", "a/b", "", ".", ".x", "a b", "x.", "zarr.json", "x\n"])
def test_unsafe_name_is_rejected(name):
    with pytest.raises(PasError, match="cannot name a representation"):
        add_test_representation("s.zarr", name)
    assert not list(Path().iterdir())


def test_path_that_is_not_a_store_is_not_modified():
    Path("photos").mkdir()
    Path("photos/cat.jpg").write_text("cat")
    for path in ("photos", "photos/cat.jpg"):
        with pytest.raises(PasError, match="is not a PAS store"):
            add_test_representation(path, replace=True)
    assert Path("photos/cat.jpg").read_text() == "cat"


def test_store_is_created_in_empty_or_missing_directory():
    Path("empty").mkdir()
    assert (
        add_test_representation("empty").store.representations
        == add_test_representation("a/b/c").store.representations
        == ["x"]
    )


def move_reference_to_query(arrays):
    arrays["split"][arrays["id"] == "reference/p0c1/0"] = "query"
    return arrays


def create_relabeller(split):
    def modify_arrays(arrays):
        arrays["fine"][arrays["id"] == f"{split}/p0c1/0"] = "p0c2"
        return arrays

    return modify_arrays


@pytest.mark.parametrize(
    ("modify_arrays", "cause"),
    [
        (move_reference_to_query, "reference split also has row 'reference/p0c1/0'"),
        (create_relabeller("query"), "labels row 'query/p0c1/0' as 'p0/p0c1', not 'p0/p0c2'"),
        (create_relabeller("coarse"), "labels row 'coarse/p0c1/0'"),
        (lambda arrays: create_arrays(parents=5), "base split lacks row 'base/p4c0/0'"),
        (lambda arrays: select_rows(arrays, slice(1, None)), "base split also has row"),
    ],
)
def test_layout_that_differs_from_store_is_rejected(modify_arrays, cause):
    add_test_representation("s.zarr")
    with pytest.raises(PasError, match=f"{cause}.*--features"):
        add_test_representation("s.zarr", "y", modify_arrays(create_arrays()))
    assert Store("s.zarr").representations == ["x"]


def test_failed_write_leaves_no_partial_output(monkeypatch):
    original_digest = add_test_representation("s.zarr").digest

    def raise_disk_full(directory):
        raise OSError("No space left on device")

    monkeypatch.setattr(writer, "_sync_directory", raise_disk_full)
    for path, name in [("s.zarr", "x"), ("s.zarr", "y"), ("new.zarr", "x")]:
        with pytest.raises(OSError, match="No space"):
            add_test_representation(path, name, create_arrays(seed=1), replace=True)
    assert [path.name for path in Path().iterdir() if path.is_dir()] == ["s.zarr"]
    assert (Store("s.zarr").representations, Store("s.zarr")["x"].digest) == (
        ["x"],
        original_digest,
    )


def test_writer_killed_during_replace_keeps_old_representation():
    original_digest = add_test_representation("s.zarr").digest
    process = start_subprocess(
        "import os, pathlib\n"
        "rename = pathlib.Path.rename\n"
        "pathlib.Path.rename = lambda a, b: os._exit(9) if a.name == 'new' else rename(a, b)\n"
        "add_test_representation('s.zarr', arrays=create_arrays(seed=1), replace=True)"
    )
    assert process.wait() == 9
    assert Store("s.zarr")["x"].embeddings("query").shape == (84, 12)
    add_test_representation("s.zarr", "y")
    assert Store("s.zarr")["x"].digest == original_digest


def test_concurrent_writers_create_one_store_and_one_representation_per_name():
    processes = [
        start_subprocess(f"add_test_representation('s.zarr', {name!r}, create_arrays(seed={seed}))")
        for seed, name in enumerate("abcc")
    ]
    assert sorted(process.wait() for process in processes) == [0, 0, 0, 1]
    store = Store("s.zarr")
    assert list(store) == ["a", "b", "c"]
    successful_seed = 2 + [process.returncode for process in processes[2:]].index(0)
    expected = add_test_representation("t.zarr", arrays=create_arrays(seed=successful_seed))
    np.testing.assert_equal(store["c"].embeddings("base"), expected.embeddings("base"))
