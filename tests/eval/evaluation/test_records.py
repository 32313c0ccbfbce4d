"""Saving, loading and replaying records."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import pas_eval
from pas_store import PasError, Provenance
from support import HEADLESS_CLASSIFIERS, add_test_representation, create_arrays


@pytest.mark.parametrize(
    "function",
    [
        lambda s: pas_eval.all_way(s, runs=9, exact=True, breakdown=True),
        lambda s: pas_eval.n_way(s, runs=9, queries=2, one_pool=True),
        lambda s: pas_eval.compare("good", "noisy:nn-ext", s, runs=9),
    ],
)
def test_record_round_trips(function, store):
    output = function(store)
    pas_eval.save(output, "r.json")
    for loaded, original in zip(pas_eval.load("r.json").records(), output.records(), strict=True):
        for key in ("breakdown", "settings"):
            assert loaded.pop(key, None) == original.pop(key, None)
        assert loaded == pytest.approx(original)
    text = Path("r.json").read_text()
    assert all(part in text for part in (store.digest, store["good"].digest, np.__version__))


@pytest.mark.parametrize("classifier", HEADLESS_CLASSIFIERS)
@pytest.mark.parametrize("protocol", ["all-way", "n-way", "n-way --queries 4 --one-pool"])
def test_replay_reproduces_scored_episode(protocol, classifier, store, cli):
    options = ["--classifier", classifier, "--runs", 30, "--out", "r.json"]
    cli(*protocol.split(), "--features", store.path, *options)
    results = json.loads(Path("r.json").read_text())["results"]
    result = next(r for r in results if (r["representation"], r["shots"]) == ("noisy", 5))
    selection = ["--representation", "noisy", "--shots", 5, "--run", 21]
    episode = json.loads(cli("replay", "r.json", *selection, "--json"))
    assert episode["accuracy"] == pytest.approx(result["scores"]["runs"][21])
    for name, ids in episode["references"].items():
        assert [image_id.split("/")[1] for image_id in ids] == [name] * 5
    assert all(query["id"].split("/")[1] == query["truth"] for query in episode["queries"])
    assert f"{episode['accuracy']:.2f}%" in cli("replay", "r.json", *selection)


def test_replay_selects_either_side_of_comparison(store, cli):
    cli(
        "compare", "noisy", "noisy:nn-ext", "--features", store.path, "--runs", 2, "--out", "r.json"
    )
    for side in "ab":
        expected = json.loads(Path("r.json").read_text())[side]["results"][0]["scores"]["runs"][0]
        episode = json.loads(cli("replay", "r.json", "--side", side, "--json"))
        assert episode["accuracy"] == pytest.approx(expected)


def test_replay_rejects_changed_embeddings(store):
    shutil.copytree(store.path, "s.zarr")
    output = pas_eval.all_way("s.zarr", runs=2)
    add_test_representation("s.zarr", "good", create_arrays(seed=5), replace=True)
    with pytest.raises(PasError, match="digest differs"):
        pas_eval.replay(output, 0)
    assert pas_eval.replay(output, 0, store).accuracy == pytest.approx(
        100 * output.get().scores.runs[0, 0]
    )


def test_records_and_reports_contain_no_absolute_path(tmp_path, cli):
    settings = {"recipe": {"backbone": str(tmp_path / "start.pt")}}
    store = add_test_representation(
        tmp_path / "data/s.zarr", provenance=Provenance("pas", 0, settings)
    ).store.path
    Path("no_op.py").write_text("def transform(features, file=None):\n    return features\n")
    plugin = "--classifier", f"{tmp_path}/no_op.py:transform", "--param", f"file={tmp_path}/w.npy"
    Path("results").mkdir()
    for name in ("r.json", "r.md", "r.csv"):
        cli("all-way", "--features", store, "--runs", 5, *plugin, "--out", f"results/{name}")
    cli("report", "--features", store, "--out", "results/store.html")
    cli("report", tmp_path / "results/r.json", "--out", "results/record.html")
    for file in Path("results").iterdir():
        assert tmp_path.name not in file.read_text("utf-8"), file
    assert "Accuracy" in cli("replay", "results/r.json", *plugin)
