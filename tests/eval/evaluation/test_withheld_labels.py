"""Every score of a representation that was trained with withheld labels is marked."""

import csv
import json
from pathlib import Path

import pytest

import pas_eval
from pas_store import Provenance
from support import add_test_representation, create_arrays

NOTE = "upper-bound was trained with the withheld fine labels of the coarse split."


@pytest.fixture(autouse=True)
def _create_store():
    add_test_representation("store.zarr", "baseline", provenance=Provenance("baseline", 0))
    provenance = Provenance("upper-bound", 0)
    add_test_representation(
        "store.zarr", "upper-bound", create_arrays(seed=1), provenance=provenance, saw_withheld=True
    )


@pytest.mark.parametrize("command", ["all-way", "n-way"])
def test_results_are_marked_in_table_json_and_csv(command, cli):
    assert cli(command, "--runs", 3).count("withheld") == 1
    assert NOTE in cli(command, "--runs", 3, "--out", "r.csv")
    assert "withheld" not in cli(command, "--runs", 3, "--representation", "baseline")
    records = json.loads(cli(command, "--runs", 3, "--json"))
    actual = {(record["representation"], record["saw_withheld"]) for record in records}
    assert actual == {("baseline", False), ("upper-bound", True)}
    with Path("r.csv").open(encoding="utf-8-sig", newline="") as file:
        actual = [row["saw_withheld"] for row in csv.DictReader(file)]
    assert actual == [str(record["saw_withheld"]) for record in records]


@pytest.mark.parametrize("sides", [("upper-bound", "baseline"), ("baseline", "upper-bound")])
def test_comparison_marks_the_side(sides, cli):
    assert NOTE in cli("compare", *sides, "--runs", 3, "--out", "c.json")
    actual = {(d.saw_withheld_a, d.saw_withheld_b) for d in pas_eval.load("c.json")}
    assert actual == {tuple(side == "upper-bound" for side in sides)}


def test_paper_tables_have_the_note():
    assert [NOTE in paper_table.notes for paper_table in pas_eval.paper_tables()] == [True] * 3


def test_record_keeps_the_flag_and_loads_without_it():
    pas_eval.save(pas_eval.all_way(representations="upper-bound", runs=3), "r.json")
    assert all(result.saw_withheld for result in pas_eval.load("r.json"))
    record = json.loads(Path("r.json").read_text())
    for result in record["results"]:
        del result["saw_withheld"]
    Path("r.json").write_text(json.dumps(record))
    assert not any(result.saw_withheld for result in pas_eval.load("r.json"))
