"""The tables that describe a store."""

from typing import Any

from pas_eval.report.table import Table


def build_store_tables(store: dict[str, Any]) -> list[Table]:
    """Build the tables for a result of `info`."""
    source = "".join(f", {key.replace('_', ' ')} {value}" for key, value in store["source"].items())
    sets = ", ".join(f"{count:,} {name}" for name, count in store["class_sets"].items())
    splits = Table(
        f"{store['path']}: format {store['version']}, digest {store['digest'][:12]}{source}",
        ["split", "rows", "classes", "parents", "smallest class", "largest class"],
        [
            [name, *(f"{count:,}" if count else "-" for count in split.values())]
            for name, split in store["splits"].items()
        ],
        [f"Class sets: {sets or 'none'}."],
    )
    rows = []
    for name, stored in store["representations"].items():
        provenance = stored["provenance"]
        recipe = provenance["settings"].get("recipe", {})
        cells = [
            provenance["method"],
            recipe.get("backbone"),
            recipe.get("epochs"),
            provenance["seed"],
        ]
        cells += [stored["width"], " ".join(stored["splits"])]
        rows.append([name, *("-" if cell is None else str(cell) for cell in cells)])
    headings = ["name", "method", "backbone", "epochs", "seed", "width", "splits"]
    return [splits, Table("Representations", headings, rows, text_columns=(0, 1, 2, 6))]
