"""`--pool`: the scoring commands read the base and coarse splits from another store."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import pas_eval
from pas_eval.data import open_evaluation_data
from pas_store import PasError
from support import add_test_representation, create_arrays, select_rows

ARRAYS = create_arrays(width=48)
IS_POOL = np.isin(ARRAYS["split"], ["base", "coarse"])
TWO_STORES = "--features", "new.zarr", "--pool", "pool.zarr"


@pytest.fixture(autouse=True)
def write_stores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_test_representation("pool.zarr", "y", select_rows(ARRAYS, IS_POOL), model_digest="m")
    add_test_representation("new.zarr", "x", select_rows(ARRAYS, ~IS_POOL), model_digest="m")


@pytest.mark.parametrize(
    "command",
    [
        "all-way --classifier nn-ext",
        "all-way --with-base",
        "n-way --classifier simpleshot",
        "compare x:nn-ext x:prototype",
    ],
)
def test_two_stores_score_like_one(command, cli):
    add_test_representation("both.zarr", "x", ARRAYS)
    arguments = *command.split(), "--runs", 5, "--shots", 2, "--json"
    actual = json.loads(cli(*arguments, *TWO_STORES))
    expected = json.loads(cli(*arguments, "--features", "both.zarr"))
    key = "difference" if "compare" in command else "mean"
    expected_values = [r[key] for r in expected if "seen" not in r["classes"]]
    assert [record[key] for record in actual] == pytest.approx(expected_values)


def test_scored_images_are_removed_from_pool():
    is_leaked = np.isin(ARRAYS["id"], ["query/p0c1/0", "reference/p1c2/3"])
    arrays = select_rows(ARRAYS, IS_POOL | is_leaked)
    is_leaked = is_leaked[IS_POOL | is_leaked]
    arrays["split"][is_leaked] = ["base", "coarse"]
    arrays["id"][is_leaked] = ["a", "b"]
    arrays["embedding"][is_leaked] *= 1 + np.random.default_rng(0).normal(0, 0.01, (2, 48))
    add_test_representation("leaky.zarr", "y", arrays, model_digest="m")
    actual, expected = (
        open_evaluation_data("new.zarr", pool=pool).representations[0].iter_pools(False)
        for pool in ("leaky.zarr", "pool.zarr")
    )
    for actual_pool, expected_pool in zip(actual, expected, strict=True):
        assert np.array_equal(actual_pool.features, expected_pool.features)


def test_record_finds_and_verifies_pool(tmp_path, cli):
    Path("results").mkdir()
    options = "--classifier", "nn-ext", "--runs", 3, "--out", "results/r.json"
    cli("all-way", "--features", "new.zarr", "--pool", tmp_path / "pool.zarr", *options)
    text = Path("results/r.json").read_text()
    record = json.loads(text)
    assert tmp_path.name not in text
    assert record["pool"]["path_from_record"] == "../pool.zarr"
    command = "replay", "results/r.json", "--run", 2, "--json"
    expected = record["results"][0]["scores"]["runs"][2]
    assert json.loads(cli(*command))["accuracy"] == pytest.approx(expected)
    shutil.move("pool.zarr", "moved.zarr")
    assert "--pool" in cli(*command, fails=True)
    assert json.loads(cli(*command, "--pool", "moved.zarr"))["accuracy"] == pytest.approx(expected)
    changed_arrays = select_rows(create_arrays(seed=1, width=48), IS_POOL)
    add_test_representation("moved.zarr", "y", changed_arrays, replace=True, model_digest="m")
    assert "digest differs" in cli(*command, "--pool", "moved.zarr", fails=True)


def test_pool_without_effect_is_rejected(cli):
    for command in ("all-way", "n-way", "compare x:ridge x:prototype"):
        assert "--pool has no effect" in cli(*command.split(), *TWO_STORES, fails=True)
    cli("all-way", "--features", "new.zarr", "--runs", 2, "--out", "r.json")
    assert "pool" not in json.loads(Path("r.json").read_text())
    for command in ("replay", "report"):
        assert "no effect" in cli(command, "r.json", "--pool", "pool.zarr", fails=True)
    with pytest.raises(PasError, match=r"Arrays\.pools"):
        pas_eval.all_way(pas_eval.Arrays(np.eye(2), [0, 1]), pool="pool.zarr")


def test_representation_without_match_is_skipped_unless_named(cli):
    add_test_representation("new.zarr", "z", select_rows(ARRAYS, ~IS_POOL), model_digest="other")
    command = "all-way", *TWO_STORES, "--with-base", "--runs", 2, "--json"
    assert {record["representation"] for record in json.loads(cli(*command))} == {"x"}
    assert "'z'" in cli(*command, "--representation", "x,z", fails=True)
    assert "same model" in cli(*command, "--representation", "z", fails=True)


def test_report_extends_references_from_pool(cli):
    cli("report", *TWO_STORES)
    assert "nn-ext-any (inductive)" in Path("report.html").read_text("utf-8")
