"""Estimates the size of wide features before they are trained."""

import shutil
from pathlib import Path

import torch
from rich.filesize import decimal

from pas_store.utils.errors import PasError
from pas_store.utils.files import StrPath
from pas_train.data.ablation import TRAINING_SPLITS
from pas_train.pipeline.inputs import TrainingInputs
from pas_train.pipeline.plan import Job


def estimate_embedding_bytes(job: Job, inputs: TrainingInputs) -> tuple[int, str]:
    """The size of the embeddings of `job`, and a notice that states it."""
    with torch.random.fork_rng(devices=[]):
        width = inputs.create_model(job.stage.feature_mode).width
    sizes = {split: 4 * width * len(rows) for split, rows in inputs.rows.items()}
    scored_bytes = sum(size for split, size in sizes.items() if split not in TRAINING_SPLITS)
    total_bytes = scored_bytes if job.pool is False else sum(sizes.values())
    if not total_bytes:
        raise PasError("These images have no references or queries to store. Remove --no-pool.")
    notice = (
        f"{job.method.name}'s features are {width:,} wide. They take {decimal(total_bytes)} in the "
        "store, and twice that on disk while they are written."
    )
    if 0 < scored_bytes < total_bytes:
        notice += (
            f" With --no-pool, which omits base and coarse, they take {decimal(scored_bytes)}."
        )
    return total_bytes, notice


def check_disk_space(job: Job, inputs: TrainingInputs, store_path: StrPath) -> str:
    """The notice of `estimate_embedding_bytes`. Raises if the store's disk has too little space."""
    total_bytes, notice = estimate_embedding_bytes(job, inputs)
    if 2 * total_bytes > (free_bytes := shutil.disk_usage(Path(store_path).resolve().parent).free):
        raise PasError(f"{notice} The disk has only {decimal(free_bytes)} free.")
    return notice
