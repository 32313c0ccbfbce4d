"""One table of several methods."""

import csv
import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import t as student_t

import pas_eval
from pas_eval.evaluation.compare import compute_differences
from pas_store import PasError, Provenance
from support import ROWS_PER_CLASS, add_test_representation, create_arrays

SIZES = ROWS_PER_CLASS | {"base": 15}
OPTIONS = {"runs": 20, "classes": "novel", "shots": [1, 5]}


@pytest.fixture(scope="module")
def seed_store(tmp_path_factory):
    """Three seeds of "a", whose accuracies differ, and "b", which is much worse."""
    path = tmp_path_factory.mktemp("seeds") / "s.zarr"
    for seed, noise in enumerate([1.2, 1.3, 1.4]):
        arrays = create_arrays(seed, noise=noise, sizes=SIZES)
        add_test_representation(path, f"a{seed}", arrays, provenance=Provenance("a", seed))
    return add_test_representation(path, "b", create_arrays(7, noise=6, sizes=SIZES)).store


def list_best(table):
    return [(s.representation, s.classifier, s.shots) for s in table.scores if s.is_best]


def test_seeds_are_averaged_with_an_interval_that_covers_them(seed_store):
    evaluation = pas_eval.all_way(seed_store, **OPTIONS)
    table = pas_eval.build_score_table(evaluation)
    assert [row[0] for row in table.rows] == ["a0 (3 seeds)", "b"]
    means = [evaluation.get(f"a{seed}", shots=1).mean for seed in range(3)]
    averaged, _, single, _ = table.scores
    assert (averaged.seed_count, averaged.mean) == (3, pytest.approx(np.mean(means)))
    assert averaged.ci95_images > 1.96 * np.std(means, ddof=1) / 3**0.5
    assert single.ci95_images == pytest.approx(evaluation.get("b", shots=1).ci95_images)
    separate = [pas_eval.all_way(seed_store, name, **OPTIONS) for name in evaluation.origins]
    assert pas_eval.build_score_table([*separate, evaluation]).scores == table.scores


def test_interval_is_students_if_only_the_seeds_vary(seed_store):
    evaluation = pas_eval.all_way(seed_store, "a0,a1,a2", **OPTIONS | {"shots": 1})
    means = [0.4, 0.5, 0.6]
    results = [
        replace(r, scores=replace(r.scores, runs=np.full((20, 3), m), hits=m * r.scores.attempts))
        for r, m in zip(evaluation, means, strict=True)
    ]
    (score,) = pas_eval.build_score_table(replace(evaluation, results=results)).scores
    assert score.ci95_images == pytest.approx(100 * student_t.ppf(0.975, 2) * 0.1 / 3**0.5)


def test_best_is_bold_only_if_it_exceeds_every_other_method(seed_store):
    evaluation = pas_eval.all_way(seed_store, "a0,b", **OPTIONS)
    table = pas_eval.build_score_table(evaluation)
    assert list_best(table) == [("a0", "prototype", 1), ("a0", "prototype", 5)]
    cell = table.rows[0][3]
    assert f"* {cell}" in table.text()
    assert f"| **{cell}** |" in table.markdown()
    assert f"<strong>{cell}</strong>" in table.html()
    assert rf"\textbf{{{cell.replace('±', r'$\pm$')}}}" in table.latex()
    similar = pas_eval.all_way(seed_store, "a0", classifier="euclidean", **OPTIONS)
    assert not list_best(pas_eval.build_score_table([evaluation, similar]))
    assert not list_best(pas_eval.build_score_table(pas_eval.all_way(seed_store, "b", **OPTIONS)))


def test_model_that_saw_withheld_labels_is_marked_and_not_compared(seed_store):
    upper, good, noisy = (pas_eval.all_way(seed_store, n, **OPTIONS) for n in ("a0", "a1", "b"))
    upper = replace(upper, origins={"a0": replace(upper.origins["a0"], method="upper-bound")})
    upper = replace(upper, results=[replace(r, saw_withheld=True, mean=99) for r in upper])
    table = pas_eval.build_score_table([upper, good, noisy])
    assert [row[2] for row in table.rows] == ["I W", "I", "I"]
    assert list_best(table) == [("a1", "prototype", 1), ("a1", "prototype", 5)]


def test_margin_grows_with_the_number_of_scores(store):
    evaluation = pas_eval.all_way(store, **OPTIONS | {"shots": 1})
    good, noisy = evaluation

    def is_bold(difference):
        runs = noisy.scores.runs + (good.mean - noisy.mean - difference) / 100
        shifted = replace(
            noisy, mean=good.mean - difference, scores=replace(noisy.scores, runs=runs)
        )
        table = pas_eval.build_score_table(replace(evaluation, results=[good, shifted]))
        return table.scores[0].is_best

    uncorrected, corrected = (
        compute_differences(evaluation, ["good"], evaluation, ["noisy"], count)[0].margin
        for count in (1, 2)
    )
    assert uncorrected < 0.99 * corrected
    assert [is_bold(factor * corrected) for factor in (0.99, 1.01)] == [False, True]


def test_repeated_classifier_prints_one_table_on_the_same_episodes(store, cli):
    Path("idea.py").write_text(
        "def classify(references, labels, queries):\n"
        "    return queries @ references[labels.argsort()].T[:, :: len(labels) // 3]\n"
    )
    specs = ["prototype", "knn", "nn-ext", "bd-cspn", "idea.py:classify"]
    options = ["--features", store.path, "--representation", "good", "--runs", 9, "--ways", 3]
    arguments = ["n-way", *options, *(f"--classifier={s}" for s in specs), "--param=neighbours=2"]
    lines = cli(*arguments, "--out", "r.json").splitlines()
    assert lines[4] == "novel: 12 classes, 84 queries, chance 33.3%"
    table = pas_eval.build_score_table("r.json")
    assert lines == table.text().splitlines()
    assert [row[2] for row in table.rows] == ["I", "I", "I P C", "T", "T?"]
    records = json.loads(cli(*arguments, "--json"))
    single = cli("n-way", *options, "--classifier", "nn-ext(neighbours=2)", "--json")
    assert records[4:6] == json.loads(single)
    assert records[2]["settings"] == {"neighbours": 2}
    for index, spec in enumerate(specs):
        expected = pas_eval.load("r.json").evaluations[index].get().scores.runs[4, 0]
        assert pas_eval.replay("r.json", 4, classifier=spec).accuracy == pytest.approx(
            100 * expected
        )


def test_base_novel_and_harmonic_scores_share_one_chance_level():
    row_counts = {"base": 15, "coarse": 6, "reference": 8, "query": 7}
    for seed in range(2):
        provenance, arrays = Provenance("embed", seed), create_arrays(seed=seed, sizes=row_counts)
        store = add_test_representation("s.zarr", f"a{seed}", arrays, provenance=provenance).store
    options = {"with_base": True, "shots": 1, "runs": 9}
    output = pas_eval.evaluate_classifiers(["prototype"], store, **options)
    scores = pas_eval.build_score_table(output).scores
    sizes = [(s.classes, s.class_count, s.chance) for s in scores]
    assert sizes == [("base", 4, 6.25), ("novel", 12, 6.25), ("harmonic", 16, 6.25)]
    assert all(s.ci95_images_low < s.mean < s.ci95_images_high for s in scores)


def test_rows_show_only_the_settings_that_distinguish_them(store):
    specs = ["nn-ext(neighbours=1)", "nn-ext(neighbours=2)", "ridge"]
    output = pas_eval.evaluate_classifiers(specs, store, "good", **OPTIONS)
    assert [row[1] for row in pas_eval.build_score_table(output).rows] == specs


def test_dataframe_and_csv_have_a_row_for_each_score(seed_store, cli):
    pas_eval.save(pas_eval.all_way(seed_store, runs=9), "r.json")
    frame = pas_eval.build_score_table("r.json").to_pandas()
    assert len(frame) == 2 * 9
    sizes = frame.groupby("classes")[["class_count", "query_count", "chance"]].first()
    assert sizes.loc["novel-seen"].tolist() == [8, 56, 12.5]
    records = json.loads(cli("table", "r.json", "--format", "json", "--out", "t.csv"))
    rows = list(csv.DictReader(Path("t.csv").read_text("utf-8-sig").splitlines()))
    assert [float(row["mean"]) for row in rows] == [r["mean"] for r in records]
    assert frame["mean"].tolist() == [r["mean"] for r in records]


@pytest.fixture
def special_table():
    labels = np.arange(4).repeat(9)
    rows = np.eye(4)[labels] + np.random.default_rng(0).normal(0, 0.3, (2, 36, 4))
    sets = {"<i>set_1</i> & 5%": range(4)}
    arrays = [
        pas_eval.Arrays(rows[0], labels, queries, labels, class_sets=sets, name=name)
        for name, queries in ((r"=[x]\input{a}_#|*", rows[1]), ("<b>~^$", -rows[1]))
    ]
    return pas_eval.build_score_table(pas_eval.all_way(arrays, runs=9))


def test_every_format_escapes_names(special_table):
    assert r"={[}x{]}\textbackslash{}input\{a\}\_\#\textbar{}{*} &" in special_table.latex()
    assert r"| *\<i\>set\_1\</i\> \& 5%: 4 classes" in special_table.markdown()
    assert not any(tag in special_table.html() for tag in ("<i>", "<b>"))
    special_table.save("t.csv")
    assert "\n'=[x]" in Path("t.csv").read_text("utf-8-sig")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_without_packages(special_table):
    document = (
        rf"\documentclass{{article}}\begin{{document}}{special_table.latex()}\end{{document}}"
    )
    Path("t.tex").write_text(document, "utf-8")
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [({"seed": 1}, r"differ in seed \(0 and 1\)"), ({"runs": 9}, r"differ in runs \(20 and 9\)")],
)
def test_results_on_other_episodes_are_rejected(options, message, store):
    results = [pas_eval.all_way(store, **OPTIONS | changes) for changes in ({}, options)]
    with pytest.raises(PasError, match=message):
        pas_eval.build_score_table(results)


def test_perfect_score_has_an_informative_interval(seed_store):
    evaluation = pas_eval.all_way(seed_store, "a0", **OPTIONS | {"shots": "all"})
    scores = evaluation.get().scores
    scores = replace(scores, runs=np.ones((1, 3)), hits=scores.attempts.astype(float))
    perfect = replace(evaluation, results=[replace(evaluation.get(), mean=100, scores=scores)])
    (score,) = pas_eval.build_score_table(perfect).scores
    assert 70 < score.ci95_images_low < 96


def test_other_tables_give_their_size_and_chance(store, cli):
    options = "--features", store.path, "--runs", 5
    note = "novel-unseen: 4 classes, 28 queries, chance 25%."
    assert cli("all-way", "--breakdown", *options).count(note) == 6
    assert note in cli("compare", "good", "noisy", *options)
