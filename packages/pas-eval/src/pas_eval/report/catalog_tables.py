"""The tables that describe a catalog."""

from typing import Any

from pas_eval.report.table import Table

_CONTENT_NAMES = {
    "novel": "novel classes",
    "both": "base and novel classes",
    "base": "base classes",
}


def build_catalog_summary(title: str, catalog: dict[str, Any]) -> Table:
    """Build the table of accuracy for a result of `Catalog.describe`."""
    rows, notes = [], []
    for kind, estimate in catalog["estimates"].items():
        if counts := [entry["images"] for entry in catalog["classes"] if entry["kind"] == kind]:
            cells = ["-", "-"]
            if estimate:
                cells = [
                    f"{estimate['mean']:.1f}",
                    "{ci95_low:.0f} to {ci95_high:.0f}".format(**estimate),
                ]
            if kind == "base" and catalog["is_trained_on_base"]:
                notes.append("The base classes have no estimate: the model was trained on them.")
            elif (tested_count := estimate["classes"] if estimate else 0) < len(counts):
                notes.append(
                    f"The estimate leaves out {len(counts) - tested_count:,} of the {kind} "
                    "classes: it needs 2 dissimilar images of a class."
                )
            rows.append([kind, f"{len(counts):,}", f"{sum(counts):,}", *cells])
    notes.append(
        "Accuracy is per class, with all classes competing, on held-out groups of similar images."
    )
    if catalog["coarse_content"]:
        content = _CONTENT_NAMES[catalog["coarse_content"]]
        notes.append(f"The {catalog['coarse_images']:,} coarse images look like {content}.")
    if validation := catalog["validation"]:
        notes += _describe_validation(validation)
    else:
        notes.append(
            "Later photos often score lower. To measure and calibrate on some, pass --validation."
        )
    if not catalog["calibrated"]:
        notes.append("There are too few images to calibrate the confidence.")
    if not catalog["has_model"]:
        notes.append(
            "It has no model, so it names stored embeddings (--queries) but not image files."
        )
    headings = ["classes", "count", "images", "accuracy (%)", "95% interval"]
    title = f"{title}: format {catalog['version']}, representation {catalog['representation']}"
    return Table(title, headings, rows, notes)


def build_class_table(catalog: dict[str, Any]) -> Table:
    """Build the list of classes for a result of `Catalog.describe`."""
    rows = [[c["name"], c["parent"], c["kind"], f"{c['images']:,}"] for c in catalog["classes"]]
    return Table("Classes", ["class", "parent", "kind", "images"], rows, text_columns=(0, 1, 2))


def _describe_validation(validation: dict[str, Any]) -> list[str]:
    def format_answers(level: str) -> str:
        count, accuracy = validation[f"answered_as_{level}"], validation[f"{level}_accuracy"]
        return f"{count:,} get a {level}" + (f" ({accuracy:.1f}% correct)" if count else "")

    photo_count, unknown_count = validation["photos"], validation["unknown_photos"]
    accuracy = "-" if validation["accuracy"] is None else f"{validation['accuracy']:.1f}%"
    unanswered_count = (
        photo_count - validation["answered_as_class"] - validation["answered_as_parent"]
    )
    return [
        f"Validation: {accuracy} correct on {photo_count - unknown_count:,} photos of its classes."
        + f" {unknown_count:,} more are of other classes." * bool(unknown_count),
        f"At a confidence of {validation['min_confidence']:g}, {format_answers('class')}, "
        f"{format_answers('parent')} and {unanswered_count:,} are unknown.",
    ]
