"""Splits read from a table of images or from tables of class roles."""

import shutil
from pathlib import Path

import pytest

import pas_train
from pas_store import PasError
from pas_train.data.source import Source
from pas_train.data.source_split import load_source_split
from pas_train.runtime.progress import Progress


@pytest.fixture
def exported_split(image_directory):
    """Write images whose names spreadsheets tend to alter, and return their exported split."""
    shutil.copytree(image_directory, "images")
    for old, new in [("p0/c0", "p0/007"), ("p0/c1", "p0/1e5"), ("p1/c0", "p1/é, x"), ("p2", "=p2")]:
        Path("images", old).rename(Path("images", new))
    pas_train.export_split("split.csv", data="images", split_seed=3, quiet=True)
    return Path("split.csv").read_text("utf-8-sig")


def load_split(text=None, **source):
    if text is not None:
        Path("edited.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        source["split"] = "edited.csv"
    return load_source_split(Source("images", **source), 8, Progress())


FORMATS = {
    "as exported": lambda text: "\ufeff" + text,
    "windows": lambda text: text.replace("\n", "\r\n").replace("/", "\\"),
    "semicolons": lambda text: text.replace(",", ";").replace("é;", "é,"),
    "title and blanks": lambda text: "My split,,\n\n" + text.replace("\n", "\n,,,\n\n"),
    "capitals and spaces": lambda text: text.replace("id,split", " ID , Split").replace(
        ",base", ", Base "
    ),
    "reversed": lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
    "decomposed accents": lambda text: text.replace("é", "e\u0301"),
    "saved by a spreadsheet": lambda text: text.replace("'=", "="),
}


@pytest.mark.parametrize("format_name", FORMATS)
def test_exported_split_round_trips_in_every_format(format_name, exported_split):
    assert "\n'=p2/" in exported_split
    assert (
        load_split(FORMATS[format_name](exported_split)).digest
        == load_split(split_seed=3).digest
        != load_split().digest
    )


def test_class_roles_resolve_repeated_directory_names_by_parent(exported_split):
    rows = {"base": "007,p0\nc2,p1", "novel_seen": '"e\u0301, x",p1', "novel_unseen": "c2,p0"}
    Path("roles").mkdir()
    for role, text in rows.items():
        Path("roles", f"{role}.csv").write_text(f"id,parent\n{text}\n", "utf-8")
    layout = load_split(split="roles").layout
    actual = [
        [layout.taxonomy.paths[label] for label in members]
        for members in layout.class_sets.values()
    ]
    assert actual[1:] == [[("p1", "é, x")], [("p0", "c2")]]


def test_exported_split_reuses_its_store(exported_split, fit, trained_names):
    fit("baseline", data="images", split_seed=3)
    fit(data="images", split="split.csv")
    assert trained_names == ["baseline", "pas"]
    with pytest.raises(PasError, match="--replace"):
        pas_train.export_split("split.csv", data="images")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,split\np0/007/0.png,base\np0/7/1.png,base", "Row 3 of edited.csv names 'p0/7/1.png'"),
        ("id,split\np0/007/0.png,train", "Row 2 of edited.csv has split 'train'"),
        ("id,split\np0/1e5/0.png,base\np0/1e5/0.png,query", "Row 3.*in a second split"),
        ("id,split\np0/1e5/0.png,base\np0/1e5/1.png,query", "Class '1e5' has base rows"),
        ("id,split,split\np0/1e5/0.png,base,query", "two columns named 'split'"),
        ("path,split\np0/1e5/0.png,base", "no column 'id', only: path, split"),
        ("id,split\né".encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_split_table_error_names_the_cause(text, message, exported_split):
    with pytest.raises(PasError, match=message):
        load_split(text)


@pytest.mark.parametrize(
    ("copy_split", "original_split"),
    [("coarse", "query"), ("coarse", "reference"), ("reference", "query")],
)
def test_copy_of_a_held_out_image_is_left_out(copy_split, original_split, exported_split, capsys):
    shutil.copy("images/p0/1e5/0.png", "images/p0/1e5/1.png")
    splits = [original_split, copy_split, "reference", "query"]
    rows = "".join(f"p0/1e5/{index}.png,{split}\n" for index, split in enumerate(splits))
    layout = load_split(f"id,split\np0/007/0.png,base\n{rows}").layout
    actual = {image_id for split in layout.splits.values() for image_id in split.id}
    assert actual == {"p0/007/0.png", "p0/1e5/0.png", "p0/1e5/2.png", "p0/1e5/3.png"}
    assert f"Leaving out p0/1e5/1.png ({copy_split}), which is" in capsys.readouterr().err


def test_student_without_coarse_images_is_rejected_before_training(
    exported_split, fit, trained_names
):
    Path("edited.csv").write_text(
        "".join(line for line in exported_split.splitlines(True) if ",coarse," not in line), "utf-8"
    )
    with pytest.raises(PasError, match="no coarse images"):
        fit(data="images", split="edited.csv")
    assert trained_names == []
