"""Measure `suggest`, `discover` and `audit` on real embeddings: `nox -s curation`."""

import argparse
import logging
import os
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np

import auditing
import discovery
import pas_eval
from harness import IS_SMOKE_RUN, describe_processor, measure_module, run_in_subprocess, select_size
from pas_store import Store

LABELS_PER_CLASS = select_size((1, 2, 3, 5, 10, 20), smoke=(1,))
_PATHS = (Path(f"{index}.zarr") for index in count())


def draw_study(photos: Store, seed: int) -> Store:
    """Make every second class of a parent a base class, and the other `train` photos coarse."""
    names = np.array([key.split("/")[-4:-1] for key in photos.ids("query").tolist()])
    is_train = names[:, 0] == "train"
    classes, labels = np.unique(names[is_train, 1:], axis=0, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(classes))
    ranks = np.tril(classes[order, :1] == classes[order, 0], -1).sum(1)[np.argsort(order)]
    rows = photos[photos.representations[0]].embeddings("query")[is_train]
    paths = list(map(tuple, classes[labels].tolist()))
    return discovery.write_store(next(_PATHS), rows, ranks[labels] % 2 == 0, paths)


def generate_curve_lines(stores_by_name: dict[str, list[Store]]) -> Iterator[str]:
    """Yield the mean accuracy over each list of stores, by the number of labels for each class."""
    yield f"| Data | Labels, classifier | {' | '.join(map(str, LABELS_PER_CLASS))} a class |"
    yield "|---|---|" + "---:|" * len(LABELS_PER_CLASS)
    for name, stores in stores_by_name.items():
        means = []
        for store in stores:
            class_count = len(np.unique(store.withheld()))
            limit = int(0.75 * store.splits["coarse"])
            budgets = [min(count * class_count, limit) for count in LABELS_PER_CLASS]
            points = pas_eval.simulate_labelling(store, budgets, runs=select_size(10, smoke=1))
            means.append([[p.mean for p in points if p.labels == budget] for budget in budgets])
        for point, row in zip(points, np.mean(means, 0).T, strict=False):
            cells = " | ".join(f"{mean:.1f}" for mean in row)
            yield f"| {name} | {point.selection}, `{point.classifier}` | {cells} |"


def generate_timing_lines(cifar: Store) -> Iterator[str]:
    """Yield each command's time and memory, on `cifar` and on synthetic rows."""
    stores = {"CIFAR": cifar}
    for row_count in discovery.ROW_COUNTS:
        run_in_subprocess(discovery.write_synthetic_store, path := next(_PATHS), row_count)
        stores[f"Synthetic, {row_count:,}"] = Store(path)
    yield "| Coarse images | `suggest` | `discover` | `audit` |\n|---|---:|---:|---:|"
    for name, store in stores.items():
        options = "--features", store.path, "--out", "out.csv", "--replace"
        timings = (
            measure_module("pas_eval", c, *options) for c in ("suggest", "discover", "audit")
        )
        yield f"| {name} | {' | '.join('{:.1f} s, {:,.0f} MB'.format(*x) for x in timings)} |"


def main() -> None:
    steps = ("suggest", "discover", "audit", "timing")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", choices=steps, help="default: all")
    parser.add_argument(
        "--cifar", type=os.path.abspath, required=not IS_SMOKE_RUN, help="embeddings to import"
    )
    parser.add_argument(
        "--photos",
        nargs="*",
        type=os.path.abspath,
        default=[],
        help="stores of queries whose ids end in train/PARENT/CLASS/FILE",
    )
    options = parser.parse_args()
    logging.getLogger("pas_eval").setLevel(logging.ERROR)
    print(f"{describe_processor()}.")
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        if IS_SMOKE_RUN:
            labels = np.arange(240) % 6
            rows = np.eye(8)[labels] + np.random.default_rng(0).normal(0, 0.2, (240, 8))
            paths = [(f"p{label % 2}", f"c{label}") for label in labels]
            cifar = discovery.write_store(next(_PATHS), rows, labels < 2, paths)
        else:
            cifar = pas_eval.import_embeddings(options.cifar, "cifar.zarr").store
        photos, seeds = (
            {Path(p).stem: Store(p) for p in options.photos},
            range(discovery.DRAW_COUNT),
        )
        studies = {name: [draw_study(s, seed) for seed in seeds] for name, s in photos.items()}
        unequal = [discovery.copy_store(cifar, next(_PATHS), seed) for seed in seeds[:3]]
        audited = {"CIFAR": [cifar[cifar.representations[0]]] * select_size(2, smoke=1)}
        for name, store in photos.items():
            stored = store[store.representations[0]]
            audited[name] = [auditing.write_class_split(stored, s, next(_PATHS)) for s in seeds]
        tables = {
            "suggest": generate_curve_lines(
                {"CIFAR": [cifar], "CIFAR, unequal": unequal} | studies
            ),
            "discover": discovery.generate_lines(cifar, photos),
            "audit": auditing.generate_lines(audited),
            "timing": generate_timing_lines(cifar),
        }
        for step in options.steps or steps:
            print("", *tables[step], sep="\n", flush=True)


if __name__ == "__main__":
    main()
