"""Time every command and public function on small and large inputs: `nox -s everything`."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

import pas_eval  # Both import lazily. A command's peak RSS would include this process's memory.
import pas_train
from harness import IS_SMOKE_RUN, measure_process, run_in_subprocess, select_size

SIZES = {
    "small": (3, 10, 10),
    "default": (23, 43, 40),
    "images": (23, 430, 400),
    "classes": (230, 43, 4),
}
"""(parents, images per class, queries per class). "images" and "classes" are 10× "default"."""
if IS_SMOKE_RUN:
    SIZES = dict.fromkeys(SIZES, (2, 5, 5))


class Job(NamedTuple):
    command: str | None
    function: Callable[[], object]


def run_estimator() -> None:
    from pas_store import Store

    stored = Store("store.zarr")["pas"]
    estimator = pas_eval.FewShotClassifier()
    estimator.fit(stored.raw("reference"), stored.store.fine("reference"))
    estimator.predict_proba(stored.raw("query"))


DATA_OPTIONS: dict[str, Any] = {"data": "images", "quiet": True}
NEW_STORE = "out/new.zarr"
TRAINING_ARGUMENTS = "--data images --features out/new.zarr"
TUNE_RUNS = select_size(10_000, smoke=10)
CLASSIFIER_NAMES = ["prototype", "euclidean", "simpleshot"]
JOBS = {
    "split": Job(
        "pas-train split --data images --out out/split.csv",
        lambda: pas_train.export_split("out/split.csv", **DATA_OPTIONS),
    ),
    "fit": Job(
        f"pas-train fit --epochs 1 {TRAINING_ARGUMENTS}",
        lambda: pas_train.fit(epochs=1, features=NEW_STORE, **DATA_OPTIONS),
    ),
    "fit, pas-plus": Job(
        f"pas-train fit --method pas-plus --epochs 1 {TRAINING_ARGUMENTS}",
        lambda: pas_train.fit("pas-plus", epochs=1, features=NEW_STORE, **DATA_OPTIONS),
    ),
    "embed": Job(
        f"pas-train embed --model baseline --model-store trained.zarr {TRAINING_ARGUMENTS}",
        lambda: pas_train.embed("baseline", NEW_STORE, model_store="trained.zarr", **DATA_OPTIONS),
    ),
    "export": Job(
        "pas-train export --model baseline --features trained.zarr --out out/model.pt2",
        lambda: pas_train.export_model("baseline", "out/model.pt2", features="trained.zarr"),
    ),
    "load_model": Job(
        None, lambda: pas_train.load_model(*Path("trained.zarr.models").glob("*.pt"))
    ),
    "import": Job(
        f"pas-eval import embeddings.npz --features {NEW_STORE}",
        lambda: pas_eval.import_embeddings("embeddings.npz", NEW_STORE),
    ),
    "info": Job("pas-eval info", lambda: pas_eval.info()),
    "verify": Job("pas-eval verify", lambda: pas_eval.verify()),
    "all-way": Job("pas-eval all-way", lambda: pas_eval.all_way()),
    "all-way, breakdown, save": Job(
        "pas-eval all-way --breakdown --out out/all.json",
        lambda: pas_eval.save(pas_eval.all_way(breakdown=True), "out/all.json"),
    ),
    "n-way": Job("pas-eval n-way", lambda: pas_eval.n_way()),
    "all-way, 3 classifiers": Job(
        f"pas-eval all-way --classifier {' --classifier '.join(CLASSIFIER_NAMES)}",
        lambda: pas_eval.build_score_table(pas_eval.evaluate_classifiers(CLASSIFIER_NAMES)),
    ),
    "tune": Job(
        f"pas-eval tune --classifier ridge --param penalty=0.1,1,10 --ways 5 --runs {TUNE_RUNS}",
        lambda: pas_eval.tune_classifier(
            "ridge", {"penalty": [0.1, 1, 10]}, ways=5, runs=TUNE_RUNS
        ),
    ),
    "table": Job(
        "pas-eval table record.json --out out/table.tex",
        lambda: pas_eval.build_score_table("record.json").save("out/table.tex"),
    ),
    "compare": Job("pas-eval compare pas baseline", lambda: pas_eval.compare("pas", "baseline")),
    "ami": Job("pas-eval ami", lambda: pas_eval.ami()),
    "replay, load": Job(
        "pas-eval replay record.json", lambda: pas_eval.replay(pas_eval.load("record.json"), 0)
    ),
    "predict": Job(
        "pas-eval predict --representation pas --out out/names.csv",
        lambda: pas_eval.predict(representation="pas").save("out/names.csv"),
    ),
    "enroll": Job(
        "pas-eval enroll --features store.zarr --representation pas --out out/catalog.pas",
        lambda: pas_eval.enroll_classes("store.zarr", representation="pas", out="out/catalog.pas"),
    ),
    "suggest": Job(
        "pas-eval suggest --representation pas --label-budget 20",
        lambda: pas_eval.suggest_samples("store.zarr", representation="pas", label_budget=20),
    ),
    "discover": Job(
        "pas-eval discover --representation pas",
        lambda: pas_eval.discover_classes("store.zarr", representation="pas"),
    ),
    "audit": Job(
        "pas-eval audit --representation pas",
        lambda: pas_eval.audit_labels("store.zarr", representation="pas"),
    ),
    "FewShotClassifier": Job(None, run_estimator),
    "classifiers": Job("pas-eval classifiers", lambda: pas_eval.classifier_of("calibrated")),
    "paper": Job("pas-eval paper", lambda: pas_eval.paper_tables()),
    "report": Job(
        "pas-eval report --out out/report.html",
        lambda: pas_eval.write_report("store.zarr", "out/report.html"),
    ),
}


def write_inputs(directory: Path, size: tuple[int, int, int]) -> None:
    import inputs

    directory.mkdir()
    with chdir(directory):
        inputs.write_embeddings(*size)
        inputs.write_images(*size[:2])
    (directory / "ready").touch()


def reset_output_directory(directory: Path, name: str) -> None:
    """Empty `directory`/out. The job "split" gets a cold image cache, and the others a warm one."""
    shutil.rmtree(directory / "out", ignore_errors=True)
    (directory / "out").mkdir()
    cache_directory = directory / "out" if name == "split" else directory.parent / "cache"
    os.environ["PAS_CACHE"] = str(cache_directory)


def time_function(name: str, root: Path) -> dict[str, float]:
    """Seconds at each size, after a warm-up call that imports and compiles."""
    seconds = {}
    for size in ["small", *SIZES][: 1 if IS_SMOKE_RUN else None]:
        reset_output_directory(root / size, name)
        with chdir(root / size):
            start = time.perf_counter()
            JOBS[name].function()
            seconds[size] = time.perf_counter() - start
    return dict.fromkeys(SIZES, seconds["small"]) | seconds  # A smoke run's sizes are all equal.


def time_command(name: str, command: str, directory: Path) -> tuple[float, float]:
    """Seconds from start to exit, and the peak megabytes of its largest process."""
    reset_output_directory(directory, name)
    program, *arguments = command.split()
    return measure_process(Path(sys.executable).with_name(program), *arguments, directory=directory)


def benchmark_job(name: str, root: Path) -> list[str]:
    """Time the job `name` on the inputs in `root`, and return the cells of its table row."""
    job, function_seconds = JOBS[name], run_in_subprocess(time_function, name, root)
    cells = [name, *(f"{function_seconds[size]:.2f}" for size in SIZES)]
    slowest_size = max("images", "classes", key=function_seconds.__getitem__)
    cells.append(f"{function_seconds[slowest_size] / function_seconds['default']:.1f}×")
    for size in ("small", slowest_size):
        # Start-up would dominate a smoke run, so it starts one command.
        if job.command and (name == "info" or not IS_SMOKE_RUN):
            command_seconds, peak_mb = time_command(name, job.command, root / size)
            cells.append(f"{command_seconds:.1f} s, {peak_mb:,.0f} MB")
        else:
            cells.append("")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"default: all of {'; '.join(JOBS)}")
    parser.add_argument("--inputs", type=Path, help="a directory that caches the generated inputs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        (root := (options.inputs or Path(temporary_directory)).resolve()).mkdir(exist_ok=True)
        os.environ["PAS_CACHE"] = str(root / "cache")
        for name, size in SIZES.items():
            if not (root / name / "ready").exists():
                shutil.rmtree(root / name, ignore_errors=True)
                run_in_subprocess(write_inputs, root / name, size)
        headings = ["", "Function (s): small", "default", "10× images", "10× classes"]
        headings += ["Growth", "Command: small", "10×"]
        print(f"| {' | '.join(headings)} |\n|---|{'---:|' * (len(headings) - 1)}")
        for name in options.jobs or JOBS:
            print(f"| {' | '.join(benchmark_job(name, root))} |", flush=True)


if __name__ == "__main__":
    main()
