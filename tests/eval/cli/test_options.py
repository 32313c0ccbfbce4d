"""Options that have no effect, their Python equivalents, and the output encoding."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pas_eval
from support import add_test_representation


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("all-way --shots 1 --shots 5", "--shots is given 2 times"),
        ("all-way --classifier knn --classifier=knn", "--classifier knn is given twice"),
        ("all-way --classifier knn --param neighbours=1 --param neighbours=2", "twice"),
        ("all-way --classifier knn(neighbours=1) --param neighbours=2", "set both"),
        ("all-way --replace", "--replace has no effect"),
        ("all-way --out store.zarr/zarr.json --replace", "belongs to a store"),
        ("predict --pool store.zarr", "--pool has no effect on prototype"),
        ("report r.json --seed 3", "no effect on saved records"),
        ("replay r.json --side b", "--side has no effect"),
    ],
)
def test_option_without_effect_is_rejected(arguments, message, cli):
    pas_eval.save(pas_eval.all_way(add_test_representation("store.zarr").store, runs=2), "r.json")
    assert message in cli(*arguments.split(), fails=True)


def test_functions_accept_the_text_that_commands_accept(store):
    actual = pas_eval.n_way(store, "good,noisy", shots="1, 5", max_parents="none", runs=9)
    expected = pas_eval.n_way(store, ["good", "noisy"], shots=[1, 5], max_parents=None, runs=9)
    assert actual.records() == expected.records()
    comparison = pas_eval.compare("good", "noisy", store, ways=None, runs=9, shots="1,all")
    pas_eval.save(comparison, "c.json")
    episode = pas_eval.replay(Path("c.json"), 3, store, side="b", shots="1")
    assert episode == pas_eval.replay(comparison.b, 3, shots=1)
    assert pas_eval.write_report(records="c.json").exists()
    assert [finding.damage for finding in pas_eval.verify(store)] == [None] * 3


def test_output_is_utf8_in_any_locale():
    np.savez(
        "e.npz", embedding=np.eye(2).repeat(4, 0) + np.eye(8, 2, -1) / 9, fine=[*"猫猫猫猫犬犬犬犬"]
    )
    pas_eval.import_embeddings("e.npz")
    command = [sys.executable, "-m", "pas_eval", "predict"]
    environment = {"PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(command, capture_output=True, env=os.environ | environment, check=True)
    assert "猫" in result.stdout.decode()
