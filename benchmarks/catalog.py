"""Score the default catalog on later photos, beside a NumPy recipe: `nox -s catalog`.

`--data` has `train/PARENT/CLASS/` and `later/PARENT/CLASS/`. Each draw leaves 12 classes out as
unknown, and makes every second class of a parent novel: 5 of its photos are the examples, and the
others keep only their parent.
"""

import argparse
import logging
import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import pas_eval
import pas_train
from harness import IS_SMOKE_RUN, describe_processor, measure_module, select_size
from pas_store import Store
from peer_evaluation import Array, normalize_rows
from training import write_class_images

UNKNOWN_CLASS_COUNT, SHOT_COUNTS = select_size((12, (1, 5)), smoke=(1, (5,)))
MODEL, IMAGE_SIZE = select_size(("dinov2-small", 112), smoke=("timm/resnet18.a1_in1k", 32))
VALIDATION_COUNT = select_size(100, smoke=10)


def link_photos(directory: str, photos: list[Path], depth: int = 2) -> None:
    """Link `photos` below `directory`, keeping PARENT/CLASS (`depth` 2) or only PARENT (1)."""
    for photo in photos:
        link = Path(directory, *photo.parts[-3 : depth - 3], f"{hash(photo) % 10**15}.jpg")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(photo)


def draw_photos(data: Path, seed: int, is_mixed: bool) -> tuple[list[Path], list[Path], list[Path]]:
    """The base photos, the coarse photos, and 5 consecutive examples of each novel class.

    With `is_mixed`, half of the coarse photos are taken from the base siblings of novel classes.
    """
    rng, base, coarse, examples = np.random.default_rng(seed), [], [], []
    classes = rng.permutation(sorted(data.glob("train/*/*")))[UNKNOWN_CLASS_COUNT:]
    for parent in sorted(data.glob("train/*")):
        for index, directory in enumerate(path for path in classes if path.parent == parent):
            photos = rng.permutation(sorted(directory.iterdir())).tolist()
            base += photos * (index % 2 == 0)
            examples += photos[:5] * (index % 2)
            coarse += photos[5:] * (index % 2)
            for _ in photos[5:] * (index % 2):  # The published draws name each coarse photo.
                rng.integers(10**12)
    if is_mixed:
        parents = {photo.parents[1] for photo in examples}
        siblings = rng.permutation(
            [photo for photo in base if photo.parents[1] in parents]
        ).tolist()
        count = min(len(coarse), len(siblings) // 2)
        base = sorted(set(base) - set(siblings[:count]))
        coarse = rng.permutation(coarse).tolist()[:count] + siblings[:count]
    return base, coarse, examples


def compute_recipe_cosines(
    labelled: Array, labels: Array, coarse: Array, is_allowed: Array, photos: Array
) -> Array:
    """Within-class whitening, then 5 rounds of k-means on the coarse photos' allowed classes."""

    def sum_classes(rows: Array, row_labels: Array) -> Array:
        np.add.at(sums := np.zeros((is_allowed.shape[1], rows.shape[1])), row_labels, rows)
        return sums

    residuals = labelled - (sum_classes(labelled, labels) / np.bincount(labels)[:, None])[labels]
    variances, axes = np.linalg.eigh(residuals.T @ residuals)
    matrix, centre = axes / np.sqrt(1 + variances / variances.mean()), labelled.mean(0)
    labelled, coarse, photos = (
        normalize_rows((x - centre) @ matrix) for x in (labelled, coarse, photos)
    )
    sums = labelled_sums = sum_classes(labelled, labels)
    for _ in range(5):
        assignments = np.where(is_allowed, coarse @ normalize_rows(sums).T, -2).argmax(1)
        sums = labelled_sums + sum_classes(coarse, assignments)
    return photos @ normalize_rows(sums).T


def compute_gap(confidence: Array, is_correct: Array) -> float:
    """The mean difference between confidence and accuracy, over 10 bins of equal size."""
    bins = np.array_split(np.argsort(confidence), min(10, len(confidence)))
    return float(np.mean([abs(confidence[rows].mean() - is_correct[rows].mean()) for rows in bins]))


def embed_directory(model: str, **options: object) -> Store:
    path = tempfile.mkdtemp(".zarr", dir=".")
    pas_train.embed(model, path, quiet=True, **options)
    return Store(path)


def score_draw(options: argparse.Namespace, seed: int, is_mixed: bool, scores: dict) -> None:
    """Append each measure of one draw to `scores[title, shots, "PAS" or "Recipe"]`."""
    base, coarse, all_examples = draw_photos(options.data, seed, is_mixed)
    link_photos("labelled", base)
    link_photos("labelled", coarse, depth=1)
    epochs = select_size(None, smoke=1)
    pas_train.fit(
        options.method,
        data="labelled",
        freeze=True,
        backbone=MODEL,
        image_size=IMAGE_SIZE,
        epochs=epochs,
        quiet=True,
    )
    later_store = embed_directory(options.method, queries=options.data / "later")
    later = list(map(Path, later_store.ids("query")))
    true_classes, true_parents = (np.array([p.parts[index] for p in later]) for index in (-2, -3))
    is_known = np.isin(true_classes, [photo.parent.name for photo in base + all_examples])
    is_novel = np.isin(true_classes, [photo.parent.name for photo in all_examples])
    validation_rows = np.random.default_rng(seed).permutation(np.flatnonzero(is_known))[
        :VALIDATION_COUNT
    ]
    link_photos("validation", [later[row] for row in validation_rows])
    validation_store = embed_directory(options.method, references="validation")
    unrelated_store = embed_directory(options.method, queries=options.unrelated)
    example_sets = {k: [p for n, p in enumerate(all_examples) if n % 5 < k] for k in SHOT_COUNTS}
    for shots, examples in example_sets.items():
        link_photos(f"examples-{shots}", examples)
    example_stores = {
        k: embed_directory(options.method, references=f"examples-{k}") for k in SHOT_COUNTS
    }
    shutil.move("store.zarr.models", "models")  # Without its file, the model is not exported.

    def compute_accuracy(predictions: Array, mask: Array) -> float:
        classes = np.unique(true_classes[mask])
        return 100 * np.mean([np.mean(predictions[true_classes == c] == c) for c in classes])

    for shots, examples in example_sets.items():
        classes, labels = np.unique(
            [p.parts[-3:-1] for p in base + examples], axis=0, return_inverse=True
        )
        is_allowed = np.array([photo.parts[-3] for photo in coarse])[:, None] == classes[:, 0]
        is_allowed &= is_mixed | np.isin(classes[:, 1], true_classes[is_novel])
        labelled, coarse_rows, photos = (
            np.array([options.frozen[photo] for photo in part])
            for part in (base + examples, coarse, later)
        )
        cosines = compute_recipe_cosines(labelled, labels, coarse_rows, is_allowed, photos)
        catalog = pas_eval.enroll_classes("store.zarr", example_stores[shots])
        free, restricted = (
            catalog.predict(queries=later_store, known_parents=x) for x in (False, True)
        )
        names, confidence = np.array(catalog.names), free.confidence[:, 0]
        restricted_cosines = np.where(true_parents[:, None] == classes[:, 0], cosines, -2)
        for side, predictions, restricted_predictions, certainty in (
            ("PAS", names[free.classes[:, 0]], names[restricted.classes[:, 0]], confidence),
            (
                "Recipe",
                classes[cosines.argmax(1), 1],
                classes[restricted_cosines.argmax(1), 1],
                cosines.max(1),
            ),
        ):
            measures = {
                "Accuracy, all classes": compute_accuracy(predictions, is_known),
                "Accuracy, novel classes": compute_accuracy(predictions, is_novel),
                "Accuracy, parents known": compute_accuracy(restricted_predictions, is_known),
                "AUROC, unknown classes": 100 * roc_auc_score(is_known, certainty),
            }
            if is_mixed:
                measures = {
                    "Accuracy, half of the coarse photos base": measures["Accuracy, all classes"]
                }
            for title, value in measures.items():
                scores[title, shots, side].append(value)
        if is_mixed:
            continue
        is_correct = names[free.classes[:, 0]] == true_classes
        validated = pas_eval.enroll_classes(catalog=catalog, validation=validation_store)
        validated_confidence = validated.predict(queries=later_store).confidence[:, 0]
        test_rows = np.setdiff1d(np.flatnonzero(is_known), validation_rows)
        for title, value in {
            "Confidence less accuracy": confidence[is_known].mean() - is_correct[is_known].mean(),
            "Gap": compute_gap(confidence[is_known], is_correct[is_known]),
            "Gap, with the unknown classes": compute_gap(confidence, is_correct),
            "Gap, after validation": compute_gap(
                validated_confidence[test_rows], is_correct[test_rows]
            ),
            "Unrelated photos that are `unknown`": np.mean(
                catalog.predict(queries=unrelated_store).levels == "unknown"
            ),
        }.items():
            scores[title, shots, "PAS"].append(100 * value)
    shutil.move("models", "store.zarr.models")


def time_one_photo(photo: Path) -> str:
    """Name one photo with DINOv2-small at 224 px, against a timm script that only embeds it."""
    link_photos("one", [photo])
    examples = embed_directory("dinov2-small", references="examples-5")
    pas_eval.enroll_classes(examples, out="one.pas")
    seconds, peer_seconds = (
        min(measure_module(*command)[0] for _ in range(3))
        for command in (
            ("pas_eval", "predict", "--catalog", "one.pas", photo),
            ("peer_embedding", "dinov2-small", "one", "one.npy"),
        )
    )
    ratio = seconds / peer_seconds
    return f"One photo: {seconds:.2f} s, against {peer_seconds:.2f} s for timm ({ratio:.2f}×)."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), required=not IS_SMOKE_RUN)
    parser.add_argument(
        "--unrelated",
        type=os.path.abspath,
        required=not IS_SMOKE_RUN,
        help="photos of other things",
    )
    parser.add_argument("--method", default="pas-plus", help="trains the adapter")
    parser.add_argument("--seeds", type=int, nargs="+", default=select_size(range(5), smoke=[0]))
    options, scores = parser.parse_args(), defaultdict(list)
    logging.getLogger("pas_eval").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        if IS_SMOKE_RUN:
            options.data, options.unrelated = Path("data").resolve(), Path("data/later").resolve()
            for index in range(12):
                path = (
                    options.data
                    / ("train", "later")[index // 6]
                    / f"p{index % 2}"
                    / f"c{index % 6}"
                )
                write_class_images(path, 8, (40 + index, 32), ".jpg")
        frozen = embed_directory(MODEL, queries=options.data, image_size=IMAGE_SIZE)
        rows = frozen[frozen.representations[0]].embeddings("query")
        options.frozen = dict(zip(map(Path, frozen.ids("query")), rows, strict=True))
        for is_mixed in select_size((False, True), smoke=(False,)):
            for seed in options.seeds:
                os.chdir(tempfile.mkdtemp(dir=directory))
                score_draw(options, seed, is_mixed, scores)
        columns = [(shots, side) for shots in SHOT_COUNTS for side in ("PAS", "Recipe")]
        print(f"| % | {' | '.join(f'{side}, {shots}' for shots, side in columns)} |")
        print("|---|" + "---:|" * len(columns))
        for title in dict.fromkeys(title for title, *_ in scores):
            cells = (f"{np.mean(x):.1f}" if (x := scores[title, *c]) else "" for c in columns)
            print(f"| {title} | {' | '.join(cells)} |", flush=True)
        if not IS_SMOKE_RUN:
            print(f"\n{describe_processor()}. {time_one_photo(next(iter(options.frozen)))}")


if __name__ == "__main__":
    main()
