"""Fixtures and helpers for the tests that train."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import pas_train
from pas_store import Store
from pas_train import RECIPES, Episodic
from pas_train.embedding import storing
from pas_train.engine import checkpoints
from pas_train.engine.trainer import Trainer
from pas_train.pipeline.job import JobRunner
from pas_train.sampling.episodes import EpisodeSampler
from synthetic_images import TINY_RECIPE, create_images, write_image_directory

ADAPTER_RECIPE = replace(RECIPES["adapter"], epochs=2, fine_batch=16, coarse_batch=8)


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    return write_image_directory(create_images(), tmp_path_factory.mktemp("images"))


@pytest.fixture
def fit(image_directory):
    """`pas_train.fit` on small images. It returns the last requested representation."""

    def call_fit(*method, **options):
        names = pas_train.fit(
            *method, **{"data": image_directory, "recipe": TINY_RECIPE, "quiet": True} | options
        )
        return Store(options.get("features", "store.zarr"))[names[-1]]

    return call_fit


@pytest.fixture
def trained_names(monkeypatch):
    """The name of each job that has been run."""
    names, run = [], JobRunner.run
    monkeypatch.setattr(JobRunner, "run", lambda self: names.append(self.job.name) or run(self))
    return names


@pytest.fixture
def decoded_counts(monkeypatch):
    """The size of each batch that `embed` has decoded for its network, from an empty cache."""
    counts, decode = [], storing.decode_images
    monkeypatch.setenv("PAS_CACHE", str(Path("cache").resolve()))
    monkeypatch.setattr(storing, "decode_images", lambda *a: counts.append(len(a[0])) or decode(*a))
    return counts


@pytest.fixture
def epoch_counter(monkeypatch):
    """Has the `count` of started epochs, and interrupts those listed in `interrupted`."""
    counter, run_epoch = SimpleNamespace(count=0, interrupted=()), Trainer.run_epoch

    def raise_interrupt(image_count):
        raise KeyboardInterrupt

    def count_epoch(trainer, callback):
        counter.count += 1
        run_epoch(trainer, raise_interrupt if counter.count in counter.interrupted else callback)

    monkeypatch.setattr(checkpoints, "_TRAINING_TO_SAVING_RATIO", 0)
    monkeypatch.setattr(Trainer, "run_epoch", count_epoch)
    return counter


@pytest.fixture(scope="session")
def timm_directory(tmp_path_factory):
    """A small network in timm's directory format."""
    import timm

    (directory := tmp_path_factory.mktemp("weights") / "tiny").mkdir()
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", zero_init_last=False)
    save_file(network.state_dict(), directory / "model.safetensors")
    config = network.pretrained_cfg | {"input_size": [3, 32, 32], "crop_pct": 0.9}
    content = json.dumps({"architecture": "test_resnet", "pretrained_cfg": config})
    (directory / "config.json").write_text(content)
    return directory


@pytest.fixture
def photo_files():
    """Smooth images of several sizes, in two classes below photos/."""
    rng, files = np.random.default_rng(0), []
    for index, size in enumerate([(301, 200), (90, 250), (20, 20), (256, 257)]):
        files.append(Path("photos", f"c{index % 2}", f"{index}.png"))
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (9, 9, 3), np.uint8)).resize(size).save(files[-1])
    return sorted(files)


def embed_images(model, features="new.zarr", **options):
    name = pas_train.embed(model, features, quiet=True, **options or {"queries": "photos"})
    return Store(features)[name]


def build_episode_sampler(class_sizes):
    """A sampler of two 3-way, 3-shot episodes with 4 queries, and each row's label."""
    fine = torch.arange(len(class_sizes)).repeat_interleave(torch.tensor(class_sizes))
    fine = fine[torch.randperm(len(fine), generator=torch.Generator().manual_seed(0))]
    labels = SimpleNamespace(fine=fine, fine_rows=torch.arange(len(fine)))
    return EpisodeSampler.from_labels(labels, Episodic(1, 50, 2, 3, 4, 0.1, "fifths", ways=3)), fine


def run_torchrun(*arguments):
    """Run two processes on the CPU."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [*launcher, *rendezvous, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment)
