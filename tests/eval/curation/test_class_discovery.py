import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pas_eval
from pas_eval.curation import discovery_result, parent_clustering
from pas_eval.curation.clustering_accuracy import ClusteringScore, score_clusters
from pas_store import (
    Embeddings,
    Layout,
    PasError,
    Provenance,
    Representation,
    Visibility,
    add_representation,
)
from support import add_test_representation

WIDTH = 32
SIZES = {"one": [60], "three": [150, 40, 15]}


def create_rows(sizes_by_parent, split="coarse", noise=0.1):
    """Return (id, split, path, embedding) rows. The mean of a parent's class `c` is axis `c`."""
    rng = np.random.default_rng(split == "base")
    return [
        (f"{split}/{parent}/c{c}/{i}.png", split, (parent, f"c{c}"), embedding)
        for parent, sizes in sizes_by_parent.items()
        for c, size in enumerate(sizes)
        for i, embedding in enumerate(rng.normal(np.eye(WIDTH)[c], noise, (size, WIDTH)))
    ]


def write_store(rows, path="store.zarr", has_withheld=True, **fields):
    ids, splits, paths, embeddings = zip(*rows, strict=True)
    fine = [
        path if path[0] and (has_withheld or split == "base") else ()
        for split, path in zip(splits, paths, strict=True)
    ]
    parents = [path[:1] if path[0] else () for path in paths]
    layout, indices = Layout.from_rows(ids, splits, fine, parents, ranks=("parent", "class"))
    features = Embeddings.from_raw(np.array(embeddings), "a test")
    by_split = {split: features.take(split_rows) for split, split_rows in indices.items()}
    representation = Representation(by_split, Provenance("test"), **fields)
    return add_representation(path, layout, "x", representation).store


def list_sizes(discovery):
    return [(cluster.parent, cluster.cluster, cluster.size) for cluster in discovery.clusters]


def test_finds_one_class_and_unequal_classes_without_a_base_split():
    discovery = pas_eval.discover_classes(write_store(create_rows(SIZES)))
    expected = [("one", 1, 60), ("three", 1, 150), ("three", 2, 40), ("three", 3, 15)]
    assert list_sizes(discovery) == expected
    assert discovery.score == ClusteringScore(100, 265, 4)
    assert [cluster.is_reliable for cluster in discovery.clusters] == [False, True, True, True]
    assert [c.stability for c in discovery.clusters] == pytest.approx([1] * 4, abs=0.02)
    assert discovery.sibling_separation is None
    assert discovery.notes[1].endswith("does not separate: 'one'.")
    assert discovery.notes[2].startswith("No parent has two base classes")


@pytest.mark.parametrize("noise", [0.1, 0.2], ids=["disconnected", "connected"])
def test_finds_many_classes_among_images_with_no_parent(noise):
    discovery = pas_eval.discover_classes(write_store(create_rows({"": [40] * 12}, noise=noise)))
    assert [cluster.parent for cluster in discovery.clusters] == [""] * 12
    assert all(abs(cluster.size - 40) <= 3 for cluster in discovery.clusters)
    assert discovery.score is None


def test_typical_images_are_nearest_to_the_cluster_mean():
    store = write_store(create_rows({"p": [50]}))
    rows = store["x"].embeddings("coarse")
    expected = store.ids("coarse")[np.argsort(-rows @ rows.mean(0))[:8]].tolist()
    assert list(pas_eval.discover_classes(store).clusters[0].typical_ids) == expected


def test_names_only_the_clusters_of_a_base_class_of_the_same_parent():
    rows = create_rows({"a": [80, 70, 60], "b": [50]}) + create_rows({"a": [40, 40]}, "base")
    discovery = pas_eval.discover_classes(write_store(rows, has_withheld=False))
    assert [cluster.base_class for cluster in discovery.clusters] == ["c0", "c1", "", ""]
    assert discovery.sibling_separation == pytest.approx(1)


def test_no_cluster_is_distinct_if_base_siblings_are_not_separated():
    rows = create_rows({"a": [60, 60]}) + create_rows({"b": [100, 100]}, "base", noise=10)
    discovery = pas_eval.discover_classes(write_store(rows))
    assert discovery.sibling_separation == pytest.approx(0, abs=0.1)
    assert [(c.stability, c.is_reliable) for c in discovery.clusters] == [(1, False)] * 2
    assert discovery.notes[1].startswith("No cluster is marked distinct")


def test_representation_trained_on_withheld_labels_has_no_clustering_score():
    store = add_test_representation("s.zarr", saw_withheld=True).store
    assert store.withheld() is not None
    assert pas_eval.discover_classes(store, "x").score is None


def test_arbitrary_arcs_of_a_circle_are_not_distinct():
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    rows = [(str(a), "coarse", ("p", "c"), (np.cos(a), np.sin(a))) for a in angles]
    discovery = pas_eval.discover_classes(write_store(rows))
    assert len(discovery.clusters) > 1
    assert discovery.notes[1] == "No distinct clusters in: 'p'."


def test_withheld_labels_id_text_and_threads_do_not_change_the_clusters():
    rows = sorted(create_rows({"a": [60] * 3, "b": [60] * 3}, noise=0.27), key=lambda row: row[0])
    anonymous_rows = [(f"{index:04}", *row[1:]) for index, row in enumerate(rows)]
    expected = pas_eval.discover_classes(write_store(rows), threads=1)
    actual = pas_eval.discover_classes(write_store(anonymous_rows, "b.zarr", False), threads=2)
    assert len(expected.clusters) > 2
    assert actual.cluster_indices.tolist() == expected.cluster_indices.tolist()
    assert [c.stability for c in actual.clusters] == [c.stability for c in expected.clusters]
    assert actual.score is None


@pytest.mark.parametrize("noise", [0, 1], ids=["identical", "random"])
def test_row_order_does_not_leak_labels(noise):
    embeddings = np.random.default_rng(0).normal(1, noise, (200, WIDTH))
    rows = [
        (*row[:3], embedding)
        for row, embedding in zip(create_rows({"p": [100, 100]}), embeddings, strict=True)
    ]
    assert pas_eval.discover_classes(write_store(rows)).score.accuracy == 50


def test_rows_outside_the_sample_are_assigned_in_blocks(monkeypatch):
    monkeypatch.setattr(parent_clustering, "_PARENT_SAMPLE_SIZE", 120)
    monkeypatch.setattr(parent_clustering, "_ROWS_PER_BLOCK", 64)
    discovery = pas_eval.discover_classes(write_store(create_rows({"p": [100, 300, 200]})))
    assert list_sizes(discovery) == [("p", 1, 300), ("p", 2, 200), ("p", 3, 100)]
    assert discovery.score.accuracy == 100


def test_crowded_sample_is_subdivided(monkeypatch):
    # Each of 5 groups has 2 classes. A sample of 75 has too few of either to fill a neighbour list.
    rows = [
        (key, split, path, embedding + 3 * np.eye(WIDTH)[20 + int(path[1][1:]) // 2])
        for key, split, path, embedding in create_rows({"p": [30] * 10}, noise=0.05)
    ]
    store = write_store(rows)
    monkeypatch.setattr(parent_clustering, "_PARENT_SAMPLE_SIZE", 75)
    discovery = pas_eval.discover_classes(store)
    assert list_sizes(discovery) == [("p", number, 30) for number in range(1, 11)]
    assert discovery.score.accuracy == 100
    monkeypatch.setattr(parent_clustering, "_MIN_COUNT_TO_SUBDIVIDE", 100)
    assert len(pas_eval.discover_classes(store).clusters) == 5


def test_tiny_parents_have_one_cluster():
    sizes = {"a": [1], "b": [1, 1], "c": [6, 5]}
    discovery = pas_eval.discover_classes(write_store(create_rows(sizes)))
    assert list_sizes(discovery) == [("a", 1, 1), ("b", 1, 2), ("c", 1, 11)]


def test_hidden_images_are_left_out_and_hidden_parents_are_unknown():
    rows = create_rows({"a": [30], "b": [40, 20], "c": [25]})
    is_image_visible = (np.arange(115) >= 30) & ((np.arange(115) < 70) | (np.arange(115) >= 90))
    visibility = Visibility(is_image_visible, np.zeros(115, bool), np.arange(115) < 90)
    store = write_store(rows, visibility={"coarse": visibility})
    discovery = pas_eval.discover_classes(store)
    assert list_sizes(discovery) == [("", 1, 25), ("b", 1, 40)]
    assert discovery.ids.tolist() == store.ids("coarse")[is_image_visible].tolist()
    assert discovery.cluster_indices.tolist() == [1] * 40 + [0] * 25


def test_rejects_a_representation_that_hides_every_image():
    visibility = Visibility(*np.zeros((3, 5), bool))
    store = write_store(create_rows({"a": [5]}), visibility={"coarse": visibility})
    with pytest.raises(PasError, match="hides every coarse image"):
        pas_eval.discover_classes(store)


def test_accuracy_matches_one_to_one_within_each_parent():
    # Greedy matching would give 3 correct in the first parent, and majority voting 5.
    first = np.array([0, 0, 0, 0, 0, 1, 1, 1]), np.array([7, 7, 7, 8, 8, 7, 7, -1])
    second = np.array([0, 1, 2]), np.array([7, 7, 7])
    assert score_clusters([first, second]) == ClusteringScore(50, 10, 3)


def test_command_writes_csv_and_html(cli, monkeypatch):
    monkeypatch.setattr(discovery_result, "_ROWS_PER_CHUNK", 7)
    rows = create_rows({"=p": [20, 30]})
    write_store(rows)
    for image_id, *_ in rows:
        (path := Path("photos", image_id)).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(path)
    table = cli("discover", "--out", "c.csv", "--html", "c.html", "--images", "photos")
    expected = [[key, "'=p", {"c0": "2", "c1": "1"}[path[1]]] for key, _, path, _ in rows]
    actual = list(csv.reader(Path("c.csv").read_text("utf-8-sig").splitlines()))
    assert actual == [["id", "parent", "cluster"], *sorted(expected)]
    assert table.splitlines()[4].split()[:6] == ["=p", "1", "30", "1.00", "yes", "-"]
    page = Path("c.html").read_text("utf-8")
    assert "Clustering accuracy: 100.0%" in page
    assert "data:image/" in page
    record = json.loads(cli("discover", "--json", "--html", "c.html", "--replace"))
    assert record["score"] == {"accuracy": 100, "image_count": 50, "class_count": 2}
    assert [cluster["size"] for cluster in record["clusters"]] == [30, 20]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out c.txt", "must end in one of: .csv"),
        ("--out c.csv --html old.html", "old.html exists"),
        ("--out c.csv --html c.html --images absent", "no directory at absent"),
        ("--images .", "--images has no effect"),
        ("--replace", "--replace has no effect"),
        ("--seed -1", "seed must be between"),
        ("--threads 0", "threads must be between"),
        ("--out c.csv", "has no coarse images"),
    ],
)
def test_command_rejects_bad_input(cli, options, message):
    write_store(create_rows({"p": [2]}, "base"))
    Path("old.html").touch()
    assert message in cli("discover", *options.split(), fails=True)
    assert not Path("c.csv").exists()


def test_reaches_the_target_accuracy_on_cifar(real_data):
    stored = pas_eval.import_embeddings(real_data / "cifar100-embeddings/resnet18.npz")
    score = pas_eval.discover_classes(stored.store).score
    assert (score.image_count, score.class_count) == (14_400, 40)
    assert score.accuracy >= 75
