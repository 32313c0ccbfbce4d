"""The commands' output and error messages."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import pas_eval
from support import HEADLESS_CLASSIFIERS


def test_all_way_prints_table_2(store, cli):
    lines = cli("all-way", "--features", store.path).splitlines()
    assert lines[2].split() == ["novel", "novel-seen", "novel-unseen"]
    assert lines[3].split() == ["shots", *["1", "5", "all"] * 3]
    results = list(pas_eval.all_way(store, "good"))
    for line, column in zip(lines[5:7], ("mean", "ci95"), strict=True):
        assert line.split()[-9:] == [f"{getattr(result, column):.2f}" for result in results]
    assert lines[7].split()[-9:] == [
        f"{r.ci95_images:.2f}"
        if r.ci95_images
        else f"{r.ci95_images_low:.1f}–{r.ci95_images_high:.1f}"
        for r in results
    ]
    assert [lines[5].split()[0], lines[8].split()[0]] == ["good", "noisy"]


@pytest.mark.parametrize(
    ("command", "function"),
    [
        (
            "all-way --exact --shots 1,all",
            lambda s: pas_eval.all_way(s, shots=[1, "all"], exact=True),
        ),
        (
            "all-way --representation noisy --seed 3 --runs 9",
            lambda s: pas_eval.all_way(s, "noisy", seed=3, runs=9),
        ),
        (
            "all-way --classifier nn-ext --param candidates=all --param neighbours=2",
            lambda s: pas_eval.all_way(s, classifier="nn-ext(candidates=all, neighbours=2)"),
        ),
        (
            "n-way --ways 3 --queries 9 --one-pool --max-parents none --classes novel-unseen",
            lambda s: pas_eval.n_way(
                s, ways=3, queries=9, one_pool=True, max_parents=None, classes="novel-unseen"
            ),
        ),
        (
            "compare good:nn-ext good --param neighbours=2 --ways 4 --max-parents 2 --runs 50",
            lambda s: pas_eval.compare(
                pas_eval.Side("good", pas_eval.classifier_of("nn-ext", neighbours=2)),
                "good",
                s,
                ways=4,
                max_parents=2,
                runs=50,
            ),
        ),
    ],
)
def test_command_json_matches_function_result(command, function, store, cli):
    actual = json.loads(cli(*command.split(), "--features", store.path, "--json"))
    assert actual == function(store).records()


def test_output_notes_use_of_reference_parents(store, cli):
    def run_n_way(classifier):
        return cli("n-way", "--features", store.path, "--runs", 9, "--classifier", classifier)

    assert [
        name for name in HEADLESS_CLASSIFIERS if "references' coarse labels" in run_n_way(name)
    ] == [
        "nn-ext",
        "calibrated-parent",
        "semi-supervised",
    ]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("all-way --shots 9", "Class 'p0c1' has 8 references, too few for 9 shots"),
        ("all-way --shots one", "--shots takes integers or 'all', not 'one'"),
        ("all-way --representation pas", "named 'pas'. Choose from: good, noisy"),
        ("all-way --classifier svn", "no classifier 'svn'. Choose from: prototype"),
        ("all-way --param neighbours=3", "Choose one with --classifier"),
        ("all-way --exact --shots 5", "--exact requires the prototype classifier"),
        ("all-way --features nowhere", "There is no store at nowhere"),
        ("info --features .", ". is not a PAS store"),
        ("all-way --out t.xlsx", "must end in one of"),
        ("all-way --out no/t.csv", "There is no directory no"),
        ("n-way --classes novel-unseen --ways 4", "No 3 parents have 4 novel-unseen classes"),
        ("compare good noisy --queries 3", "need --ways"),
        ("ami", "had a teacher"),
        ("replay nothing.json", "nothing.json"),
    ],
)
def test_invalid_option_gives_one_error_line(command, message, store, cli):
    Path("store.zarr").symlink_to(store.path)
    assert message in cli(*command.split(), fails=True)


@pytest.mark.parametrize("command", ["--help", "info"])
def test_help_and_info_import_no_large_library(command, store):
    Path("store.zarr").symlink_to(store.path)
    arguments = [sys.executable, "-X", "importtime", "-m", "pas_eval", command]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    modules = {line.split("|")[-1].strip().split(".")[0] for line in process.stderr.splitlines()}
    assert "typer" in modules
    assert not modules & {"numba", "faiss", "sklearn", "torch"}
