"""Time `pas-train embed` from start to exit, against a timm loop: `nox -s embedding`."""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen
from uuid import uuid4

import numpy as np
import torch
from joblib import Parallel, delayed
from PIL import Image

from harness import describe_processor, measure_module, select_size
from pas_store import Store
from pas_store.images.framing import Framing
from pas_train.models.encoder import Encoder
from pas_train.models.files import save_model
from pas_train.runtime.device import has_bf16_instructions
from peer_embedding import MODELS
from training import DEVICE, HAS_GPU, write_class_images

RESNET = next(iter(MODELS))


def run_embed(model: str | Path, images: Path, is_cached: bool = False) -> tuple[float, float, str]:
    """Seconds, peak megabytes and the new store. The cache starts empty unless `is_cached`."""
    if not is_cached:
        shutil.rmtree(os.environ["PAS_CACHE"], ignore_errors=True)
    store = f"{uuid4().hex}.zarr"
    options = ["--model", model, "--queries", images, "--features", store, "--name", "model"]
    return *measure_module("pas_train", "embed", *options), store


def score_few_shot(embeddings: np.ndarray, labels: np.ndarray, shots: int) -> float:
    """The mean accuracy in percent of prototypes, on 200 seeded draws of references."""
    rng, accuracies = np.random.default_rng(0), []
    class_rows = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    for _ in range(200):
        references = [rng.permutation(rows)[:shots] for rows in class_rows]
        prototypes = np.stack([embeddings[rows].mean(0) for rows in references])
        prototypes /= np.linalg.norm(prototypes, axis=1, keepdims=True)
        is_correct = (embeddings @ prototypes.T).argmax(1) == labels
        accuracies.append(np.delete(is_correct, np.concatenate(references)).mean())
    return 100 * float(np.mean(accuracies))


def compare_with_peer(title: str, model: str, images: Path) -> str:
    """A table row with both times, and the difference of the results."""
    seconds, _, store = run_embed(model, images)
    peer_seconds, _ = measure_module("peer_embedding", model, images, "peer.npy")
    actual, expected = Store(store)["model"].embeddings("query"), np.load("peer.npy")
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    directories = [os.path.split(path)[0] for path in Store(store).ids("query")]
    labels = np.unique(directories, return_inverse=True)[1]
    difference = max(
        abs(score_few_shot(actual, labels, shots) - score_few_shot(expected, labels, shots))
        for shots in select_size((1, 5), smoke=(1,))
    )
    return (
        f"| {title} | {seconds:.1f} | {peer_seconds:.1f} | {peer_seconds / seconds:.2f}× | "
        f"{np.vecdot(actual, expected).min():.5f} | {difference:.2f} |"
    )


def time_models(options: argparse.Namespace) -> Iterator[str]:
    images = Path("photos")
    if options.data:
        shutil.copytree(options.data, images)
    else:
        for index in range(select_size(50, smoke=2)):
            write_class_images(images / str(index), select_size(20, smoke=2), (298, 224), ".jpg")
    paths = sorted(images.rglob("*.jpg"))
    yield "| Job | PAS (s) | Peer (s) | Ratio | Least cosine | Score difference |"
    yield "|---|---:|---:|---:|---:|---:|"
    for model in list(MODELS)[: select_size(None, smoke=1)]:
        yield compare_with_peer(f"`{model}`, {len(paths):,} photos", model, images)
    for path in paths[::100]:
        Image.open(path).rotate(180).save(path)
    seconds = run_embed(model, images, is_cached=True)[0]
    yield f"| The same, after 1% of them changed | {seconds:.1f} | | | | |"


def time_camera_photos(options: argparse.Namespace) -> Iterator[str]:
    count, size = select_size((100, (4032, 3024)), smoke=(2, (400, 300)))
    Parallel(select_size(-1, smoke=1))(
        delayed(write_class_images)(Path("camera", name), count, size, ".jpg") for name in "ab"
    )
    yield compare_with_peer(f"`{RESNET}`, {2 * count} photos of 12 MP", RESNET, Path("camera"))


def write_tiny_images(directory: Path, count: int) -> None:
    directory.mkdir(parents=True)
    rng = np.random.default_rng(int(directory.name))
    for index, pixels in enumerate(rng.integers(0, 256, (count, 8, 8, 3), np.uint8)):
        Image.fromarray(pixels).save(directory / f"{index}.bmp")


def measure_memory(options: argparse.Namespace) -> Iterator[str]:
    save_model(model := Encoder("conv5", Framing(16, 16)), Path("small.pt"))
    file_count, directory_count = select_size(1000, smoke=2), 0
    yield "\n| Images | Seconds | Peak memory (MB) | Embeddings (MB) |\n|---:|---:|---:|---:|"
    for count in select_size((options.images // 100, options.images), smoke=(4,)):
        Parallel(select_size(-1, smoke=1))(
            delayed(write_tiny_images)(Path("tiny", str(index)), file_count)
            for index in range(directory_count, count // file_count)
        )
        directory_count = count // file_count
        seconds, peak_mb, _ = run_embed("small.pt", Path("tiny"))
        yield f"| {count:,} | {seconds:.0f} | {peak_mb:,.0f} | {count * model.width / 2**18:,.0f} |"


@contextmanager
def occupy_core() -> Iterator[None]:
    with Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def time_busy_fit(options: argparse.Namespace) -> Iterator[str]:
    def run_fit() -> float:
        arguments = ["--method", "baseline", "--features", f"{uuid4().hex}.zarr"]
        arguments += select_size([], smoke=["--dry-run"])
        return measure_module("pas_train", "fit", *arguments)[0]

    idle_seconds = run_fit()
    with occupy_core():
        busy_seconds = run_fit()
    yield (
        f"\n`fit` takes {idle_seconds:.1f} s, and {busy_seconds:.1f} s beside a busy process: "
        f"{idle_seconds / busy_seconds:.0%} of its speed."
    )


STEPS: dict[str, Callable[[argparse.Namespace], Iterator[str]]] = {
    "models": time_models,
    "camera": time_camera_photos,
    "memory": measure_memory,
    "busy": time_busy_fit,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", choices=STEPS, help="default: all")
    parser.add_argument("--data", type=os.path.abspath, help="JPEG files in class directories")
    parser.add_argument("--images", type=int, default=1_000_000, help="for the memory step")
    options = parser.parse_args()
    device = torch.cuda.get_device_name() if HAS_GPU else "no GPU"
    print(f"{describe_processor()}, {device}, bfloat16: {has_bf16_instructions(DEVICE)}.\n")
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ["PAS_CACHE"] = str(Path(directory, "cache"))
        for step in options.steps or STEPS:
            for line in STEPS[step](options):
                print(line, flush=True)


if __name__ == "__main__":
    main()
