"""iNat2019-CL: species selection on the real metadata, and layouts on synthetic images."""

import csv
from collections import Counter
from pathlib import Path

import pytest

from pas_store import PasError
from pas_train import Ablation
from pas_train.data.benchmarks import inat
from pas_train.data.source import Source
from pas_train.data.source_split import load_source_split
from pas_train.data.summary import format_summary
from pas_train.runtime.progress import Progress
from train.data.benchmarks.benchmark_support import (
    compute_split_digest,
    draw_class_split,
    write_inat_annotations,
    write_small_inat,
)


@pytest.fixture
def small_inat(monkeypatch):
    return write_small_inat(monkeypatch)


def test_inat_selection_matches_paper_counts(real_data):
    with (real_data / "inat2019" / "species_counts.csv").open() as file:
        write_inat_annotations(Path(), list(csv.DictReader(file)))
    classes = set(inat.read_image_classes(Path()).values())
    split = draw_class_split(classes, novel_fraction=inat.NOVEL_FRACTION, ranks=inat.RANKS)
    assert "Classes: 398 base, 126 novel-seen, 119 novel-unseen." in format_summary(split)
    assert [len({path[:depth] for path in classes}) for depth in (1, 2, 4)] == [5, 27, 50]
    has_fine_label = Ablation(base_classes=1 / 3).draw_visibility(split.layout, 0)["base"].fine
    assert len(set(split.layout.splits["base"].fine[has_fine_label])) == 144


def test_inat_accepts_torchvision_directory_name_and_rejects_incomplete_data(small_inat):
    expected = compute_split_digest(**small_inat)
    Path("inat/train_val2019").rename("inat/2019")
    assert compute_split_digest(**small_inat) == expected
    Path("inat/2019/Birds/3/val0.jpg").unlink()
    with pytest.raises(PasError, match=r"1 of the listed images are missing.*3/val0\.jpg"):
        compute_split_digest(**small_inat)
    Path("inat/val2019.json").write_text("<html>")
    with pytest.raises(PasError, match=r"val2019\.json is not a valid"):
        compute_split_digest(**small_inat)


def test_authors_class_split_is_applied(small_inat):
    roles = {"base": [0, 1, 5, 10], "novel_seen": [2, 6], "novel_unseen": [3]}
    Path("roles").mkdir()
    for role, ids in roles.items():
        Path("roles", f"{role}.csv").write_text(
            ",id,genus\n" + "".join(f"0,{class_id},G{class_id // 5}\n" for class_id in ids)
        )
    layout = load_source_split(Source(**small_inat, split="roles"), 0, Progress(quiet=True)).layout
    names = {
        name: [layout.taxonomy.names[label] for label in members]
        for name, members in layout.class_sets.items()
    }
    assert (names["novel-seen"], names["novel-unseen"]) == (["sp (2)", "sp (6)"], ["sp (3)"])
    assert Counter(
        image_id.split("/")[1] for image_id in layout.splits["base"].id
    ) == dict.fromkeys(map(str, roles["base"]), 3)
    for row, message in [
        ("4,G1", "other siblings"),
        ("2,G0", "second role"),
        ("77,G0", "not a class"),
    ]:
        Path("roles/novel_unseen.csv").write_text(f"id,genus\n{row}\n")
        with pytest.raises(PasError, match=f"Row 2 of roles/novel_unseen.csv.*{message}"):
            compute_split_digest(**small_inat, split="roles")
