import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pas_store import Store
from train_fixtures import run_torchrun


def build_fit_arguments(image_directory, *options):
    return ["-m", "pas_train", "fit", "--data", str(image_directory), *options]


# A gloo thread that outlives the run aborts the process at its exit, but only now and then.
THREAD_CHECK_SCRIPT = """
from pathlib import Path

threads = [name.read_text() for name in Path("/proc/self/task").glob("*/comm")]
assert not [name for name in threads if "gloo" in name], threads
"""


# In float32, rounding flips a ReLU now and then, which would hide a small error behind a tolerance.
FLOAT64_SCRIPT = """
from dataclasses import replace

import torch
from pas_train import RECIPES
from pas_train import Episodic
from pas_train.cli import app

episodes = Episodic(2, 2, 1, 3, 2, 0.01, "fifths")
RECIPES["small"] = replace(RECIPES["small"], feat=episodes, metaoptnet=episodes)
torch.set_default_dtype(torch.float64)
torch.Tensor.float = torch.Tensor.double
app(standalone_mode=False)
"""


def test_two_processes_match_one_process(image_directory, fit):
    Path("in_float64.py").write_text(FLOAT64_SCRIPT + THREAD_CHECK_SCRIPT)
    # The teacher's batch is 36 + 9 images, which two processes cannot divide evenly.
    options = ["--epochs", "2", "--teacher", "repr-multi", "--coarse-labels", "0.25"]
    options += ["--method", "pas,pas-plus,metaoptnet,feat", "--shots", "1"]
    script = ["in_float64.py", *build_fit_arguments(image_directory, *options)[2:]]
    result = run_torchrun(*script)
    assert result.returncode == 0, result.stderr
    assert (result.stderr.count("Classes:"), result.stderr.count("FutureWarning")) == (1, 0)
    subprocess.run([sys.executable, *script, "--features", "one.zarr"], check=True)
    two, one = Store("store.zarr"), Store("one.zarr")
    assert two.representations == one.representations
    for name in two.representations:
        actual, expected = two[name].provenance.details, one[name].provenance.details
        assert actual["processes"] == 2
        assert actual["loss_by_epoch"] == pytest.approx(expected["loss_by_epoch"], rel=1e-6)
        np.testing.assert_allclose(
            two[name].embeddings("query"), one[name].embeddings("query"), atol=1e-5
        )
        for key, array in one[name].head().items():
            np.testing.assert_allclose(two[name].head()[key], array, atol=1e-5)


def test_main_process_error_ends_every_process(image_directory):
    Path("store.zarr").write_text("not a store")
    result = run_torchrun(*build_fit_arguments(image_directory))
    assert result.returncode != 0
    assert "Error: store.zarr is not a PAS store" in result.stderr


FULL_DISK_SCRIPT = """
import sys

import pytest
from pas_train.engine import checkpoints
from pas_train import fit

def raise_disk_full(*arguments):
    raise OSError("the disk is full")

checkpoints.RunDirectory.record_epoch = raise_disk_full
with pytest.raises(OSError, match="the disk is full") as error_info:
    fit("baseline", data=sys.argv[1], epochs=1)
"""


def test_training_error_reaches_every_process_and_leaves_no_thread(image_directory):
    Path("disk_fills.py").write_text(FULL_DISK_SCRIPT + THREAD_CHECK_SCRIPT)
    result = run_torchrun("disk_fills.py", str(image_directory))
    assert result.returncode == 0, result.stderr
