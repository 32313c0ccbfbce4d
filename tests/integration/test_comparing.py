"""Follows docs/comparing.md, from a plug-in method through `tune` to a LaTeX table."""

import re
import shlex
import sys
from itertools import chain
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

import pas_eval.cli
import pas_train.cli
from pas_store import Store
from support import extract_code_blocks, extract_documented_commands
from synthetic_images import create_images, write_image_directory

APPS = {"pas-train": pas_train.cli.app, "pas-eval": pas_eval.cli.app}
SHORTENING_OPTIONS = {"fit": "--data images --epochs 1", "n-way": "--runs 50", "tune": "--runs 50"}


def test_manual_leads_from_plugin_method_through_tune_to_latex(monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_image_directory(create_images(parents=4), Path("images"))
    Path("custom_method.py").write_text(extract_code_blocks("plugins.md", "python")[0])
    for program, command, *arguments in map(
        shlex.split, chain(*extract_documented_commands("comparing.md"))
    ):
        arguments = [command, *arguments, *SHORTENING_OPTIONS.get(command, "").split()]
        result = CliRunner().invoke(APPS[program], arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.stderr

    latex, tuned = Path("table.tex").read_text("utf-8"), pas_eval.load("tuned.json")
    rows = re.findall(r"^(\S+) \(2 seeds\) & (.*?) & (.*?) & \D*([\d.]+)", latex, re.M)
    kinds = [("prototype", "I"), ("nn-ext", "I P C"), ("bd-cspn", "T"), ("ridge (tuned)", "I")]
    assert [row[:3] for row in rows] == [
        (name, *kind) for name in ("baseline", "self-labeling") for kind in kinds
    ]
    search = tuned.searches["self-labeling"]
    assert (search.source, len(search.trials)) == ("validation", 4)
    classifier = pas_eval.classifier_of("ridge", **search.best_trial.settings)
    seeds = ["self-labeling", "self-labeling-seed1"]
    expected = pas_eval.n_way("store.zarr", seeds, classifier=classifier, shots=1, runs=50)
    assert rows[-1][3] == f"{np.mean([result.mean for result in expected]):.2f}"
    assert f"novel: {len(Store('store.zarr').class_sets['novel'])} classes" in latex

    (program,) = extract_code_blocks("comparing.md", "python")
    exec(program, {})
    assert "ridge (tuned)" in capsys.readouterr().out
