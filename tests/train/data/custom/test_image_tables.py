"""Tables of images in every supported format."""

import io
import json
import shutil
from pathlib import Path

import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

from pas_store import PasError
from pas_train import Source
from pas_train.data.source_images import load_source_images
from pas_train.runtime.progress import Progress
from synthetic_images import load_labels, load_split, write_noise_images

ROWS = [
    ["é è/0.png", "1e5", "bird"],
    ["é è/1.png", "1e5", ""],
    ["b/0.png", "007", "bird"],
    ["b/1.png", "", "bird"],
    ["b/2.png", "", ""],
]
CLEAN_CSV = "path,fine,coarse\n" + "".join(",".join(row) + "\n" for row in ROWS)
EXPECTED_LABELS = dict(
    zip((row[0] for row in ROWS), ["bird/1e5"] * 2 + ["bird/007", "bird/", ""], strict=True)
)
COLUMN_POSITIONS = {"path_column": 1, "fine_column": "2", "coarse_column": 3}
FORMATS = {
    "clean": (CLEAN_CSV, {}),
    "excel": ("\ufeffMy birds;;\n\n" + CLEAN_CSV.replace(",", ";").replace("\n", "\r\n;;\r\n"), {}),
    "tabs": (CLEAN_CSV.replace(",", "\t"), {}),
    "windows paths": (
        CLEAN_CSV.replace("/", "\\").replace("b\\", ".\\B\\").replace("png", "PNG"),
        {},
    ),
    "capitals": (CLEAN_CSV.replace("path,fine,coarse", "Path, FINE ,Coarse"), {}),
    "decomposed": (CLEAN_CSV.replace("é", "e\u0301"), {}),
    "a row twice": (CLEAN_CSV + "b/0.png,007,bird\n", {}),
    "minus one": (CLEAN_CSV.replace(",,", ",-1,"), {}),
    "no header": (CLEAN_CSV.split("\n", 1)[1], COLUMN_POSITIONS),
    "no header, semicolons": (
        "Birds\n" + CLEAN_CSV.split("\n", 1)[1].replace(",", ";"),
        COLUMN_POSITIONS,
    ),
    "other names": (
        CLEAN_CSV.replace("path,fine,coarse", "photo,species,class"),
        {"path_column": "photo", "fine_column": "Species", "coarse_column": "class"},
    ),
}


def load_class_names(data="d", **options):
    return {
        "/".join(path)
        for path in load_source_images(Source(data, **options), 8, Progress()).classes
    }


@pytest.mark.parametrize(
    "template",
    [
        "/{}",
        "/data/upload/{}",
        "C:\\Users\\me\\{}",
        "file:///srv/{}",
        "/data/local-files/?d=set/{}",
        "s3://bucket/{}",
        "https://example.org/media/{}?v=1",
    ],
)
@pytest.mark.parametrize("name", ["my set/0.png", "my%20set/0.png"])
def test_exported_path_is_found_under_image_root(template, name):
    write_noise_images("media", "my set", "")
    Path("t.csv").write_text(f"file_name,label\n{template.format(name)},a\n")
    assert load_source_images(Source("t.csv", image_root="media"), 8, Progress()).ids == [
        "my set/0.png"
    ]


def test_missing_file_is_not_replaced_by_one_of_the_same_name():
    write_noise_images("media", "a", "", count=2)
    Path("t.csv").write_text("path,fine\n/x/a/0,a\n/x/a/1,a\n/x/b/0.png,b\n")
    with pytest.raises(PasError, match=r"(?s)1 of the 3 images.*b/0\.png"):
        load_class_names("t.csv", image_root="media")


def test_one_hot_columns_are_read_as_classes():
    write_noise_images("d", "", count=3)
    text = "filename, early, late\n0.png, 1, 0\n1.png, 0, 1\n2.png, 0, 0\n"
    Path("d/_classes.csv").write_text(text)
    assert load_source_images(Source("d/_classes.csv"), 8, Progress()).classes == [
        ("early",),
        ("late",),
        ("",),
    ]
    for cells in ("1, 1", "0, n/a"):
        Path("d/_classes.csv").write_text(text.replace("0, 0", cells))
        with pytest.raises(PasError, match=r"Row 4 .* is not 0 under .*'late'"):
            load_class_names("d/_classes.csv")


def test_parquet_of_image_bytes_has_its_class_names():
    images = []
    for colour in ("red", "blue"):
        Image.new("RGB", (8, 8), colour).save(buffer := io.BytesIO(), "PNG")
        images.append({"bytes": buffer.getvalue(), "path": None})
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["b", "r"]}}}})}
    parquet.write_table(
        pyarrow.table({"image": images, "label": [1, 0]}, metadata=metadata), "t.parquet"
    )
    actual = load_source_images(Source("t.parquet"), 8, Progress())
    assert actual.classes == [("r",), ("b",)]
    assert actual.decoded.pixels[:, 0, 0].tolist() == [[255, 0, 0], [0, 0, 255]]


@pytest.mark.parametrize("format_name", FORMATS)
def test_table_gives_equal_labels_in_every_format(format_name):
    text, options = FORMATS[format_name]
    (write_noise_images("d", "é è", "b", count=3) / "t.csv").write_bytes(text.encode())
    assert load_labels("d/t.csv", **options) == EXPECTED_LABELS


def test_parquet_table_resolves_image_root_and_absolute_paths():
    root = write_noise_images("d", "é è", "b", count=3).resolve()
    paths, fine, coarse = ([cell or None for cell in column] for column in zip(*ROWS, strict=True))
    parquet.write_table(pyarrow.table({"path": paths, "fine": fine, "coarse": coarse}), "t.parquet")
    assert load_labels("t.parquet", image_root="d") == EXPECTED_LABELS
    with pytest.raises(PasError, match=r"None of the images.*--image-root"):
        load_labels("t.parquet")
    numbers = {"path": [str(root / path) for path in paths[:2]], "fine": [7.0, float("nan")]}
    parquet.write_table(pyarrow.table(numbers), "t.parquet")
    assert load_labels("t.parquet") == {"d/é è/0.png": "7", "d/é è/1.png": ""}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN_CSV + "b/0.png,7,bird", {}, "Row 7 of d/t.csv lists b/0.png again"),
        (CLEAN_CSV.replace("007,bird", "007,Bird"), {}, "Row 4 of d/t.csv has 'Bird'"),
        (CLEAN_CSV.replace("007,bird", "1e5,fish"), {}, "Row 3 of d/t.csv has no coarse label"),
        (CLEAN_CSV.replace("007", "0,7"), {}, "Row 4 of d/t.csv has more cells"),
        (CLEAN_CSV.replace("007", '"007'), {}, "unclosed quote"),
        (CLEAN_CSV + ",x,y", {}, "Row 7 of d/t.csv has no path"),
        (CLEAN_CSV + "b/9.png,,", {}, r"b/9\.png: No such file"),
        (
            CLEAN_CSV,
            {"fine_column": "species"},
            "no column 'species', only: path, fine, coarse. Select one with --fine-column",
        ),
        (CLEAN_CSV, {"fine_column": 2}, "all by name, or all by position"),
        ("path,split\nb/0.png,fold1", {}, "has split 'fold1', not one of"),
    ],
)
def test_invalid_table_error_names_the_cause(text, options, message):
    (write_noise_images("d", "é è", "b", count=3) / "t.csv").write_bytes(text.encode())
    with pytest.raises(PasError, match=message):
        load_labels("d/t.csv", **options)


def test_split_column_is_applied_and_a_training_copy_of_a_query_is_left_out(capsys):
    write_noise_images("d", "i", count=5)
    shutil.copy("d/i/4.png", "d/i/5.png")
    rows = ["a,p,base", "n,p,Coarse", "n,,coarse", "n,p,reference", "n,p,query", "a,p,base"]
    Path("d/t.csv").write_text(
        "path,fine,coarse,split\n" + "".join(f"i/{i}.png,{row}\n" for i, row in enumerate(rows))
    )
    layout = load_split("d/t.csv").layout
    assert [len(split.id) for split in layout.splits.values()] == [1, 2, 1, 1]
    assert layout.splits["coarse"].coarse.tolist() == [0, -1]  # The withheld class must not leak.
    assert (
        "Leaving out i/5.png (base), which is the same image as i/4.png" in capsys.readouterr().err
    )
