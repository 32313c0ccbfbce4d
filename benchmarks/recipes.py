"""Accuracy against training time for each recipe, on CIFAR-100-CL: `nox -s recipes`.

Models that --out already has are reused, so the same command resumes.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

import pas_eval
import pas_train
from cifar_splits import read_split_rows, write_split_rows
from harness import IS_SMOKE_RUN
from pas_eval.report.figures import Plot, apply_style
from pas_eval.report.table import Table
from pas_store import Store

CONTROLS = "baseline,pas,upper-bound"
PUBLISHED_PAS = 48.4
PRETRAINED = {"backbone": "timm/resnet18.a1_in1k", "image_size": 64}
SHORT_ACCURATE = {
    "recipe": "accurate",
    "backbone": "resnet6",
    "epochs": 42,
    "set": {"view_scales": [1]},
}
SUBSET_SIZES = {"base": 60, "coarse": 120, "reference": 15, "query": 30}
"""Images of each class for a pretrained network, whose step costs ten times that of conv5."""


@dataclass(frozen=True)
class Study:
    """PAS+ is trained for each of `split_seeds`, and the `controls` once, on the first."""

    split_seeds: tuple[int, ...] = (0,)
    seed_count: int = 1
    controls: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def is_pretrained(self) -> bool:
        return self.arguments == PRETRAINED


STUDIES = {
    "small": Study(controls="baseline"),
    "fast": Study((0, 2), 3, CONTROLS),
    "accurate": Study((0, 2)),
    "accurate-short": Study((0, 2), arguments=SHORT_ACCURATE),
    "adapter": Study(controls="baseline", arguments=PRETRAINED),
    "finetune": Study(controls="baseline", arguments=PRETRAINED),
}
"""By the name of the recipe, unless the study's `arguments` have one."""


@dataclass(frozen=True)
class Result:
    """Means over the training seeds. `minutes` is CPU time, and includes any teacher's."""

    recipe: str
    split_seed: int
    method: str
    seed_count: int
    minutes: float
    accuracies: list[float]
    """On the novel classes, at 1, 5 and all shots."""


def write_subset(path: Path, data: Path | None, split_seed: int) -> Path:
    rows_by_group = defaultdict(list)
    for row in read_split_rows(data, split_seed):
        rows_by_group[row["class"], row["split"]].append(row)
    groups = (rows[: SUBSET_SIZES[split]] for (_, split), rows in rows_by_group.items())
    write_split_rows(path, [row for rows in groups for row in rows])
    return path


def train_study(recipe: str, split_seed: int, options: argparse.Namespace) -> Store:
    study, path = STUDIES[recipe], options.out / f"{recipe}-split{split_seed}.zarr"
    arguments = {"recipe": recipe, "features": path, "quiet": True, **study.arguments}
    arguments["data"] = options.data
    arguments |= {"epochs": 1} if IS_SMOKE_RUN else {"benchmark": "cifar100-cl"}
    if study.is_pretrained:
        arguments["split"] = write_subset(path.with_suffix(".csv"), options.data, split_seed)
    else:
        arguments["split_seed"] = split_seed
    for seed in range(1 if IS_SMOKE_RUN else study.seed_count):
        pas_train.fit("pas-plus", seed=seed, **arguments)
    controls = CONTROLS if options.all_controls else study.controls
    if controls and split_seed == study.split_seeds[0] and not IS_SMOKE_RUN:
        pas_train.fit(controls, **arguments)
    return Store(path)


def compute_cpu_minutes(store: Store, name: str) -> float:
    details = store[name].provenance.details
    teacher_minutes = compute_cpu_minutes(store, details["teacher"]) if details["teacher"] else 0
    return details["cpu_seconds"] / 60 + teacher_minutes


def score_store(recipe: str, split_seed: int, store: Store) -> list[Result]:
    names_by_method = defaultdict(list)
    for name in (name for name in store if "cpu_seconds" in store[name].provenance.details):
        names_by_method[store[name].provenance.method].append(name)
    results = []
    for method, names in names_by_method.items():
        scores = list(pas_eval.all_way(store, names, classes="novel"))
        means = [fmean(s.mean for s in scores if s.shots == shots) for shots in (1, 5, "all")]
        minutes = fmean(compute_cpu_minutes(store, name) for name in names)
        results.append(Result(recipe, split_seed, method, len(names), minutes, means))
    return results


def build_table(results: list[Result]) -> Table:
    headings = ["Recipe", "Method", "Split", "Seeds", "CPU minutes", "1-shot", "5-shot", "all-shot"]
    rows = [
        [r.recipe, r.method, str(r.split_seed), str(r.seed_count)]
        + [f"{value:.1f}" for value in (r.minutes, *r.accuracies)]
        for r in results
    ]
    return Table("All-way accuracy (%) on the novel classes", headings, rows, text_columns=(0, 1))


def render_plot(results: list[Result]) -> str:
    """The recipes that train from scratch, on split seed 0."""
    results = [r for r in results if not (STUDIES[r.recipe].is_pretrained or r.split_seed)]
    markers = {"pas-plus": "o", "pas": "s", "baseline": "v", "upper-bound": "^"}
    with apply_style():
        figure = Figure((6.5, 3.6), layout="constrained")
        panel = figure.subplots()
        for r in results:
            point, colour = (r.minutes, r.accuracies[1]), f"C{list(STUDIES).index(r.recipe)}"
            panel.plot(*point, markers[r.method], color=colour)
            label = f"{r.method}, {r.recipe}"
            panel.annotate(label, point, (6, 0), textcoords="offset points", va="center")
        panel.axhline(PUBLISHED_PAS, color="grey", linestyle=":", label="PAS as published")
        panel.set(xscale="log", xlabel="training time (CPU minutes)", xlim=(1, 600))
        panel.set_xticks(ticks := [1, 3, 10, 30, 100, 300], list(map(str, ticks)))
        panel.set_ylabel("all-way 5-shot accuracy (%), novel classes")
        panel.legend(loc="lower right")
    return Plot("accuracy by training time", figure).render_svg()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", choices=STUDIES, help="default: all")
    parser.add_argument("--data", type=Path, help="CIFAR-100; without it, it is downloaded")
    parser.add_argument("--out", type=Path, default=Path("recipes"), help="stores, table and plot")
    parser.add_argument("--all-controls", action="store_true", help=f"{CONTROLS} for every recipe")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    results = [
        result
        for recipe in options.recipes or STUDIES
        for seed in STUDIES[recipe].split_seeds[: 1 if IS_SMOKE_RUN else None]
        for result in score_store(recipe, seed, train_study(recipe, seed, options))
    ]
    (options.out / "recipes.svg").write_text(render_plot(results), encoding="utf-8")
    print(build_table(results).markdown())


if __name__ == "__main__":
    main()
