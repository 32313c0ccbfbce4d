"""Train every method on CIFAR-100-CL and write the paper's tables: `nox -s reproduce`.

Models that --out already has are reused, so the same command resumes.
"""

import argparse
import os
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import pas_eval
import pas_train
from cifar_splits import read_split_rows, write_split_rows
from harness import IS_SMOKE_RUN
from pas_eval.report.plots import plot_accuracy_by_shots
from pas_eval.report.table import Table
from pas_store import Store
from pas_train.methods import METHODS

type FitArguments = dict[str, Any]

SECOND_GENERATION: FitArguments = {"method": "pas-plus", "teacher": "pas-plus"}
MATCHED_PAS: FitArguments = {"method": "pas", "student_batch": None, "name": "pas-matched"}
"""PAS on the batches of PAS+, whose size `train_study` sets."""
MAIN_METHODS: FitArguments = {"method": "pas,pas-plus,upper-bound"}
DEFAULT_MODELS = [MAIN_METHODS, MATCHED_PAS]
COMPARED_NAMES = [
    "upper-bound",
    "pas-plus",
    "pas-plus-from-pas-plus",
    "one-row",
    "pas-from-pas",
    "pas",
]
ONE_SPARE_ROW: FitArguments = {"method": "pas-plus", "spare_rows": [1], "name": "one-row"}
EPOCH_MULTIPLIER = 3
"""The factor by which the study "longer" multiplies the recipe's epochs."""


@dataclass(frozen=True)
class Study:
    """One store. `fit` is called with each item of `models`, plus `common_arguments`."""

    title: str
    models: list[FitArguments]
    common_arguments: FitArguments = field(default_factory=dict)
    is_cifar: bool = True
    is_from_scratch: bool = True


STUDIES = {
    "default": Study(
        "Split seed 0",
        [
            {"method": "all,pas-plus"},
            MATCHED_PAS,
            SECOND_GENERATION,
            ONE_SPARE_ROW,
            MATCHED_PAS | {"teacher": "pas", "name": "pas-from-pas"},
            {"method": "feat,metaoptnet"},
        ],
    ),
    "unseen-split": Study("Split seed 2", [*DEFAULT_MODELS, ONE_SPARE_ROW], {"split_seed": 2}),
    "unequal": Study("Unequal class sizes", DEFAULT_MODELS),
    "built-in": Study("Built-in data", DEFAULT_MODELS, is_cifar=False),
    "frozen": Study(
        "Frozen ResNet-18",
        [MAIN_METHODS],  # An adapter has the same batches under both methods.
        {"freeze": True, "backbone": "timm/resnet18.a1_in1k", "image_size": 64},
        is_from_scratch=False,
    ),
    "longer": Study(
        f"{EPOCH_MULTIPLIER} times the epochs",
        [{"method": "baseline,repr-coarse,self-training"}],
    ),
}


def write_unequal_split(path: Path, data: Path | None) -> None:
    """Write the default split to `path`, with 10 to 100% of each class's coarse images."""
    rows = read_split_rows(data)
    selected_rows = [row for row in rows if row["split"] != "coarse"]
    rows_by_class = defaultdict(list)
    for row in (row for row in rows if row["split"] == "coarse"):
        rows_by_class[row["class"]].append(row)
    fractions = np.random.default_rng(0).permutation(np.geomspace(0.1, 1, len(rows_by_class)))
    for name, fraction in zip(sorted(rows_by_class), fractions, strict=True):
        selected_rows += rows_by_class[name][: round(fraction * len(rows_by_class[name]))]
    write_split_rows(path, selected_rows)


def train_study(key: str, seeds: Iterable[int], options: argparse.Namespace) -> None:
    """Train the models of `STUDIES[key]` for each of `seeds`, sequentially."""
    study = STUDIES[key]
    arguments = {"features": options.out / f"{key}.zarr", "quiet": True, **study.common_arguments}
    if study.is_cifar:
        arguments |= {"benchmark": "cifar100-cl", "data": options.data}
    if study.is_cifar and study.is_from_scratch:
        arguments |= {"recipe": options.recipe, "bf16": options.bf16}
    if key == "unequal":
        arguments["split"] = options.out / "unequal.csv"
    if key == "longer":
        arguments["epochs"] = EPOCH_MULTIPLIER * pas_train.RECIPES[options.recipe].epochs
    if IS_SMOKE_RUN:
        arguments |= {"epochs": 1, "data": options.data}
    recipe = pas_train.RECIPES[arguments.get("recipe", "small")]
    (pas_plus_stage,) = METHODS["pas-plus"].build_stages(recipe, ())
    for seed in seeds:
        for model in study.models:
            if "student_batch" in model:
                model = model | {"student_batch": pas_plus_stage.recipe.fine_batch}
            if "name" in model and seed:
                model = model | {"name": f"{model['name']}-seed{seed}"}
            names = pas_train.fit(seed=seed, **model, **arguments)
            print(f"{study.title}: {', '.join(names)}", flush=True)


def build_comparison_table(stores: dict[str, Store]) -> Table:
    """The paired difference of each of `COMPARED_NAMES` from PAS on the batches of PAS+."""
    rows = []
    for key, store in stores.items():
        control = MATCHED_PAS["name"] if STUDIES[key].is_from_scratch else "pas"
        for name in (name for name in COMPARED_NAMES if name in store and name != control):
            comparison = pas_eval.compare(name, control, store.path, all_seeds=True, shots=5)
            novel, seen, unseen = comparison
            if name == "upper-bound":
                upper_bound_gain = novel.difference
            gains = [f"{d.difference:+.1f} ± {d.ci95_images:.1f}" for d in (novel, seen, unseen)]
            scores = [f"{novel.mean_b:.1f}", f"{novel.mean_a:.1f}"]
            gain_fraction = f"{novel.difference / upper_bound_gain:.0%}" if upper_bound_gain else ""
            rows.append([STUDIES[key].title, novel.a, *scores, gain_fraction, *gains])
    headings = ["", "", "PAS", "score", "gap closed", "novel", "novel-seen", "novel-unseen"]
    return Table(
        "Against PAS on the batches of PAS+: all-way 5-shot", headings, rows, text_columns=(0, 1)
    )


def render_accuracy_plot(store: Store) -> str:
    """The report's plot, which docs/reproducing.md shows."""
    plotted_methods = ("baseline", "pas", "pas-plus", "upper-bound")
    names = [name for name in store if name.partition("-seed")[0] in plotted_methods]
    return plot_accuracy_by_shots(pas_eval.all_way(store, names, shots=[1, 2, 5, 10, 20, "all"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="CIFAR-100; without it, it is downloaded")
    parser.add_argument("--out", type=Path, default=Path("reproduction"), help="stores and tables")
    parser.add_argument("--recipe", choices=["small", "paper"], default="small")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--bf16", action=argparse.BooleanOptionalAction)
    parser.add_argument("--workers", type=int, help="default: one per core for small, 1 for paper")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    if any(STUDIES[key].is_cifar for key in options.studies):  # This also fills the image cache.
        write_unequal_split(options.out / "unequal.csv", options.data)

    jobs: list[tuple[str, Iterable[int]]] = []
    for key in options.studies:
        seeds = range(1 if key == "longer" else options.seeds)
        # Adapters share their frozen features, which the first one stores.
        jobs += [(key, [s]) for s in seeds] if STUDIES[key].is_from_scratch else [(key, seeds)]
    core_count = os.cpu_count() or 1
    worker_count = options.workers or (core_count if options.recipe == "small" else 1)
    os.environ["OMP_NUM_THREADS"] = str(max(1, core_count // worker_count))  # Workers inherit it.
    with ProcessPoolExecutor(worker_count, get_context("spawn")) as executor:
        for future in [executor.submit(train_study, *job, options) for job in jobs]:
            future.result()

    stores = {key: Store(options.out / f"{key}.zarr") for key in options.studies}
    sections = [build_comparison_table(stores).markdown()]
    for key in (key for key in ("default", "longer") if key in stores):
        tables = pas_eval.paper_tables(stores[key].path)
        sections += [f"## {STUDIES[key].title}", *(table.markdown() for table in tables)]
    (options.out / "tables.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    if "default" in stores:
        plot = render_accuracy_plot(stores["default"])
        (options.out / "accuracy.svg").write_text(plot, encoding="utf-8")
    print(f"Wrote {options.out / 'tables.md'}.")


if __name__ == "__main__":
    main()
