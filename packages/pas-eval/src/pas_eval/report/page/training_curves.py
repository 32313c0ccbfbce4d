"""The loss and the validation accuracy of each epoch, from the provenance in a store."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pas_eval.evaluation.compare import format_group_name
from pas_eval.report.figures import Plot, add_legend, create_panel
from pas_eval.report.page.content import Section
from pas_eval.report.page.selection import Group
from pas_eval.report.table import Table
from pas_eval.scoring.scores import Doubles
from pas_store.reader import Store
from pas_store.utils.errors import PasError

_MAX_MARKER_COUNT = 20


@dataclass(frozen=True)
class TrainingLog:
    """One model's curves, as (points, 2) arrays of epoch and value."""

    loss: Doubles
    validation: Doubles
    seconds: float | None

    @classmethod
    def from_details(cls, name: str, details: Mapping[str, Any]) -> Self:
        """Parse the `Provenance.details` of the representation `name`."""
        try:
            curves = (
                list(enumerate(details.get("loss_by_epoch") or (), 1)),
                details.get("validation_by_epoch") or [],
            )
            loss, validation = (np.array(c, float).reshape(len(c), 2) for c in curves)
            seconds = details.get("seconds")
            return cls(loss, validation, None if seconds is None else float(seconds))
        except (TypeError, ValueError) as error:
            raise PasError(
                f"In the provenance of {name!r}, loss_by_epoch must be a list of numbers, "
                "validation_by_epoch a list of [epoch, accuracy], and seconds a number."
            ) from error


def build_training_section(
    store: Store, groups: Sequence[Group], plotted_groups: Sequence[Group]
) -> Section:
    """Tabulate the training of `groups`, and plot that of `plotted_groups`, coloured by index."""
    names = [name for group in groups for name in group]
    logs = {name: TrainingLog.from_details(name, store[name].provenance.details) for name in names}
    if not (logs := {name: log for name, log in logs.items() if len(log.loss)}):
        raise PasError("No representation has a training log. `pas-train fit` stores one.")
    section = Section("Training", ["Each line is one training seed."])
    curve_getters: dict[tuple[str, str], Callable[[TrainingLog], Doubles]] = {
        ("Training loss", "loss"): lambda log: log.loss,
        ("Validation accuracy", "accuracy (%)"): lambda log: log.validation,
    }
    for (title, axis), get_curve in curve_getters.items():
        curves = {name: curve for name, log in logs.items() if len(curve := get_curve(log))}
        if any(name in curves for group in plotted_groups for name in group):
            section.plots.append(_plot_curves(title, axis, curves, plotted_groups))
    section.paragraphs[0] += " Methods minimise different losses, so a lower one is not better."
    if any(len(log.validation) for log in logs.values()):
        section.paragraphs[0] += " The validation classes are in no other part of this page."
    section.details["Epochs and training time"] = [_build_training_table(logs)]
    return section


def _plot_curves(
    title: str, axis: str, curves: Mapping[str, Doubles], groups: Sequence[Group]
) -> Plot:
    handles: dict[str, Line2D] = {}
    with create_panel(title) as (figure, panel):
        for index, group in enumerate(groups):
            for curve in (curves[name] for name in group if name in curves):
                marker = "o" if len(curve) <= _MAX_MARKER_COUNT else ""
                (handles[format_group_name(group)],) = panel.plot(
                    *curve.T, color=f"C{index}", linewidth=1.2, marker=marker, markersize=3
                )
        panel.set(xlabel="epoch", ylabel=axis)
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        panel.grid(axis="y", alpha=0.3)
        add_legend(figure, list(handles.values()), list(handles))
    return Plot(title, figure)


def _build_training_table(logs: Mapping[str, TrainingLog]) -> Table:
    rows = [
        [
            name,
            f"{len(log.loss):,}",
            "-" if log.seconds is None else f"{log.seconds:,.1f}",
            f"{log.loss[-1, 1]:.3f}",
        ]
        for name, log in logs.items()
    ]
    return Table("Training", ["representation", "epochs", "seconds", "last loss"], rows)
