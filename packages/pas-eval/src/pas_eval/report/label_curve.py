"""The table and the plot of accuracy against labels spent."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pas_eval.report.table import Table
from pas_store.partitioning import group_by

if TYPE_CHECKING:
    from pas_eval.curation.label_curve import CurvePoint

PLOT_SUFFIXES = (".svg", ".pdf", ".png")


def build_curve_table(points: "Sequence[CurvePoint]") -> Table:
    """Build a row for each budget."""
    rows_by_budget = group_by(points, lambda point: point.labels)
    headings = [
        f"{point.selection}, {point.classifier}" for point in rows_by_budget[points[0].labels]
    ]
    rows = [
        [
            f"{budget:,}",
            *(f"{p.mean:.1f}" + ("" if p.ci95 is None else f" ± {p.ci95:.1f}") for p in row),
            " / ".join(f"{point.classes_found:.0f}" for point in row[:2]),
        ]
        for budget, row in rows_by_budget.items()
    ]
    title = f"Per-class accuracy (%) on {points[0].classes:,} classes, {points[0].representation}"
    notes = [
        f"±: the 95% interval over {points[-1].runs} random selections, for these images.",
        "Classes found: those that got a label, chosen / random. The others score 0.",
    ]
    return Table(title, ["labels", *headings, "classes found"], rows, notes, text_columns=())


def plot_curve(points: "Sequence[CurvePoint]", suffix: str) -> bytes:
    """Return the plot as a file with one of `PLOT_SUFFIXES`."""
    import io

    from matplotlib.figure import Figure

    from pas_eval.report.figures import LINE_STYLE, apply_style

    with apply_style():
        panel = (figure := Figure((6, 3.6), layout="constrained")).subplots()
        for name, line in group_by(points, lambda p: f"{p.selection}, {p.classifier}").items():
            budgets, means, errors = zip(
                *((p.labels, p.mean, p.ci95 or 0) for p in line), strict=True
            )
            panel.errorbar(budgets, means, errors, label=name, **LINE_STYLE)
        panel.set(xscale="log", xlabel="labels", ylabel="per-class accuracy (%)")
        panel.set_xticks(budgets, list(map(str, budgets)))
        panel.minorticks_off()
        panel.grid(axis="y", alpha=0.3)
        panel.legend(frameon=False)
        figure.savefig(file := io.BytesIO(), format=suffix.lower().removeprefix("."), dpi=150)
    return file.getvalue()
