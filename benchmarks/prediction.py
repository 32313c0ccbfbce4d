"""Time `predict` on a million photos against `faiss.knn` alone: `nox -s prediction`."""

import sys
import tempfile
from pathlib import Path

import faiss
import numpy as np

import pas_eval
from harness import measure_process, measure_time, run_in_subprocess, select_size
from peer_evaluation import Array, normalize_rows

PHOTO_COUNT, CLASS_COUNT = select_size((1_000_000, 10_000), smoke=(1000, 20))
SHOTS, WIDTH = 5, 384


def create_arrays() -> tuple[Array, Array, Array]:
    """The references, their labels and the photos' embeddings."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((CLASS_COUNT, WIDTH), np.float32)
    labels, embeddings = np.arange(CLASS_COUNT).repeat(SHOTS), []
    for classes in (labels, rng.integers(CLASS_COUNT, size=PHOTO_COUNT)):
        embeddings.append(
            normalize_rows(centres[classes] + 3 * rng.standard_normal((len(classes), WIDTH), "f4"))
        )
    return embeddings[0], labels, embeddings[1]


def write_stores(directory: Path) -> None:
    references, labels, photos = create_arrays()
    np.savez(directory / "reference.npz", embedding=references, fine=labels)
    np.savez(directory / "query.npz", embedding=photos)
    for split in ("reference", "query"):
        file = directory / f"{split}.npz"
        pas_eval.import_embeddings(file, directory / split, split=split, model_digest="synthetic")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        # In a subprocess, or the command's peak RSS would include this process's arrays.
        run_in_subprocess(write_stores, directory := Path(name))
        commands = {
            "`pas-eval predict`": "predict --features reference --queries query --out p.csv",
            "`pas-eval enroll`": "enroll --features reference --out c.pas",
            "`pas-eval predict --catalog`": "predict --catalog c.pas --queries query --out c.csv",
        }
        program = sys.executable, "-m", "pas_eval"
        timings = {
            title: measure_process(*program, *command.split(), directory=directory)
            for title, command in commands.items()
        }
    references, labels, photos = create_arrays()
    prototypes = normalize_rows(references.reshape(CLASS_COUNT, SHOTS, -1).mean(1))
    faiss_seconds, (_, expected) = measure_time(
        lambda: faiss.knn(photos, prototypes, 3, faiss.METRIC_INNER_PRODUCT)
    )
    estimator = pas_eval.FewShotClassifier()
    estimator_seconds, (actual, _) = measure_time(
        lambda: estimator.fit(references, labels).predict_top(photos)
    )
    assert (actual == expected).mean() > 0.999
    print(f"`faiss.knn` takes {faiss_seconds:.1f} s.\n")
    print("| Job | Seconds | Of `faiss.knn` | Peak memory (MB) |\n|---|---:|---:|---:|")
    for title, (seconds, peak_mb) in (timings | {"The estimator": (estimator_seconds, 0)}).items():
        memory = f"{peak_mb:,.0f}" if peak_mb else ""
        print(f"| {title} | {seconds:.1f} | {seconds / faiss_seconds:.2f}× | {memory} |")


if __name__ == "__main__":
    main()
