"""Catalogs: enrolling, editing, their file, and naming photos without torch."""

import csv
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pas_eval
from onnx_support import compute_expected_embeddings, create_onnx_model
from pas_eval import Catalog, enroll_classes
from pas_eval.prediction.catalog import scorer
from pas_store import (
    DamagedStoreError,
    Embeddings,
    Layout,
    PasError,
    Provenance,
    Representation,
    add_representation,
)

WIDTH, PARENT_COUNT = 64, 8
# Each parent has a base class, a novel one and an unknown one. All have a common direction.
CENTRES = np.random.default_rng(0).normal(size=(PARENT_COUNT, 3, WIDTH)) + 1.5
CENTRES += np.random.default_rng(1).normal(size=(PARENT_COUNT, 1, WIDTH))
KINDS = ("base", "novel", "unknown")


def draw_photos(kind, count, seed, noise=1.6, parents=range(PARENT_COUNT)):
    """A list of (class path, embedding)."""
    rng = np.random.default_rng([KINDS.index(kind), seed])
    return [
        ((f"p{p}", f"{kind}{p}"), CENTRES[p, KINDS.index(kind)] + noise * rng.normal(size=WIDTH))
        for p in parents
        for _ in range(count)
    ]


def write_store(path, digest="m", is_labelled=True, method="import", **splits):
    photos = [(split, *photo) for split, part in splits.items() for photo in part]
    ids = ["/".join(["d", *names, f"{row:05}"]) for row, (_, names, _) in enumerate(photos)]
    paths = [names if is_labelled else ("",) for _, names, _ in photos]
    layout, rows = Layout.from_paths(ids, [split for split, *_ in photos], paths)
    embeddings = Embeddings.from_raw([row for *_, row in photos], "a test")
    parts = {split: embeddings.take(indices) for split, indices in rows.items()}
    add_representation(path, layout, "x", Representation(parts, Provenance(method), digest))
    return path


def get_rows(photos):
    return np.array([row for _, row in photos])


def compute_accuracy(catalog, photos, **options):
    predictions = catalog.predict_embeddings(get_rows(photos), **options)
    names = np.array(catalog.names)[predictions.classes[:, 0]]
    return np.mean(names == [path[-1] for path, _ in photos])


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """The training store, and stores of 1 and 5 examples."""
    directory = tmp_path_factory.mktemp("stores")
    splits = {"base": draw_photos("base", 30, 0), "coarse": draw_photos("novel", 30, 0)}
    return write_store(directory / "store.zarr", **splits), *(
        write_store(directory / f"{k}.zarr", reference=draw_photos("novel", k, 1)) for k in (1, 5)
    )


@pytest.fixture(scope="module")
def catalog(stores):
    return enroll_classes(stores[0], stores[2])


def test_one_example_and_coarse_images_compete_with_base_classes(stores):
    catalog, later = enroll_classes(*stores[:2]), draw_photos("novel", 50, 2)
    references = draw_photos("base", 30, 0) + draw_photos("novel", 1, 1)
    plain = pas_eval.FewShotClassifier().fit(get_rows(references), [p[-1] for p, _ in references])
    assert np.mean(plain.predict(get_rows(later)) == [p[-1] for p, _ in later]) < 0.8
    assert compute_accuracy(catalog, later) > 0.95
    description = catalog.describe()
    assert (description["coarse_content"], description["estimates"]["novel"]) == ("novel", None)


def test_catalog_ranks_as_the_semi_supervised_classifier(stores):
    queries = write_store("q.zarr", is_labelled=False, query=draw_photos("novel", 30, 2, noise=5))
    actual = enroll_classes(stores[0], stores[2], novel_only=True).predict(queries=queries)
    expected = pas_eval.predict(stores[2], queries, classifier="semi-supervised", pool=stores[0])
    assert actual.names == expected.names == tuple(f"novel{p}" for p in range(PARENT_COUNT))
    assert (actual.classes == expected.classes).mean() > 0.99


def test_levels_distinguish_known_photos_unknown_siblings_and_other_things(catalog):
    known, siblings = (get_rows(draw_photos(kind, 30, 2)) for kind in KINDS[1:])
    others = np.random.default_rng(5).normal(size=(100, WIDTH))
    assert (catalog.predict_embeddings(known).levels == "class").mean() > 0.9
    assert (catalog.predict_embeddings(others).levels == "unknown").mean() > 0.95
    predictions = catalog.predict_embeddings(siblings, min_confidence=0.8)
    assert (predictions.levels == "class").mean() < 0.2
    assert (is_parent := predictions.levels == "parent").mean() > 0.3
    parents = np.array(catalog.parent_names)[predictions.classes[:, 0]]
    assert (parents == [f"p{p}" for p in range(PARENT_COUNT) for _ in range(30)])[
        is_parent
    ].mean() > 0.9
    assert (predictions.confidence.sum(1) <= 1 + 1e-6).all()
    assert (np.diff(predictions.confidence) <= 0).all()


def test_answer_depends_on_neither_other_photos_nor_the_search(catalog, monkeypatch):
    rows = get_rows(draw_photos("unknown", 20, 2))
    expected = catalog.predict_embeddings(rows)
    monkeypatch.setattr(scorer, "_MIN_CLASSES_FOR_SEARCH", 1)
    for index in (0, 77):
        actual = catalog.predict_embeddings(rows[[index]])
        assert actual.classes[0].tolist() == expected.classes[index].tolist()
        np.testing.assert_allclose(actual.confidence[0], expected.confidence[index], atol=1e-4)


@pytest.mark.parametrize("is_labelled", [True, False])
def test_known_parents_come_from_coarse_labels_or_directories(catalog, is_labelled):
    photos = draw_photos("novel", 20, 2, noise=8)
    queries = write_store("q.zarr", is_labelled=is_labelled, query=photos)
    actual = catalog.predict(queries=queries, known_parents=True)
    parents = [path[0] for path, _ in photos]
    assert np.array(catalog.parent_names)[actual.classes[:, 0]].tolist() == parents
    assert (actual.classes[:, 2] == -1).all()
    np.testing.assert_equal(
        actual.classes, catalog.predict_embeddings(get_rows(photos), parents).classes
    )
    assert (
        compute_accuracy(catalog, photos, parents=parents) > compute_accuracy(catalog, photos) + 0.2
    )


@pytest.mark.parametrize("split", ["reference", "query"])
def test_validation_reports_accuracy_and_calibrates(stores, split, cli):
    def draw_later_photos(count, seed):
        return [photo for kind in KINDS[:2] for photo in draw_photos(kind, count, seed, noise=4)]

    photos = draw_later_photos(20, 2)
    write_store(
        "v.zarr", is_labelled=split == "reference", **{split: photos + draw_photos("unknown", 1, 2)}
    )
    text = cli(
        "enroll", "--features", stores[0], "--references", stores[2], "--validation", "v.zarr"
    )
    catalog = Catalog("catalog.pas")
    accuracy = 100 * compute_accuracy(catalog, photos)
    assert f"{accuracy:.1f}% correct on 320 photos of its classes. 8 more" in text
    before, after = (
        c.predict_embeddings(get_rows(photos)).confidence[:, 0].mean() - accuracy / 100
        for c in (enroll_classes(stores[0], stores[2]), catalog)
    )
    assert abs(after) < 0.04 < 0.1 < abs(before)
    with pytest.raises(PasError, match="only enrolled images"):
        enroll_classes(catalog=catalog, validation=stores[2])


def test_estimate_covers_the_accuracy_on_new_photos():
    photos = draw_photos("base", 40, 0, noise=4)
    catalog = enroll_classes(write_store("s.zarr", base=photos))
    estimate = catalog.describe()["estimates"]["base"]
    accuracy = 100 * compute_accuracy(catalog, draw_photos("base", 200, 1, noise=4))
    assert 30 < estimate["ci95_low"] < estimate["mean"] < estimate["ci95_high"] < 95
    assert accuracy == pytest.approx(estimate["mean"], abs=8)


def test_base_images_that_the_model_was_trained_on_give_no_estimate(cli):
    splits = {"base": draw_photos("base", 6, 0), "reference": draw_photos("novel", 6, 0)}
    write_store("s.zarr", method="pas", **splits)
    lines = cli("enroll", "--features", "s.zarr", "--out", "c.pas").splitlines()
    assert ["base", "8", "48", "-", "-"] in [line.split() for line in lines]
    assert "The base classes have no estimate: the model was trained on them." in lines
    estimates = Catalog("c.pas").describe()["estimates"]
    assert (estimates["base"], estimates["novel"]["classes"]) == (None, 8)


def test_near_copies_do_not_inflate_plain_confidence():
    rng = np.random.default_rng(0)
    shoots = draw_photos("base", 3, 0, noise=4)
    rows = get_rows(shoots).repeat(6, 0) + rng.normal(0, 1.5, (6 * len(shoots), WIDTH))
    estimator = pas_eval.FewShotClassifier().fit(rows, np.repeat([p[-1] for p, _ in shoots], 6))
    later = draw_photos("base", 200, 1, noise=4.3)
    classes, confidence = estimator.predict_top(get_rows(later), 1)
    assert confidence.mean() < np.mean(classes[:, 0] == [p[-1] for p, _ in later]) + 0.1


def test_edited_catalog_equals_a_new_one(stores, cli):
    examples = draw_photos("novel", 5, 1)
    write_store("first.zarr", reference=examples[:30] + draw_photos("unknown", 2, 1, parents=[0]))
    write_store(
        "second.zarr", reference=[(path[1:], row) for path, row in examples[25:30]] + examples[30:]
    )
    cli("enroll", "--features", stores[0], "--references", "first.zarr", "--out", "a.pas")
    original, command = Path("a.pas").read_bytes(), ["enroll", "--catalog", "a.pas"]
    assert "'p5/novel5'" in cli(*command, "--references", "second.zarr", fails=True)
    assert "unknown0" in cli(*command, "--remove", "unknwon0", fails=True)
    assert Path("a.pas").read_bytes() == original
    cli(*command, "--references", "second.zarr", "--remove", "unknown0", "--replace")
    cli("enroll", "--features", stores[0], "--references", stores[2], "--out", "b.pas")
    assert Path("a.pas").read_bytes() == Path("b.pas").read_bytes()


def test_examples_of_a_base_class_join_it(stores):
    examples = [((path[1].upper(),), row) for path, row in draw_photos("base", 2, 1, parents=[3])]
    classes = enroll_classes(stores[0], write_store("e.zarr", reference=examples)).describe()[
        "classes"
    ]
    assert len(classes) == PARENT_COUNT
    assert classes[3] == {"name": "base3", "parent": "p3", "kind": "base", "images": 32}


def test_two_single_examples_make_an_uncalibrated_catalog(cli):
    photos = [((f"={path[1]}",), row) for path, row in draw_photos("novel", 1, 0, parents=[0, 1])]
    write_store("e.zarr", reference=photos, query=photos)
    assert "too few images to calibrate" in cli("enroll", "--references", "e.zarr")
    rows = parse_csv(cli("predict", "--catalog", "catalog.pas", "--queries", "e.zarr"))
    assert [(r["class"], r["calibrated"], r["parent"], r["parent_confidence"]) for r in rows] == [
        (f"'=novel{p}", "no", "", "") for p in range(2)
    ]


def test_info_describes_a_catalog(catalog, cli):
    catalog.save("c.pas")
    assert json.loads(cli("info", "--catalog", "c.pas", "--json")) == catalog.describe()
    assert ["novel3", "p3", "novel", "5"] in map(
        str.split, cli("info", "--catalog", "c.pas").splitlines()
    )


def test_damaged_file_never_gives_other_results(catalog):
    catalog.save("c.pas")
    content, rows = Path("c.pas").read_bytes(), get_rows(draw_photos("base", 1, 2))
    expected, rejected_count = "".join(catalog.predict_embeddings(rows).iter_csv()), 0
    for offset in np.random.default_rng(0).integers(len(content), size=40):
        damaged = content[:offset] + bytes([content[offset] ^ 4]) + content[offset + 1 :]
        Path("d.pas").write_bytes(damaged if offset % 4 else content[:offset])
        try:
            assert "".join(Catalog("d.pas").predict_embeddings(rows).iter_csv()) == expected
        except DamagedStoreError:
            rejected_count += 1
    assert rejected_count > 35


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"version": 1', '"version": 2', "Upgrade PAS"), ("p3", "p9", "damaged")],
)
def test_edited_manifest_is_rejected(catalog, old, new, message):
    catalog.save("c.pas")
    with zipfile.ZipFile("c.pas") as source, zipfile.ZipFile("d.pas", "w") as target:
        for name in source.namelist():
            content = source.read(name)
            is_manifest = name == "catalog.json"
            target.writestr(
                name, content.replace(old.encode(), new.encode()) if is_manifest else content
            )
    with pytest.raises(PasError, match=message):
        Catalog("d.pas")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict --catalog c.pas --queries other.zarr", "not made by the same model"),
        ("predict --catalog c.pas --queries flat.zarr --known-parents", "has no effect"),
        ("predict --catalog c.pas --queries flat.zarr --classifier knn", "has no effect"),
        ("predict --catalog c.pas --queries flat.zarr --min-confidence 80", "from 0 to 1"),
        ("predict --catalog c.pas text.pas", "has no model"),
        ("predict --catalog c.pas", "Pass either"),
        ("predict --catalog text.pas --queries flat.zarr", "not a PAS catalog"),
        ("predict text.pas", "require --catalog"),
        ("enroll --catalog c.pas", "Name a change"),
        ("enroll --catalog c.pas --references flat.zarr", "no reference split"),
        ("enroll --catalog c.pas --validation flat.zarr", "no photo of the catalog's classes"),
        ("enroll --catalog c.pas --model other.onnx", "not the model"),
        ("enroll --features flat.zarr", "at least 2 classes"),
        ("enroll --features flat.zarr --out c.pas", "exists"),
    ],
)
def test_invalid_input_is_rejected(catalog, cli, command, message):
    catalog.save("c.pas")
    for name, digest in (("flat.zarr", "m"), ("other.zarr", "n")):
        write_store(name, digest, is_labelled=False, query=[((), np.ones(WIDTH))])
    Path("text.pas").write_text("program Hello;")
    Path("other.onnx").write_bytes(create_onnx_model("n", WIDTH))
    assert message in cli(*command.split(), fails=True)


def test_catalog_names_image_files(cli):
    rng, photos = np.random.default_rng(0), []
    for name, pattern in zip(("a", "b", "c"), rng.integers(0, 200, (3, 8, 8, 3)), strict=True):
        pixels = (pattern + rng.integers(0, 56, (6, 8, 8, 3))).astype(np.uint8)
        photos += [(("p", name), row) for row in compute_expected_embeddings(pixels[1:], WIDTH)]
        Path("photos").mkdir(exist_ok=True)
        Image.fromarray(pixels[0]).save("one.png" if name == "c" else f"photos/{name}.png")
    Path("m.onnx").write_bytes(create_onnx_model("m", WIDTH))
    cli("enroll", "--references", write_store("e.zarr", reference=photos), "--model", "m.onnx")
    Path("m.onnx").unlink()
    Path("photos/a-broken.jpg").write_text("?")
    command = ["predict", "--catalog", "catalog.pas", "photos", "one.png"]
    assert "a-broken.jpg" in cli.invoke(*command).stderr
    rows = parse_csv(cli(*command, "--skip-unreadable"))
    assert [(row["path"], row["class"], row["prediction_level"]) for row in rows] == [
        ("photos/a.png", "a", "class"),
        ("photos/b.png", "b", "class"),
        ("one.png", "c", "class"),
    ]
