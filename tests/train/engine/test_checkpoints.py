import csv
import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from pas_store import PasError
from support import flip_middle_bit

MODELS_DIRECTORY = Path("store.zarr.models")


def test_keyboard_interrupt_resumes_to_same_weights_and_log(fit, epoch_counter):
    uninterrupted = fit(epochs=4, features="unbroken.zarr")
    epoch_counter.count, epoch_counter.interrupted = (
        0,
        (3, 8),
    )  # Once in the teacher and once in the student.
    for _ in epoch_counter.interrupted:
        with pytest.raises(KeyboardInterrupt):
            fit(epochs=4)
    resumed = fit(epochs=4)
    assert (resumed.model_digest, epoch_counter.count) == (uninterrupted.model_digest, 8 + 2)

    run = MODELS_DIRECTORY / resumed.provenance.details["run"]
    with (run / "log.csv").open() as file:
        log = list(csv.DictReader(file))
    assert [row["epoch"] for row in log] == ["1", "2", "3", "4"]
    assert [float(row["loss"]) for row in log] == uninterrupted.provenance.details["loss_by_epoch"]
    assert json.loads((run / "settings.json").read_text())["recipe"]["epochs"] == 4
    assert not list(MODELS_DIRECTORY.rglob("checkpoint.pt"))


@pytest.mark.parametrize(
    ("method", "interrupted_epochs", "total"),
    [("feat", (2, 6), 9), ("metaoptnet", (2,), 3), ("pas-plus", (5, 7), 6)],
)
def test_stateful_method_resumes_to_same_weights(
    method, interrupted_epochs, total, fit, epoch_counter
):
    uninterrupted = fit(method, epochs=3, features="unbroken.zarr")
    epoch_counter.count, epoch_counter.interrupted = 0, interrupted_epochs
    for _ in interrupted_epochs:
        with pytest.raises(KeyboardInterrupt):
            fit(method, epochs=3)
    resumed = fit(method, epochs=3)
    assert (resumed.model_digest, epoch_counter.count) == (
        uninterrupted.model_digest,
        total + len(interrupted_epochs),
    )
    np.testing.assert_equal(resumed.head(), uninterrupted.head())


def test_accurate_recipe_resumes_to_same_weights(fit, epoch_counter):
    options = {"recipe": "accurate", "backbone": "conv5", "epochs": 4}
    expected = fit("pas-plus", features="unbroken.zarr", **options).model_digest
    epoch_counter.count, epoch_counter.interrupted = 0, (3,)
    with pytest.raises(KeyboardInterrupt):
        fit("pas-plus", **options)
    assert (fit("pas-plus", **options).model_digest, epoch_counter.count) == (expected, 5)


@pytest.mark.parametrize("failing_write", [3, 5, 6, 7, 8])
def test_full_disk_resumes_to_same_weights(failing_write, fit, epoch_counter, monkeypatch):
    expected, writes, fsync = fit("baseline", features="b.zarr").model_digest, [], os.fsync

    def fsync_until_full(file):
        writes.append(file)
        if len(writes) == failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(file)

    monkeypatch.setattr(os, "fsync", fsync_until_full)
    epoch_counter.count = 0
    with pytest.raises(OSError, match="No space"):
        fit("baseline")
    assert fit("baseline").model_digest == expected
    assert epoch_counter.count == 2 + (failing_write <= 5)


def build_fit_arguments(image_directory, *options):
    return ["-m", "pas_train", "fit", "--data", str(image_directory), *options]


def test_sigkill_resumes_to_same_weights(image_directory, fit, capsys):
    call = [
        sys.executable,
        *build_fit_arguments(
            image_directory, "--method", "baseline", "--epochs", "60", "--image-size", "8"
        ),
    ]
    with subprocess.Popen(call, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(MODELS_DIRECTORY.glob("*/log.csv")):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    resumed = fit("baseline", recipe="small", epochs=60, image_size=8, quiet=False)
    assert "Resuming baseline after epoch" in capsys.readouterr().err
    assert (
        resumed.model_digest
        == fit("baseline", recipe="small", epochs=60, image_size=8, features="b.zarr").model_digest
    )


@pytest.mark.parametrize(
    ("change", "changed_key"), [({"epochs": 3}, "recipe"), ({"split_seed": 1}, "data")]
)
def test_fit_restarts_and_logs_notice_when_settings_change(
    change, changed_key, fit, epoch_counter, capsys
):
    epoch_counter.interrupted = (2,)
    with pytest.raises(KeyboardInterrupt):
        fit("baseline")
    changed = fit("baseline", quiet=False, **change)
    assert f"differs in {changed_key}. It is kept." in capsys.readouterr().err
    assert changed.model_digest == fit("baseline", features="b.zarr", **change).model_digest
    assert len(list(MODELS_DIRECTORY.rglob("checkpoint.pt"))) == 1


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_damaged_or_executable_checkpoint_is_rejected(fit, epoch_counter):
    epoch_counter.interrupted = (2,)
    with pytest.raises(KeyboardInterrupt):
        fit("baseline")
    (checkpoint,) = MODELS_DIRECTORY.rglob("checkpoint.pt")
    flip_middle_bit(checkpoint)
    with pytest.raises(PasError, match=r"checkpoint\.pt is damaged"):
        fit("baseline")
    torch.save({"log": Payload()}, checkpoint)
    with pytest.raises(PasError, match=r"checkpoint\.pt is damaged"):
        fit("baseline")
    assert not Path("ran").exists()
