"""Time training, decoding and embedding against a standard PyTorch pipeline: `nox -s training`.

Each measurement runs in a separate process, so that neither PAS nor the peer inherits the other's
settings. Warm-up, which includes compilation, is timed separately.
"""

import argparse
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from joblib import Parallel, cpu_count, delayed
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.datasets.folder import default_loader

import pas_train
from harness import IS_SMOKE_RUN, run_in_subprocess, select_size
from pas_store.images.framing import Framing
from pas_store.images.scanning import find_images
from pas_store.taxonomy import ClassPath
from pas_train import Source, Teacher
from pas_train.data.benchmarks import cifar
from pas_train.data.cache import decode_files
from pas_train.data.images import PHOTO_CROP, PHOTO_SIDE, LabelledImages
from pas_train.data.split import SplitImages, draw_split
from pas_train.data.transforms import Shift
from pas_train.embedding.inference import Inference
from pas_train.embedding.storing import TargetStore
from pas_train.models.encoder import Encoder
from pas_train.models.head import CosineHead
from pas_train.pipeline.inputs import build_scratch_inputs
from pas_train.pipeline.job import FitContext, JobRunner
from pas_train.pipeline.plan import Plan
from pas_train.pipeline.resolve import FitOptions, resolve_config
from pas_train.runtime.distributed import DistributedContext
from pas_train.runtime.progress import Progress
from pas_train.sampling.samplers import draw_epoch

HAS_GPU = torch.cuda.device_count() > 0
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")
QUIET_PROGRESS = Progress(quiet=True)
MEASUREMENT_SECONDS = select_size(5 if HAS_GPU else 20, smoke=0)
WARMUP_STEP_COUNT = 30 if HAS_GPU else 1
BASE_CLASS_COUNT = 40
RECIPES = {
    name: replace(recipe, fine_batch=2, coarse_batch=1) if IS_SMOKE_RUN else recipe
    for name, recipe in pas_train.RECIPES.items()
}


class Throughput(NamedTuple):
    images_per_second: float
    note: str = ""


def write_class_images(directory: Path, count: int, size: tuple[int, int], suffix: str) -> None:
    """Write `count` smooth images with added noise, which compress about as photographs do."""
    directory.mkdir(parents=True)
    rng = np.random.default_rng(list(directory.name.encode()))
    for index in range(count):
        smooth = Image.fromarray(rng.integers(20, 236, (6, 8, 3), np.uint8)).resize(size)
        noise = rng.integers(0, 16, (*size[::-1], 1), np.uint8)
        Image.fromarray(np.minimum(np.asarray(smooth), 240) + noise).save(
            directory / f"{index}{suffix}"
        )


def write_images(root: Path, count: int, size: tuple[int, int], suffix: str) -> Path:
    """Write `count` images for each CIFAR-100 class below `root`."""
    count = select_size(count, smoke=3)
    Parallel(select_size(-1, smoke=1))(
        delayed(write_class_images)(root / name, count, size, suffix) for name in cifar.PARENT
    )
    return root


def load_split(root: Path, side: int) -> SplitImages:
    files = find_images(root)
    class_names = (file.split("/")[-2] for file in files)
    classes: list[ClassPath] = [(cifar.PARENT[name], name) for name in class_names]
    augmentation = Shift(32, flip=True) if side == 32 else PHOTO_CROP
    decoded = decode_files(root, files, side, QUIET_PROGRESS)
    return draw_split(LabelledImages("timing", files, classes, decoded, augmentation), 0)


def get_synchronized_time() -> float:
    if HAS_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


class ThroughputMeter:
    """Counts the images of the steps after warm-up, for `seconds` and at least 3 steps."""

    def __init__(self, seconds: float = MEASUREMENT_SECONDS) -> None:
        self._seconds, self._step_count, self._image_count = seconds, 0, 0.0
        self._warmup_start = self._measurement_start = time.perf_counter()

    @property
    def warmup_seconds(self) -> float:
        return self._measurement_start - self._warmup_start

    def record_step(self, image_count: float) -> None:
        """Raises `TimeoutError` once the measurement is complete."""
        self._step_count += 1
        if self._step_count == WARMUP_STEP_COUNT:
            self._measurement_start = get_synchronized_time()
        elif self._step_count > WARMUP_STEP_COUNT:
            self._image_count += image_count
            elapsed_seconds = time.perf_counter() - self._measurement_start
            if elapsed_seconds > self._seconds and self._step_count > WARMUP_STEP_COUNT + 2:
                raise TimeoutError

    def measure_rate(self, run_epoch: Callable[[], object]) -> float:
        """Images per second. Repeats `run_epoch`, which must call `record_step` after each step."""
        with suppress(TimeoutError):
            while True:
                run_epoch()
        return self._image_count / (get_synchronized_time() - self._measurement_start)


class ImageFileDataset(Dataset[tuple[Tensor, int]]):
    """torchvision's `ImageFolder` for a list of files. An item is an image and its index."""

    def __init__(self, root: Path, files: Iterable[str], *steps: Callable[[Any], Any]) -> None:
        self.paths, self.transform = [str(root / file) for file in files], transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(default_loader(self.paths[index])), index


def create_data_loader(
    dataset: ImageFileDataset, batch_size: int, **options: Any
) -> DataLoader[tuple[Tensor, int]]:
    """A loader with one persistent worker per core."""
    return DataLoader(
        dataset,
        batch_size,
        num_workers=cpu_count(),
        multiprocessing_context="fork" if sys.platform == "linux" else None,
        pin_memory=HAS_GPU,
        persistent_workers=True,
        **options,
    )


def create_peer_network(recipe_name: str, side: int) -> tuple[nn.Module, int]:
    """The recipe's backbone in torch's default memory format, and its feature width."""
    torch.backends.cudnn.benchmark = True
    encoder = Encoder(RECIPES[recipe_name].backbone, Framing(side, side))
    return encoder.backbone.to(memory_format=torch.contiguous_format).to(DEVICE), encoder.width


def time_peer_training(root: Path, side: int, recipe_name: str) -> Throughput:
    """The student's training step with two DataLoaders, in eager float32."""
    splits, recipe = load_split(root, side).layout.splits, RECIPES[recipe_name]
    crop = transforms.RandomCrop(32, padding=4) if side == 32 else transforms.RandomResizedCrop(84)
    steps = crop, transforms.RandomHorizontalFlip(), transforms.ToTensor()
    base_loader, coarse_loader = (
        create_data_loader(
            ImageFileDataset(root, splits[name].id, *steps), size, shuffle=True, drop_last=True
        )
        for name, size in (("base", recipe.fine_batch), ("coarse", recipe.coarse_batch))
    )
    labels = torch.from_numpy(np.unique(splits["base"].fine, return_inverse=True)[1])
    pseudo_labels = torch.randn(len(splits["coarse"].id), BASE_CLASS_COUNT).softmax(1)
    network, width = create_peer_network(recipe_name, side)
    head = CosineHead(BASE_CLASS_COUNT, width, recipe.head_std, 10).to(DEVICE)
    optimizer = torch.optim.SGD([*network.parameters(), *head.parameters()], 0.01, 0.9, 0, 5e-4)
    coarse_batches = itertools.chain.from_iterable(itertools.repeat(coarse_loader))
    meter = ThroughputMeter()

    def run_epoch() -> None:
        batches = zip(base_loader, coarse_batches, strict=False)
        for (images, rows), (coarse_images, coarse_rows) in batches:
            batch = torch.cat([x.to(DEVICE, non_blocking=True) for x in (images, coarse_images)])
            logits = head(network(batch).mean((2, 3)))
            loss = functional.cross_entropy(logits[: len(rows)], labels[rows].to(DEVICE))
            log_probabilities = logits[len(rows) :].log_softmax(1)
            targets = pseudo_labels[coarse_rows].to(DEVICE)
            loss = loss + functional.kl_div(log_probabilities, targets, reduction="batchmean")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            meter.record_step(len(batch))

    return Throughput(meter.measure_rate(run_epoch))


def time_pas_training(root: Path, side: int, recipe_name: str) -> Throughput:
    """The student's training step in `Trainer`, and the input pipeline's fraction of it."""
    split = load_split(root, side)
    # `fit` compiles a run at the paper's size on a GPU. This data set is below that threshold.
    config = resolve_config(FitOptions("pas", RECIPES[recipe_name], compile=HAS_GPU), Source(root))
    target = TargetStore("unused.zarr", DistributedContext(DEVICE), QUIET_PROGRESS)
    context = FitContext(config, build_scratch_inputs(split, config.backbone), target)
    (plan := Plan(config)).add_methods(config.methods)
    runner, meter = JobRunner(context, plan.jobs[-1]), ThroughputMeter()
    trainer = runner.build_trainer(Teacher(torch.randn(len(context.data.order), BASE_CLASS_COUNT)))
    rate = meter.measure_rate(lambda: trainer.run_epoch(meter.record_step))
    augmentation, input_meter = (
        split.images.augmentation,
        ThroughputMeter(min(2, MEASUREMENT_SECONDS)),
    )

    def run_input_epoch() -> None:
        rows, epoch_parameters = draw_epoch(runner.stage_data.samplers, augmentation, 0, 0)
        batches = zip(context.loader.load_batches(rows), epoch_parameters.to(DEVICE), strict=True)
        for images, parameters in batches:
            input_meter.record_step(len(augmentation(images, parameters)))

    input_fraction = rate / input_meter.measure_rate(run_input_epoch)
    note = f"input {input_fraction:.1%} of a step; warm-up {meter.warmup_seconds:.0f} s"
    return Throughput(rate, note)


def time_peer_decoding(root: Path, side: int) -> Throughput:
    start, files = time.perf_counter(), find_images(root)
    steps = transforms.Resize(side), transforms.CenterCrop(side), transforms.PILToTensor()
    image_count = sum(
        len(images) for images, _ in create_data_loader(ImageFileDataset(root, files, *steps), 128)
    )
    return Throughput(image_count / (time.perf_counter() - start))


def time_pas_decoding(root: Path, side: int) -> Throughput:
    durations = []
    with tempfile.TemporaryDirectory() as os.environ["PAS_CACHE"]:
        for _ in range(2):
            start, files = time.perf_counter(), find_images(root)
            decode_files(root, files, side, QUIET_PROGRESS)
            durations.append(time.perf_counter() - start)
    uncached_rate, cached_rate = (len(files) / seconds for seconds in durations)
    return Throughput(uncached_rate, f"{cached_rate:,.0f} a second once cached")


@torch.inference_mode()
def time_peer_embedding(root: Path, side: int, recipe_name: str) -> Throughput:
    network = create_peer_network(recipe_name, side)[0].eval()
    meter = ThroughputMeter(MEASUREMENT_SECONDS / 2)
    loader = create_data_loader(
        ImageFileDataset(root, find_images(root), transforms.ToTensor()), 256
    )

    def run_epoch() -> None:
        for images, _ in loader:
            meter.record_step(len(network(images.to(DEVICE, non_blocking=True)).mean((2, 3))))

    return Throughput(meter.measure_rate(run_epoch))


def time_pas_embedding(root: Path, side: int, recipe_name: str) -> Throughput:
    pixels = load_split(root, side).images.decoded.pixels
    meter = ThroughputMeter(MEASUREMENT_SECONDS / 2)
    encoder = Encoder(RECIPES[recipe_name].backbone, Framing(side, side)).to(DEVICE)
    inference, rows = (
        Inference(encoder, partial(pixels.take, axis=0), DEVICE),
        np.arange(len(pixels)),
    )

    def run_epoch() -> None:
        for batch, _ in inference.generate_batches(rows, HAS_GPU):
            meter.record_step(len(batch))

    return Throughput(meter.measure_rate(run_epoch))


def compare_with_peer(
    title: str,
    time_pas: Callable[..., Throughput],
    time_peer: Callable[..., Throughput],
    *arguments: object,
) -> str:
    """Call both functions with `arguments`, and return a Markdown table row."""
    rate, note = run_in_subprocess(time_pas, *arguments)
    peer_rate, _ = run_in_subprocess(time_peer, *arguments)
    return f"| {title} | {rate:,.0f} | {peer_rate:,.0f} | {rate / peer_rate:.2f}× | {note} |"


def generate_report_lines(directory: Path, cifar_directory: Path | None) -> Iterator[str]:
    """Run every measurement, on images that are generated in `directory`."""
    tiny = cifar_directory or write_images(directory / "tiny", 600, (32, 32), ".png")
    small = write_images(directory / "small", 600 if HAS_GPU else 40, (123, PHOTO_SIDE), ".jpg")
    large = write_images(directory / "large", 200 if HAS_GPU else 40, (500, 375), ".jpg")
    main_recipe = "paper" if HAS_GPU else "small"
    device_name = torch.cuda.get_device_name() if HAS_GPU else "no GPU"
    yield f"torch {torch.__version__}, {cpu_count()} cores, {device_name}.\n"
    yield "| Job | PAS (images/s) | Peer (images/s) | Ratio | |\n|---|---:|---:|---:|---|"
    for recipe, root, side in dict.fromkeys(
        [(main_recipe, tiny, 32), ("paper", tiny, 32), (main_recipe, small, PHOTO_SIDE)]
    ):
        title = f"Training, `{recipe}`, {min(side, PHOTO_CROP.size)} px"
        yield compare_with_peer(title, time_pas_training, time_peer_training, root, side, recipe)
    for title, root, side in (
        ("Decoding 32 px PNG", tiny, 32),
        ("Decoding 500 × 375 JPEG", large, PHOTO_SIDE),
    ):
        yield compare_with_peer(title, time_pas_decoding, time_peer_decoding, root, side)
    title = f"Embedding, `{main_recipe}`, 32 px"
    yield compare_with_peer(title, time_pas_embedding, time_peer_embedding, tiny, 32, main_recipe)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="CIFAR-100's class directories; default: synthetic"
    )
    parser.add_argument("--out", type=Path, help="a file to write the table to")
    options, lines = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["PAS_CACHE"] = str(Path(temporary_directory, "cache"))
        for line in generate_report_lines(Path(temporary_directory), options.data):
            print(line, flush=True)
            lines.append(line + "\n")
            if options.out:
                options.out.write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    main()
