"""Runs the tutorial's commands and program verbatim."""

import csv
import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import chain, compress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import pas_eval.cli
import pas_train.cli
from pas_eval import Catalog
from pas_eval.prediction import model_export
from support import extract_code_blocks, extract_documented_commands

COLOURS = {"warm": ["red", "orange", "yellow"], "cold": ["blue", "cyan", "green"]}
# The study holds out 2 classes, 20% of whose images are queries, and it requires 6 queries.
IMAGES_PER_LABELLED_CLASS = 15


def write_test_images(directory, colour, count):
    Path(directory).mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(f"{directory}{colour}".encode()))
    for index in range(count):
        solid = np.asarray(Image.new("RGB", (40, 30), colour))
        noisy = 0.9 * solid + rng.integers(0, 25, solid.shape)
        Image.fromarray(noisy.astype(np.uint8)).save(f"{directory}/{colour}-{index}.png")


def run_command(line):
    program, *arguments = shlex.split(line)
    app = {"pas-train": pas_train.cli.app, "pas-eval": pas_eval.cli.app}[program]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


@pytest.fixture(params=["small network", pytest.param("DINOv2", marks=pytest.mark.slow)])
def _select_backbone(request, monkeypatch):
    """Either change nothing, or substitute a small network and export it in this process."""
    if request.param == "DINOv2":
        if "HF_HUB_OFFLINE" in os.environ:
            pytest.skip("needs a model from Hugging Face")
        return

    def run_export(command, **options):
        run_command(shlex.join(["pas-train", *command[command.index("export") :]]))
        return subprocess.CompletedProcess(command, 0)

    # A directory takes precedence over the pretrained model of the same name.
    shutil.copytree(request.getfixturevalue("timm_directory"), "dinov2-small")
    monkeypatch.setattr(model_export, "subprocess", SimpleNamespace(run=run_export))


@pytest.mark.usefixtures("_select_backbone")
def test_tutorial_commands_and_program_classify_photos():
    for parent, (*base_colours, novel_colour) in COLOURS.items():
        for colour in base_colours:
            write_test_images(f"labelled/{parent}/{colour}", colour, IMAGES_PER_LABELLED_CLASS)
        for directory, count in (
            (f"labelled/{parent}", 3),
            (f"examples/{parent}/{novel_colour}", 5),
            ("photos", 2),
        ):
            write_test_images(directory, novel_colour, count)
    for parent, colours in COLOURS.items():
        for colour in colours:
            write_test_images(f"shelves/{parent}", colour, 7)
    for line in chain(*extract_documented_commands("tutorial.md")):
        run_command(line)
        if "suggest" in line:  # The page has tests of its own. A file's name has its colour.
            table = run_command(line.removesuffix(" --html label.html"))
            Path("annotations.csv").write_text(re.sub(r"(?m)/(\w+)-.*,$", r"\g<0>\1", table))

    expected = ["green", "green", "yellow", "yellow"]
    rows = list(csv.DictReader(Path("predictions.csv").read_text("utf-8-sig").splitlines()))
    assert [row["parent"] for row in rows] == ["cold", "cold", "warm", "warm"]
    # DINOv2 finds one yellow image as close to orange, so the catalog names only its parent.
    is_wrong = [row["class"] != name for row, name in zip(rows, expected, strict=True)]
    assert [row["prediction_level"] for row in compress(rows, is_wrong)] in ([], ["parent"])
    assert all(Path(row["path"]).is_file() and row["calibrated"] == "yes" for row in rows)
    assert set(Catalog("shelves.pas").names) == {*COLOURS["warm"], *COLOURS["cold"]}
    assert Path("label.html").read_text("utf-8").count("data:image/jpeg") >= 40
    for page in ("tutorial.md", "catalog.md"):
        (program,) = extract_code_blocks(page, "python")
        assert (
            "green" in subprocess.check_output([sys.executable, "-c", program], text=True).split()
        )
