"""The summary of the labels and the split."""

import shutil
from pathlib import Path

from PIL import Image
from typer.testing import CliRunner

from pas_train import Source
from pas_train.cli import app
from pas_train.data.source_split import load_source_split
from pas_train.data.summary import format_summary
from pas_train.runtime.progress import Progress
from synthetic_images import write_noise_images


def load_split(data="d", **options):
    return load_source_split(Source(data, **options), 8, Progress())


def run_dry_run(*options):
    result = CliRunner().invoke(app, ["fit", "--dry-run", *options], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_resized_copy_under_another_label_logs_warning():
    write_noise_images("d", "p/a", "p/b", side=32)
    Image.open("d/p/a/0.png").resize((64, 64)).save("d/p/b/again.jpg")
    shutil.copy("d/p/b/0.png", "d/p/coarse.png")
    lines = [line for line in format_summary(load_split()).splitlines() if "Warning" in line]
    assert lines == [
        "Warning: p/a/0.png and p/b/again.jpg are the same image, with different labels."
    ]


def test_dry_run_prints_summary_and_writes_nothing():
    write_noise_images("d", "p/1", "p/2", "q/3", "q/4", count=15)
    assert run_dry_run("--data", "d", "--query-fraction", "1/3").splitlines() == [
        "Found 60 images: 60 in 4 classes of 15 each, under 2 parents.",
        "Study. Classes: 2 base, 2 novel-seen, 0 novel-unseen.",
        "Images: 14 base, 14 coarse, 6 reference, 10 query, 16 unused. That allows up to 3 shots.",
        "To train on every image and hold out none, pass --deploy.",
    ]
    assert run_dry_run(
        "--data", "d", "--coarse-data", str(write_noise_images("c", "p", "r"))
    ).splitlines()[:3] == [
        "Found 62 images: 60 in 4 classes of 15 each, under 2 parents; 2 with only a coarse label.",
        "Parents with no base class: 'r'.",
        "Deploy: nothing is held out. Images: 60 base, 2 coarse.",
    ]
    assert sorted(path.name for path in Path().iterdir()) == ["c", "d"]
