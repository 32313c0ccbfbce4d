"""Reads CIFAR-100-CL's split as a table, and writes a part of it for `fit --split`."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import pas_train

type Row = dict[str, str]


def read_split_rows(data: Path | None, split_seed: int = 0) -> list[Row]:
    with TemporaryDirectory() as directory:
        path = Path(directory, "split.csv")
        options = {"benchmark": "cifar100-cl", "data": data, "split_seed": split_seed}
        pas_train.export_split(path, quiet=True, **options)
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))


def write_split_rows(path: Path, rows: list[Row]) -> None:
    path.write_text("id,split\n" + "".join(f"{row['id']},{row['split']}\n" for row in rows))
