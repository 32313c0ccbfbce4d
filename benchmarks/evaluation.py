"""Time evaluation against peer implementations, all in one run: `nox -s benchmark`.

PAS_DATA is a directory with cifar100-embeddings/resnet18.npz. If it is unset, synthetic embeddings
of the same shape are used. Pass job names (table, command, five_way, …) to run only those.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

import pas_eval
import peer_evaluation
from harness import IS_SMOKE_RUN, measure_module, select_size
from pas_store import Embeddings, Representation, add_representation
from peer_evaluation import Array, Dataset

TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
RUN_COUNT = select_size(1000, smoke=30)
STANDARD_OPTIONS = "--ways=5 --max-parents=none --queries=15 --one-pool"
WIDTH = select_size(512, smoke=16)


def create_synthetic_dataset(
    reference_counts: Sequence[int],
    query_counts: Sequence[int],
    *,
    seen_fraction: float = 2 / 3,
    classes_per_parent: int = 3,
) -> Dataset:
    """Gaussian classes with these row counts, whose means are Gaussian around their parent's."""
    rng, classes = np.random.default_rng(0), np.arange(len(reference_counts))
    parents, shape = classes // classes_per_parent, (len(classes), WIDTH)
    centres = rng.normal(size=shape) + rng.normal(size=shape)[parents]

    def draw_rows(row_counts: Sequence[int]) -> tuple[Array, Array]:
        labels = classes.repeat(row_counts)
        rows = 6 * rng.standard_normal((len(labels), WIDTH), np.float32)
        rows += centres.astype(np.float32)[labels]
        return peer_evaluation.normalize_rows(rows), labels

    references, queries = draw_rows(reference_counts), draw_rows(query_counts)
    is_seen = rng.permutation(len(classes)) < seen_fraction * len(classes)
    sets = {"novel": classes, "novel-seen": classes[is_seen], "novel-unseen": classes[~is_seen]}
    return Dataset(*references, *queries, parents, sets)


def create_inat_shaped_dataset() -> Dataset:
    """245 classes of 100 to 500 images, 20% of which are references and 20% queries."""
    sizes = (np.random.default_rng(0).integers(100, 501, select_size(245, smoke=10)) // 5).tolist()
    return create_synthetic_dataset(sizes, sizes, seen_fraction=126 / 245, classes_per_parent=5)


def create_tiered_shaped_dataset() -> Dataset:
    sizes = [256] * select_size(110, smoke=6)
    return create_synthetic_dataset(sizes, sizes, seen_fraction=60 / 110)


@cache
def get_cifar_path() -> Path:
    """The CIFAR-100-CL embeddings in PAS_DATA, or else a synthetic file of the same shape."""
    if (directory := os.environ.get("PAS_DATA")) and not IS_SMOKE_RUN:
        return Path(directory, "cifar100-embeddings", "resnet18.npz")
    print("Using synthetic embeddings.", file=sys.stderr)
    class_count = select_size(100, smoke=15)
    data = create_synthetic_dataset([600] * class_count, [0] * class_count, classes_per_parent=5)
    labels, index_in_class = data.reference_labels, np.arange(600 * class_count) % 600
    split = np.array(
        [["base", "", ""]] * 2
        + [["coarse", "reference", "query"]] * 2
        + [["", "reference", "query"]]
    )[labels % 5, np.digitize(index_in_class, [360, 480])]
    rows, path = np.flatnonzero(split != ""), Path(TEMPORARY_DIRECTORY.name, "synthetic.npz")
    embedding, fine = data.references[rows].astype(np.float16), labels[rows]
    np.savez(path, id=rows, coarse=fine // 5, embedding=embedding, fine=fine, split=split[rows])
    return path


@cache
def load_cifar_dataset() -> Dataset:
    return peer_evaluation.load_dataset(get_cifar_path())


def import_cifar_store() -> Path:
    """Import `get_cifar_path()` as the representation "x", and return the store's path."""
    path = Path(TEMPORARY_DIRECTORY.name, "store.zarr")
    pas_eval.import_embeddings(get_cifar_path(), path, "x")
    return path


def convert_to_arrays(data: Dataset, class_set_names: Sequence[str] = ()) -> pas_eval.Arrays:
    return pas_eval.Arrays(
        data.references,
        data.reference_labels,
        data.queries,
        data.query_labels,
        dict(enumerate(data.parents.tolist())),
        {name: data.class_sets[name].tolist() for name in class_set_names or data.class_sets},
        data.pools,
    )


def measure_best_time[T](function: Callable[[], T]) -> tuple[float, T]:
    """The minimum seconds over 2 to 20 calls, repeated until they total 4 s, and the result."""
    durations: list[float] = []
    min_calls, max_calls = select_size((2, 20), smoke=(1, 1))
    while len(durations) < min_calls or (sum(durations) < 4 and len(durations) < max_calls):
        time.sleep(select_size(0.2, smoke=0))  # BLAS threads busy-wait after the previous call.
        start = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start)
    return min(durations), result


def compare_with_peers(
    title: str, run_pas: Callable[[], object], **peers: Callable[[], object]
) -> None:
    """Print a table row for each of `peers`. Assert that any scores it returns match PAS's."""
    pas_seconds, evaluation = measure_best_time(run_pas)
    for name, run_peer in peers.items():
        peer_seconds, table = measure_best_time(run_peer)
        for task, (mean, interval) in table.items() if isinstance(table, dict) else ():
            assert isinstance(evaluation, pas_eval.Evaluation)
            result = evaluation.get(None, *task)
            tolerance = 0.05 + 2.5 * np.hypot(interval, result.ci95 or 0)
            assert abs(result.mean - mean) < tolerance, task
        ratio = f"{peer_seconds / pas_seconds:.1f}× as fast"
        if name == "floor":
            ratio = f"{pas_seconds / peer_seconds:.2f}× the time"
        cells = [title, f"{pas_seconds:.2f}", name.replace("_", " "), f"{peer_seconds:.2f}", ratio]
        print(f"| {' | '.join(cells)} |", flush=True)


def build_matmul_job(data: Dataset) -> Callable[[], object]:
    """The lower bound: the product of all references and queries, into a preallocated buffer."""
    step = min(len(data.queries), (1 << 26) // len(data.references))
    buffer = np.zeros((step, len(data.references)), np.float32)
    blocks = [data.queries[start : start + step] for start in range(0, len(data.queries), step)]
    return lambda: [
        np.matmul(block, data.references.T, out=buffer[: len(block)]) for block in blocks
    ]


def build_all_way_job(data: Dataset, run_count: int = RUN_COUNT) -> Callable[[], object]:
    return lambda: pas_eval.all_way(convert_to_arrays(data), runs=run_count, image_intervals=False)


def build_python_job(*arguments: str | Path) -> Callable[[], object]:
    return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def time_all_way_table() -> None:
    data = load_cifar_dataset()
    compare_with_peers(
        "All-way table",
        build_all_way_job(data),
        floor=build_matmul_job(data),
        plain_loop=lambda: peer_evaluation.score_all_way(data, RUN_COUNT),
        EasyFSL=lambda: peer_evaluation.score_all_way_with_easyfsl(data, RUN_COUNT),
    )


def time_all_way_command() -> None:
    options = [f"--features={import_cifar_store()}", f"--runs={RUN_COUNT}"]
    compare_with_peers(
        "`pas-eval all-way`, start to exit",
        build_python_job("-m", "pas_eval", "all-way", *options),
        plain_script=build_python_job(peer_evaluation.__file__, get_cifar_path(), str(RUN_COUNT)),
    )


def time_five_way() -> None:
    data = load_cifar_dataset()
    compare_with_peers(
        "5-way, 10,000 runs",
        lambda: pas_eval.n_way(convert_to_arrays(data), runs=10 * RUN_COUNT, image_intervals=False),
        plain_loop=lambda: peer_evaluation.score_five_way(data, 10 * RUN_COUNT),
    )


def time_nn_ext() -> None:
    data = load_cifar_dataset()

    def run_pas() -> object:
        arrays = convert_to_arrays(data, ["novel"])
        return pas_eval.all_way(
            arrays, classifier="nn-ext", shots=1, runs=RUN_COUNT, image_intervals=False
        )

    compare_with_peers(
        "NN-Ext, 1-shot, novel",
        run_pas,
        plain_loop=lambda: peer_evaluation.score_nn_ext(data, RUN_COUNT),
    )


def time_larger_inputs() -> None:
    for name, create_dataset in (
        ("iNat2019-CL", create_inat_shaped_dataset),
        ("tieredImageNet-CL", create_tiered_shaped_dataset),
    ):
        data = create_dataset()
        title = f"Table, shape of {name}"
        compare_with_peers(title, build_all_way_job(data), floor=build_matmul_job(data))


def time_smaller_inputs() -> None:
    data, five_reference_data = load_cifar_dataset(), create_synthetic_dataset([5] * 60, [120] * 60)
    compare_with_peers(
        "Table, 10 runs",
        build_all_way_job(data, 10),
        plain_loop=lambda: peer_evaluation.score_all_way(data, 10),
    )
    compare_with_peers(
        "Table, 5 references a class",
        build_all_way_job(five_reference_data),
        plain_loop=lambda: peer_evaluation.score_all_way(five_reference_data, RUN_COUNT),
    )


def time_query_scaling() -> None:
    datasets = (create_synthetic_dataset([120] * 60, [count] * 60) for count in (120, 1200))
    base_seconds, seconds = (measure_best_time(build_all_way_job(data))[0] for data in datasets)
    ratio = seconds / base_seconds
    print(f"\nTen times the queries: {seconds:.2f} s, {ratio:.1f}× the time.", flush=True)


def measure_peak_memory() -> None:
    sizes = [100] * select_size(1000, smoke=6)
    arrays = convert_to_arrays(create_synthetic_dataset(sizes, sizes))
    tracemalloc.start()
    start = time.perf_counter()
    pas_eval.all_way(arrays)
    seconds, peak_mb = time.perf_counter() - start, tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(f"\n1,000 classes × 100 × 100: {seconds:.0f} s, {peak_mb:.0f} MB excluding the inputs.")


def create_validation_store() -> Path:
    """Copy the CIFAR store, with its novel-unseen classes as the validation classes."""
    stored = pas_eval.import_embeddings(get_cifar_path(), Path(TEMPORARY_DIRECTORY.name, "a.zarr"))
    store, path = stored.store, Path(TEMPORARY_DIRECTORY.name, "validation.zarr")
    sets = {"novel": store.class_sets["novel-seen"], "validation": store.class_sets["novel-unseen"]}
    splits = {split: Embeddings.from_raw(stored.raw(split), split) for split in store.splits}
    layout = replace(store.layout(), class_sets=sets)
    add_representation(path, layout, "x", Representation(splits, stored.provenance))
    return path


def measure_cpu_time(*commands: str) -> float:
    """The user and system seconds of these `pas-eval` commands, from start to exit."""
    start = sum(os.times()[:4])
    for command in commands:
        measure_module("pas_eval", *shlex.split(command))
    return sum(os.times()[:4]) - start


def time_tuning() -> None:
    """Compare `tune` with a command for each setting, which leave the novel classes unscored."""
    penalties = [f"{p:.3g}" for p in np.geomspace(0.01, 10, select_size(20, smoke=2))]
    store_option = shlex.quote(f"--features={create_validation_store()}")
    print("\n| CPU seconds | Separate | `tune` | With as many runs |\n|---|---:|---:|---:|")
    for command, options, runs in (
        ("all-way", "", RUN_COUNT),
        ("n-way", "--ways=3" if IS_SMOKE_RUN else STANDARD_OPTIONS, 10 * RUN_COUNT),
    ):
        options += f" {store_option} --classifier=ridge --runs={runs} --threads=1 --param=penalty="
        separate = measure_cpu_time(
            *(f"{command} {options}{penalty} --classes=validation" for penalty in penalties)
        )
        tune = f"tune {options}{','.join(penalties)}"
        seconds = [measure_cpu_time(tune), measure_cpu_time(f"{tune} --search-runs={runs}")]
        cells = [f"{s:.1f} ({s / max(separate, 0.01):.0%})" for s in seconds]
        print(f"| {command} | {separate:.1f} | {' | '.join(cells)} |", flush=True)


JOBS = {
    "table": time_all_way_table,
    "command": time_all_way_command,
    "five_way": time_five_way,
    "nn_ext": time_nn_ext,
    "larger": time_larger_inputs,
    "smaller": time_smaller_inputs,
    "growth": time_query_scaling,
    "tune": time_tuning,
    "memory": measure_peak_memory,
}

if __name__ == "__main__":
    print("| Job | PAS (s) | Peer | Peer (s) | PAS is |\n|---|---:|---|---:|---|")
    for job_name in sys.argv[1:] or JOBS:
        JOBS[job_name]()
