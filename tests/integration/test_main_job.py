"""Runs the README's two commands verbatim, and the docs' examples on the store that they write."""

import csv
import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from typer.testing import CliRunner

import pas_eval
from pas_eval.cli import app
from pas_store import Embeddings, Provenance, Representation, Store, add_representation
from support import create_arrays, extract_code_blocks, extract_documented_commands


def run_command(command):
    program, *arguments = command.split()
    executable = Path(sys.executable).with_name(program)
    return subprocess.run([executable, *arguments], capture_output=True, text=True, check=True)


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    """The working directory and the completed process of the README's `fit`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory := tmp_path_factory.mktemp("demo"))
        return directory, run_command("pas-train fit --method pas")


@pytest.fixture
def fit_process(demo_run, _enter_temporary_directory):
    directory, process = demo_run
    shutil.copytree(directory, ".", dirs_exist_ok=True)
    return process


def run_documented_commands(lines):
    """Run the pas-eval commands in `lines`, with --runs 20 unless they set it."""
    for _, name, *arguments in map(shlex.split, lines):
        runs_option = ["--runs", "20"] * (name in ("all-way", "n-way", "compare"))
        runs_option *= "--runs" not in arguments
        result = CliRunner().invoke(app, [name, *arguments, *runs_option], catch_exceptions=False)
        assert result.exit_code == 0, result.stderr


def test_readme_commands_train_and_score(fit_process):
    assert fit_process.stdout == ""
    assert all(part in fit_process.stderr for part in ("built-in data", "--data", "Training pas"))
    rows = [
        line.split()
        for line in run_command("pas-eval all-way --features store.zarr").stdout.split("\n")
    ]
    scores = {
        row[0]: list(map(float, row[1:])) for row in rows if row[:1] in (["baseline"], ["pas"])
    }
    assert [len(row) for row in scores.values()] == [9, 9]
    assert scores["pas"][1] > scores["baseline"][1] > 50  # Chance accuracy is 2%.
    (agreement,) = json.loads(run_command("pas-eval ami --json").stdout)
    assert agreement["after_filtering"] > agreement["before_filtering"]
    assert (
        "nn-ext"
        in run_command("pas-eval n-way --classifier nn-ext --param candidates=all --runs 99").stdout
    )
    assert "reusing" in run_command("pas-train fit --method pas").stderr


@pytest.mark.parametrize("page", ["classifiers.md", "evaluation.md", "intervals.md", "limits.md"])
def test_documented_commands_succeed(page, fit_process):
    blocks = [
        lines for lines in extract_documented_commands(page) if lines and "import" not in lines[0]
    ]
    assert blocks
    stored, names = Store("store.zarr")["pas"], ("reference", "query")
    layout = stored.store.layout()
    layout = replace(layout, splits={name: layout.splits[name] for name in names}, withheld=None)
    embeddings = {name: Embeddings.from_raw(stored.raw(name), name) for name in names}
    representation = Representation(embeddings, Provenance("embed"), stored.model_digest)
    add_representation("new.zarr", layout, "pas", representation)
    for lines in blocks:
        run_documented_commands(lines)


def test_documented_imports_succeed():
    arrays = create_arrays()
    np.savez("embeddings.npz", **arrays)
    np.save("embeddings.npy", embeddings := arrays.pop("embedding"))
    with Path("labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([arrays, *zip(*arrays.values(), strict=True)])
    pyarrow.parquet.write_table(pyarrow.table({"embedding": list(embeddings)}), "photos.parquet")
    (lines,) = (
        lines for lines in extract_documented_commands("evaluation.md") if "import" in lines[0]
    )
    run_documented_commands(lines)
    assert list(pas_eval.info()["representations"]) == ["embeddings", "mine"]
    assert pas_eval.info("photos.zarr")["splits"]["query"]["rows"] == len(embeddings)


def test_documented_programs_run(fit_process, capsys):
    for program in extract_code_blocks("python.md", "python") + extract_code_blocks(
        "store.md", "python"
    ):
        exec(program, namespace := {})
    assert capsys.readouterr().out.endswith("[[0.9486833  0.31622776]]\n")
    assert (
        namespace["tree"]["representations/pas/query/embedding"].shape == namespace["queries"].shape
    )
