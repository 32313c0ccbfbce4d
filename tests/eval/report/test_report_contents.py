"""What the report finds and shows: its sentences, confusions, map, training curves and files."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import expect

import pas_eval
from pas_eval.data import open_evaluation_data
from pas_eval.report.figures import COLOUR_COUNT, Plot, create_panel
from pas_eval.report.page import embedding_map, store_report
from pas_eval.report.page.pdf_files import save_plots
from pas_eval.report.page.record_report import build_record_report
from pas_eval.report.page.training_curves import build_training_section
from pas_store import Provenance, Store, add_representation
from pas_store.utils.errors import PasError
from support import (
    add_test_representation,
    build_layout_and_representation,
    create_arrays,
    normalize_rows,
)

DETAILS = {"loss_by_epoch": [3, 2, 1.5], "seconds": 4, "validation_by_epoch": [[2, 40], [3, 55]]}


def build_report(features, runs=20):
    builder = store_report.StoreReportBuilder(features, None, None, (), {"seed": 0, "runs": runs})
    return builder.build_report()


def get_section(report, title):
    (section,) = (section for section in report.sections if section.title == title)
    return section


def create_noisy_arrays(name, noise, seed=0, class_count=6, size=20):
    labels = np.repeat([f"c{c}" for c in range(class_count)], size)
    centres = np.random.default_rng(0).normal(size=(class_count, 8)).repeat(size, 0)
    references, queries = centres + noise * np.random.default_rng([1, seed]).normal(
        size=(2, *centres.shape)
    )
    return pas_eval.Arrays(references, labels, queries, labels, name=name)


def find_record_findings(*arrays):
    evaluation = pas_eval.all_way(arrays, shots=5, runs=50)
    return evaluation, build_record_report([evaluation]).findings


def test_findings_name_a_winner_only_on_a_verdict():
    good = create_noisy_arrays("good", 0.8)
    evaluation, findings = find_record_findings(create_noisy_arrays("bad", 3), good)
    best, difference = evaluation.get("good"), evaluation.get("good").mean - evaluation.get().mean
    assert findings == [
        "Scored on 6 novel classes with 120 queries (all-way, 50 runs). Chance is 16.7%.",
        f"At 5-shot, good beats the other method in a paired test, with {best.mean:.1f}% (95% "
        f"interval {best.ci95_images_low:.1f} to {best.ci95_images_high:.1f}).",
        f"In a paired test against bad at 5-shot, good (+{difference:.1f} points) is better.",
    ]
    evaluation, findings = find_record_findings(good, create_noisy_arrays("twin", 0.8, seed=1))
    assert evaluation.get("good").mean != evaluation.get("twin").mean
    assert findings[1].startswith("At 5-shot, no method beats all the others")
    assert findings[2].endswith("is undecided.")


def test_method_with_withheld_labels_is_not_the_winner(store):
    evaluation = pas_eval.all_way(store, shots=5, runs=20)
    results = [replace(r, saw_withheld=r.representation == "good") for r in evaluation]
    report = build_record_report([replace(evaluation, results=results)])
    assert report.findings[1].startswith("At 5-shot, noisy scores")
    assert "good was trained with the withheld" in report.warnings[0]


def test_records_with_the_same_episodes_share_a_table(store):
    prototype, euclidean, other_seed = (
        pas_eval.all_way(store, "good", shots=5, runs=5, **options)
        for options in ({}, {"classifier": "euclidean"}, {"seed": 1})
    )
    report = build_record_report([prototype, other_seed, euclidean])
    classifiers = [{s.classifier for s in section.tables[0].scores} for section in report.sections]
    assert classifiers == [{"prototype", "euclidean"}, {"prototype"}]


@pytest.mark.usefixtures("_skip_projection")
def test_confused_pairs_and_their_examples(store, monkeypatch):
    calls = Counter()

    def count_all_way(*arguments, **options):
        calls[options.get("classifier")] += 1
        return pas_eval.all_way(*arguments, **options)

    monkeypatch.setattr(store_report, "all_way", count_all_way)
    report = build_report(store)
    assert calls == {None: 1, "nn-ext": 1, "nn-ext-any": 1}
    pairs = get_section(report, "Confused classes").pairs
    breakdown = pas_eval.all_way(store, runs=20, breakdown=True).get("good", "novel", 5).breakdown
    rate, name, other_name = max(
        (rate, score.name, other_name)
        for score in breakdown.classes
        for other_name, rate in score.confused_with.items()
    )
    first, second = pairs[0]
    assert (first.error_rate, first.name, second.name) == (rate, name, other_name)
    assert f"“{name}” for “{other_name}”" in report.findings[-1]
    assert len({frozenset(side.name for side in pair) for pair in pairs}) == len(pairs) == 6

    arrays = create_arrays(noise=1.0)
    rows, is_reference = normalize_rows(arrays["embedding"]), arrays["split"] == "reference"
    own, other = normalize_rows(
        [rows[is_reference & (arrays["fine"] == c)].mean(0) for c in (name, other_name)]
    )
    is_query = (arrays["split"] == "query") & (arrays["fine"] == name)
    expected = arrays["id"][is_query][np.argsort(rows[is_query] @ (own - other))[:4]]
    assert first.example_ids == tuple(expected)


@pytest.mark.usefixtures("_skip_projection")
def test_standard_benchmark_opens_with_five_way_and_hides_validation_classes():
    layout, representation = build_layout_and_representation(
        create_arrays(noise=2, sizes={"base": 3, "coarse": 0, "reference": 10, "query": 10})
    )
    novel = layout.class_sets["novel"]
    class_sets = {"novel": novel[3:], "validation": novel[:3]}
    layout = replace(layout, class_sets=class_sets, source={"protocol": "standard"})
    add_representation("store.zarr", layout, "x", representation)
    page = pas_eval.write_report(runs=5).read_text("utf-8")
    assert "9 novel classes with 180 queries (5-way, 15 queries a class, one pool" in page
    assert page.index("<h2>5-way") < page.index("<h2>All-way")
    assert set(re.findall(r"p\dc\d", page)) == {layout.taxonomy.names[c] for c in novel[3:]}
    assert "--images DIR" in page
    assert "<li><bdi>query/" in page


@pytest.mark.usefixtures("_skip_projection")
def test_many_methods_without_parents_are_all_tabulated_but_not_all_plotted():
    arrays = [create_noisy_arrays(f"m{i}", 4 - i / 4, class_count=3, size=6) for i in range(12)]
    report = build_report(arrays, runs=5)
    section = get_section(report, "All-way")
    assert len(section.tables[0].rows) == 12
    labels = [text.get_text() for text in section.plots[0].figure.legends[0].texts]
    assert (len(labels), labels[0], labels[-1]) == (COLOUR_COUNT, "m0", "m11")
    assert report.omissions.keys() == {"5-way", "Extending the references"}
    assert "parent" not in " ".join(report.findings)


def test_map_is_bounded_and_separates_classes(monkeypatch):
    data = open_evaluation_data(create_noisy_arrays("x", 0.01, class_count=1000, size=26))
    classes = data.build_classes(one_pool=False)
    rows = data.representations[0].read_embeddings("query", False)[:52]
    first, second = np.split(embedding_map.project_rows(rows, 0), 2)
    assert np.linalg.norm(first.mean(0) - second.mean(0)) > 3 * first.std(0).max()
    with pytest.raises(PasError, match="4 distinct embeddings"):
        embedding_map.project_rows(np.ones((9, 3), np.float32), 0)

    monkeypatch.setattr(embedding_map, "project_rows", lambda rows, seed: rows[:, :2])
    section = embedding_map.build_map_section(data, classes, "novel", data.representations, 0)
    assert "500 queries of 20 of the 1,000 novel classes" in section.paragraphs[0]
    assert [len(line.get_xdata()) for line in section.plots[0].figure.axes[0].lines] == [25] * 20


def test_training_curves_have_a_line_for_each_seed():
    for name, details in {"a": DETAILS, "b": {"loss_by_epoch": [9, None]}, "c": {}}.items():
        add_test_representation("s.zarr", name, provenance=Provenance("pas", details=details))
    groups = [("a", "b"), ("c",)]
    loss, validation = (
        plot.figure.axes[0].lines
        for plot in build_training_section(Store("s.zarr"), groups, groups).plots
    )
    assert loss[0].get_xydata().tolist() == [[1, 3], [2, 2], [3, 1.5]]
    assert [line.get_color() for line in loss] == ["C0", "C0"]
    assert [line.get_xydata().tolist() for line in validation] == [DETAILS["validation_by_epoch"]]
    with pytest.raises(PasError, match="No representation has a training log"):
        build_training_section(Store("s.zarr"), [("c",)], [("c",)])


def test_pdf_names_are_safe_and_distinct(caplog):
    with create_panel("猫 $a_") as (figure, _):
        plots = [Plot("../Map 猫", figure), Plot("map", Figure())]
    save_plots(plots, "plots", "r")
    assert sorted(path.name for path in Path("plots").iterdir()) == ["r-map-2.pdf", "r-map.pdf"]
    assert b"/Type3" not in Path("plots/r-map.pdf").read_bytes()
    assert ["font.family" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--plots .", "report-old.pdf exists"),
        ("--plots report-old.pdf", "--plots report-old.pdf is not a directory"),
        ("--plots absent/plots", "--plots absent/plots is not a directory"),
        ("--images absent", "no directory at absent"),
        ("--runs 0", "runs must be between"),
    ],
)
def test_invalid_option_is_rejected(store, cli, arguments, expected):
    Path("report-old.pdf").touch()
    assert expected in cli("report", "--features", store.path, *arguments.split(), fails=True)
    assert not Path("report.html").exists()


@pytest.mark.usefixtures("_skip_projection")
def test_page_shows_images_and_fits_a_phone(cli, open_page):
    arrays = create_arrays(parents=1, noise=3)
    arrays["id"] = np.array(
        [str(Path(f"{index}.png").absolute()) for index in range(len(arrays["id"]))]
    )
    for path in arrays["id"][arrays["split"] == "query"]:
        Image.new("RGB", (8, 8), "red").save(path)
    provenance = Provenance("pas", details=DETAILS)
    add_test_representation("store.zarr", "x" * 60, arrays, provenance=provenance)
    cli("report", "--runs", 5, "--plots", "plots")
    html = Path("report.html").read_text("utf-8")
    assert Path.cwd().name not in html
    tab = open_page(html)
    tab.set_viewport_size({"width": 360, "height": 700})
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    expect(tab.locator("#findings li").nth(1)).to_be_in_viewport()
    expect(tab.locator(".confusion .photo[role=img]")).to_have_count(3 * 2 * 4)
    expect(tab.locator("svg")).to_have_count(len(list(Path("plots").glob("report-*.pdf"))))
    assert Path("plots/report-validation-accuracy.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("class_count", "query_count", "expected"),
    [(60, 7200, 1000), (600, 7200, 100), (60, 72_000, 100)],
)
def test_extension_runs_are_limited_on_large_tasks(class_count, query_count, expected):
    assert store_report.limit_extension_runs(1000, class_count, query_count) == expected


def test_extension_table_pairs_all_classifiers_on_the_limited_runs(store, monkeypatch):
    monkeypatch.setattr(store_report, "_LARGE_TASK_PAIR_COUNT", 0)
    report = store_report.StoreReportBuilder(store, None, None, (), {"seed": 0}).build_report()
    (table,) = get_section(report, "Extending the references").tables
    assert "100 runs" in table.text()
    assert {score.classifier for score in table.scores} == {"prototype", "nn-ext", "nn-ext-any"}
