"""`verify` detects corruption, and corrupt data is never scored."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import pas_eval
from pas_store import PasError
from support import add_test_representation, create_arrays, flip_middle_bit

STORE = Path("store.zarr")


def is_damage_detected():
    try:
        return any(finding.damage for finding in pas_eval.verify())
    except PasError:
        return True


def compute_records():
    try:
        return pas_eval.all_way(classifier="nn-ext", shots=1, runs=3).records()
    except PasError:
        return None


def truncate_file(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


@pytest.mark.parametrize(
    "damage",
    [
        flip_middle_bit,
        *(pytest.param(x, marks=pytest.mark.slow) for x in (Path.unlink, truncate_file)),
    ],
)
def test_damage_to_any_file_is_detected(damage):
    add_test_representation(STORE, arrays=create_arrays(parents=2), head={"scale": np.array(2.0)})
    expected = compute_records()
    assert expected
    assert not is_damage_detected()
    for file in [file for file in STORE.rglob("*") if file.is_file()]:
        original = file.read_bytes()
        damage(file)
        # A flipped bit in an array's metadata may change nothing that is read.
        assert is_damage_detected() or (damage, file.name) == (flip_middle_bit, "zarr.json"), file
        assert compute_records() in (None, expected), file
        file.write_bytes(original)


@pytest.mark.parametrize("node", ["", "representations/x", "representations/x/query/embedding"])
@pytest.mark.parametrize("value", [None, 0, "x", [0, 0], {}, float("nan")])
def test_metadata_edit_is_detected_or_harmless(node, value):
    add_test_representation(STORE, arrays=create_arrays(parents=2))
    expected, file = compute_records(), STORE / node / "zarr.json"
    original = json.loads(file.read_text())
    edits = [original | {key: value} for key in original if value != original[key]]
    attribute_edits = [
        original | {"attributes": original["attributes"] | {key: value}}
        for key, old_value in original["attributes"].items()
        if value != old_value
    ]
    for edit in [value, *edits, *attribute_edits]:
        file.write_text(json.dumps(edit))
        assert is_damage_detected() or (
            edit not in attribute_edits and compute_records() == expected
        ), edit


def test_verify_reports_each_damaged_part(cli):
    Path("store.zarr.models").mkdir()
    for name in "abcd":
        add_test_representation(STORE, name, model_file=f"{name}.pt")
        with zipfile.ZipFile(f"store.zarr.models/{name}.pt", "w") as model:
            model.writestr("weights", bytes(1000))
    assert cli("verify").count(": valid.\n") == 5
    flip_middle_bit(STORE / "representations/b/base/embedding/c/0/0")
    flip_middle_bit(Path("store.zarr.models/c.pt"))
    Path("store.zarr.models/d.pt").unlink()
    result = cli.invoke("verify")
    assert (result.exit_code, result.stderr) == (
        1,
        "Error: store.zarr has damage in 2 of its 5 parts.\n",
    )
    _, a, b, c, d = result.stdout.splitlines()
    assert (a, "base/embedding" in b, "c.pt is damaged" in c) == ("a: valid.", True, True)
    assert d.startswith("d: valid.")
    assert "d.pt is absent" in d
    findings = json.loads(cli.invoke("verify", "--json").stdout)
    assert [finding["representation"] for finding in findings if finding["damage"]] == ["b", "c"]


def test_missing_representations_directory_is_reported(cli):
    add_test_representation(STORE)
    shutil.rmtree(STORE / "representations")
    assert "representations directory is missing" in cli("verify", fails=True)


@pytest.mark.parametrize("command", ["verify", "info", "all-way", "predict", "report"])
def test_newer_store_version_is_rejected(cli, command):
    add_test_representation(STORE)
    root = STORE / "zarr.json"
    root.write_text(root.read_text().replace('"version": 1', '"version": 2'))
    assert "format version 2" in cli(command, fails=True)
