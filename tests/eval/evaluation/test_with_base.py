"""`--with-base`: base and novel classes compete in one task."""

import json
from pathlib import Path

import numpy as np
import pytest

import pas_eval
from pas_eval.classifiers.classifier import Classifier, ClassifierPipeline
from pas_eval.data import open_evaluation_data
from pas_store import PasError, Provenance, Store, Visibility
from support import (
    HEADLESS_CLASSIFIERS,
    add_test_representation,
    compute_expected_accuracy,
    create_arrays,
    select_rows,
)

SIZES = {"base": 15, "coarse": 6, "reference": 8, "query": 7}
ARRAYS = create_arrays(noise=1.5, sizes=SIZES)
OTHER_ARRAYS = create_arrays(seed=1, sizes=SIZES)
BASE_NAMES = ["p0c0", "p1c0", "p2c0", "p3c0"]
IS_POOL = np.isin(ARRAYS["split"], ["base", "coarse"])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "s.zarr"
    add_test_representation(path, "frozen", ARRAYS, provenance=Provenance("embed"))
    return add_test_representation(path, "pas", OTHER_ARRAYS, provenance=Provenance("pas")).store


def compute_expected_scores(arrays, reference_ids, query_ids):
    """Return the base, novel and harmonic accuracies of nearest prototypes, in float64."""

    def group_rows(ids, is_included=lambda name: True):
        mask = np.isin(arrays["id"], ids)
        return [
            arrays["embedding"][mask & (arrays["fine"] == name) & is_included(name)]
            for name in np.unique(arrays["fine"])
        ]

    references = group_rows(reference_ids)
    base = compute_expected_accuracy(references, group_rows(query_ids, BASE_NAMES.__contains__))
    novel = compute_expected_accuracy(
        references, group_rows(query_ids, lambda name: name not in BASE_NAMES)
    )
    return base, novel, 2 * base * novel / (base + novel)


def list_episode_ids(episode):
    reference_ids = [image_id for ids in episode.references.values() for image_id in ids]
    return reference_ids, [query.id for query in episode.queries]


def classify_by_prototype(references, labels, queries):
    prototypes = np.stack([references[labels == c].mean(0) for c in np.unique(labels)])
    return queries @ (prototypes / np.linalg.norm(prototypes, axis=1, keepdims=True)).T


@pytest.mark.parametrize("classifier", ["prototype", classify_by_prototype])
@pytest.mark.parametrize("shots", [2, "all"])
def test_scores_match_numpy(classifier, shots, study):
    output = pas_eval.all_way(
        study, "frozen", classifier=classifier, shots=shots, runs=3, with_base=True
    )
    expected = []
    for run in range(output.get().runs):
        episode = pas_eval.replay(output, run, classes="harmonic", classifier=classifier)
        expected.append(compute_expected_scores(ARRAYS, *list_episode_ids(episode)))
        assert episode.accuracy == pytest.approx(expected[-1][2])
        base_episode = pas_eval.replay(output, run, classes="base", classifier=classifier)
        assert base_episode.accuracy == pytest.approx(expected[-1][0])
        for name, ids in episode.references.items():
            assert len(ids) == (12 if name in BASE_NAMES else {"all": 8}.get(shots, shots))
    base, novel, _ = np.mean(expected, 0)
    assert {result.classes: result.mean for result in output} == pytest.approx(
        {"base": base, "novel": novel, "harmonic": 2 * base * novel / (base + novel)}
    )
    assert all(r.ci95_images_low < r.mean < r.ci95_images_high for r in output)


def test_novel_references_equal_those_without_base(study):
    expected, actual = (
        pas_eval.replay(pas_eval.all_way(study, shots=2, runs=4, with_base=flag), 3).references
        for flag in (False, True)
    )
    assert {name: actual[name] for name in expected} == expected


def test_held_out_rows_are_fixed_and_leave_references_and_pool(study):
    query_ids = []
    for name, seed in (("frozen", 0), ("pas", 1)):
        output = pas_eval.all_way(study, name, shots=1, runs=1, seed=seed, with_base=True)
        reference_ids, _ = list_episode_ids(pas_eval.replay(output))
        query_ids.append(sorted(set(study.ids("base").tolist()) - set(reference_ids)))
        assert len(query_ids[-1]) == 12
        if name == "frozen":
            assert sorted(list_episode_ids(pas_eval.replay(output))[1]) == query_ids[0]
    assert query_ids[0] == query_ids[1]
    (reader,) = open_evaluation_data(study, "pas", with_base=True).representations
    is_kept = ~np.isin(study.ids("base").tolist(), query_ids[0])
    base, coarse = reader.iter_pools(False)
    assert np.array_equal(base.features, study["pas"].embeddings("base")[is_kept])
    assert len(coarse.features) == study.splits["coarse"]


def test_model_trained_on_base_queries_has_only_its_novel_score(study, caplog):
    output = pas_eval.all_way(study, shots="all", with_base=True)
    reference_ids, query_ids = list_episode_ids(pas_eval.replay(output, classes="harmonic"))
    expected = compute_expected_scores(OTHER_ARRAYS, reference_ids, query_ids)[1]
    actual = {r.classes: r.mean for r in output if r.representation == "pas"}
    assert actual == pytest.approx({"novel": expected})
    assert "pas has no base or harmonic score, because it was trained on 12 of" in caplog.text


@pytest.mark.parametrize("classifier", HEADLESS_CLASSIFIERS)
def test_every_classifier_replays_its_scores(classifier, study):
    output = pas_eval.all_way(
        study,
        "frozen",
        classifier=classifier,
        shots=2,
        runs=3,
        with_base=True,
        image_intervals=False,
    )
    queries = pas_eval.replay(output, 2, classes="harmonic").queries
    for name, is_base in (("base", True), ("novel", False)):
        hits = [q.truth == q.prediction for q in queries if (q.truth in BASE_NAMES) == is_base]
        assert output.get(classes=name).scores.runs[2, 0] == pytest.approx(np.mean(hits))


def test_breakdown_counts_siblings_of_both_sets(study):
    fast, slow = (
        pas_eval.all_way(study, "frozen", classifier=c, shots="all", with_base=True, breakdown=True)
        for c in ("prototype", classify_by_prototype)
    )
    queries = pas_eval.replay(fast, classes="base").queries
    is_sibling = [q.truth != q.prediction and q.truth[:2] == q.prediction[:2] for q in queries]
    breakdown = fast.get(classes="base").breakdown
    assert [score.name for score in breakdown.classes] == BASE_NAMES
    assert breakdown.errors_inside_parent == pytest.approx(100 * np.mean(is_sibling))
    assert [result.breakdown for result in fast] == [result.breakdown for result in slow]


def write_two_stores(reference_id):
    """Write a pool, and a store that has 2 of each base class's rows as unlabelled queries."""
    arrays = {key: column.copy() for key, column in ARRAYS.items()}
    is_later = (arrays["split"] == "base") & np.char.endswith(arrays["id"], "1")
    arrays["split"][is_later] = "query"
    arrays["split"][arrays["id"] == reference_id] = "reference"
    is_pool = np.isin(arrays["split"], ["base", "coarse"])
    add_test_representation("pool.zarr", arrays=select_rows(arrays, is_pool), model_digest="m")
    columns = arrays | {key: np.where(is_later, "", arrays[key]) for key in ("fine", "coarse")}
    np.savez("new.npz", **select_rows(columns, ~is_pool))
    pas_eval.import_embeddings("new.npz", "new.zarr", model_digest="m")
    return arrays


@pytest.mark.parametrize("reference_id", ["", "base/p1c0/3"])
def test_later_photos_of_base_classes_are_the_base_queries(reference_id):
    arrays = write_two_stores(reference_id)
    output = pas_eval.all_way("new.zarr", pool="pool.zarr", shots="all", with_base=True)
    expected = compute_expected_scores(
        arrays,
        arrays["id"][np.isin(arrays["split"], ["base", "reference"])],
        arrays["id"][arrays["split"] == "query"],
    )
    assert [result.mean for result in output] == pytest.approx(expected)
    assert len(output.protocol.classes) == 16
    assert output.protocol.holdout_fraction is None
    assert [result.trained_queries for result in output] == [0, 0, 0]


def test_classifier_receives_base_class_of_each_scored_class():
    write_two_stores("base/p1c0/3")
    observed = {}

    class Recorder(Classifier):
        name = "recorder"

        def prepare(self, features, seed):
            observed["reader"] = features
            return ClassifierPipeline(self.fit)

        def compute_scores(self, support, queries):
            observed["classes"] = support.classes
            return support.compute_means() @ queries.mT

    output = pas_eval.all_way(
        "new.zarr", pool="pool.zarr", classifier=Recorder(), shots=1, runs=1, with_base=True
    )
    names, pool_names = output.protocol.classes.names, Store("pool.zarr").taxonomy.names
    actual = [pool_names[c] if c >= 0 else None for c in observed["reader"].base_class_indices]
    assert actual == [name if name in BASE_NAMES else None for name in names]
    assert observed["classes"][0].tolist() == list(range(16))


def test_class_with_base_name_and_other_parent_stays_novel():
    add_test_representation("pool.zarr", arrays=select_rows(ARRAYS, IS_POOL), model_digest="m")
    arrays = select_rows(ARRAYS, ~IS_POOL)
    arrays["coarse"] = np.where(arrays["fine"] == "p0c1", "p9", arrays["coarse"])
    arrays["fine"] = np.where(arrays["fine"] == "p0c1", "p0c0", arrays["fine"])
    add_test_representation("new.zarr", arrays=arrays, model_digest="m")
    classes = pas_eval.all_way(
        "new.zarr", pool="pool.zarr", runs=1, with_base=True
    ).protocol.classes
    assert [classes.names[c] for c in classes.sets["base"]] == ["p0/p0c0", *BASE_NAMES[1:]]
    assert len(classes.sets["novel"]) == 12


def test_query_that_is_a_base_row_counts_as_copy():
    add_test_representation("pool.zarr", arrays=select_rows(ARRAYS, IS_POOL), model_digest="m")
    arrays = select_rows(ARRAYS, ~IS_POOL | (ARRAYS["id"] == "base/p2c0/4"))
    arrays["split"][arrays["split"] == "base"] = "query"
    add_test_representation("new.zarr", arrays=arrays, model_digest="m")
    output = pas_eval.all_way("new.zarr", pool="pool.zarr", shots=1, runs=1, with_base=True)
    assert [result.copied_queries for result in output] == [1, 0, 1]


def test_hidden_base_labels_are_not_references():
    provenance = Provenance("import")
    full = add_test_representation("s.zarr", "full", ARRAYS, provenance=provenance).store
    is_visible = np.array(["p0c0" not in i and i[-1] != "2" for i in full.ids("base").tolist()])
    visibility = {"base": Visibility(np.ones(60, bool), is_visible, np.ones(60, bool))}
    add_test_representation(
        "s.zarr", "ablated", ARRAYS, visibility=visibility, provenance=provenance
    )
    (_, all_query_ids), (reference_ids, query_ids) = (
        list_episode_ids(
            pas_eval.replay(pas_eval.all_way("s.zarr", name, shots=1, runs=1, with_base=True))
        )
        for name in ("full", "ablated")
    )
    assert query_ids == [image_id for image_id in all_query_ids if "p0c0" not in image_id]
    expected_ids = set(full.ids("base")[is_visible].tolist()) - set(query_ids)
    assert {i for i in reference_ids if i.startswith("base")} == expected_ids
    with pytest.raises(PasError, match="equal base labels"):
        pas_eval.compare("full", "ablated", "s.zarr", with_base=True)


def test_arrays_take_base_classes_from_first_pool():
    base, references, queries = (
        select_rows(ARRAYS, ARRAYS["split"] == split) for split in ("base", "reference", "query")
    )
    features = pas_eval.Arrays(
        references["embedding"],
        references["fine"],
        queries["embedding"],
        queries["fine"],
        pools=[(base["embedding"], base["coarse"], base["fine"])],
    )
    output = pas_eval.all_way(features, shots="all", with_base=True)
    episode = pas_eval.replay(output, features=features, classes="base")
    is_held_out = np.isin([f"base/{row}" for row in range(60)], list_episode_ids(episode)[1])
    expected = compute_expected_scores(
        ARRAYS,
        [*references["id"], *base["id"][~is_held_out]],
        [*queries["id"], *base["id"][is_held_out]],
    )
    assert [result.mean for result in output] == pytest.approx(expected)


def test_harmonic_bounds_follow_components_when_novel_accuracy_is_zero():
    base = np.eye(4)[np.arange(60) % 2] + np.random.default_rng(0).normal(0, 0.1, (60, 4))
    labels = np.arange(60) % 2
    features = pas_eval.Arrays(
        np.eye(4)[[2, 2]], [2, 2], base[:8] + 0.1, [2] * 8, pools=[(base, [None] * 60, labels)]
    )
    base, novel, harmonic = pas_eval.all_way(features, shots="all", with_base=True)
    assert (base.mean, novel.mean, harmonic.mean, harmonic.ci95_images_low) == (100, 0, 0, 0)
    high = novel.ci95_images_high
    assert harmonic.ci95_images_high == pytest.approx(200 * high / (100 + high))


@pytest.mark.parametrize("command", ["all-way --breakdown", "compare frozen pas"])
def test_command_output_round_trips(command, study, cli):
    arguments = *command.split(), "--features", study.path, "--with-base", "--runs", 5
    records = json.loads(cli(*arguments, "--json", "--out", "r.json"))
    expected = {"novel"} if "compare" in command else {"base", "novel", "harmonic"}
    assert {record["classes"] for record in records} == expected
    for loaded, record in zip(pas_eval.load("r.json").records(), records, strict=True):
        for key in ("breakdown", "settings"):
            assert loaded.pop(key, None) == record.pop(key, None)
        assert loaded == pytest.approx(record)
    text = cli(*arguments, "--out", "r.csv")
    assert "A model that was trained on a base query has only a novel score." in text
    assert "a held-out 20% of the base rows" in text
    cli("report", "r.json")
    assert "Scored on 12 novel classes" in Path("report.html").read_text("utf-8")


def test_invalid_combinations_are_rejected(study, cli):
    add_test_representation("new.zarr", arrays=select_rows(ARRAYS, ~IS_POOL))
    assert "--pool" in cli("all-way", "--with-base", "--features", "new.zarr", fails=True)
    options = "--with-base", "--features", study.path
    assert "--exact" in cli("all-way", "--exact", *options, fails=True)
    assert "--ways" in cli("compare", "frozen", "pas", "--ways", 3, *options, fails=True)
    assert "at most 8" in cli("all-way", "--shots", 9, *options, fails=True)
