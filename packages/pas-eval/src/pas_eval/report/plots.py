"""Plots of accuracy: against the number of shots, and along an ablation."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pas_eval.evaluation.method_scores import MethodScore, compute_method_scores
from pas_eval.evaluation.results import Evaluation
from pas_eval.report.figures import LINE_STYLE, Plot, add_legend, apply_style, create_panel
from pas_eval.report.series import Series
from pas_eval.scoring.scores import Task
from pas_store.partitioning import group_by

_ACCURACY_LABEL = "accuracy (%), with 95% interval"


def plot_accuracy_by_shots(evaluation: Evaluation) -> str:
    """Return an `svg` element with a panel per class set, and a line per method."""
    scores_by_set = group_by(compute_method_scores([evaluation]), lambda score: score.classes)
    with apply_style():
        figure = Figure((9.5, 3.2), layout="constrained")
        panels = figure.subplots(1, len(scores_by_set), sharey=True, squeeze=False)[0]
        for panel, (class_set, scores) in zip(panels, scores_by_set.items(), strict=True):
            panel.set_title(class_set)
            labels = _draw_shot_curves(panel, scores)
        panels[0].set_ylabel(_ACCURACY_LABEL)
        figure.legend(panels[0].containers, labels, loc="outside right upper")
    return Plot("accuracy by shots", figure).render_svg()


def build_shot_plots(scores: Sequence[MethodScore], protocol_name: str) -> list[Plot]:
    """Build a plot for each class set of `scores`, with a line per method."""
    plots = []
    for class_set, set_scores in group_by(scores, lambda score: score.classes).items():
        first = set_scores[0]
        title = f"{protocol_name}, {class_set}, chance {first.chance:.3g}%"
        with create_panel(title) as (figure, panel):
            labels = _draw_shot_curves(panel, set_scores)
            panel.set_ylabel(_ACCURACY_LABEL)
            add_legend(figure, panel.containers, labels)
        plots.append(Plot(f"{protocol_name} {class_set} accuracy by shots", figure))
    return plots


def build_series_plots(series: Series, evaluation: Evaluation, protocol_name: str) -> list[Plot]:
    """Build a plot of the accuracy on the first class set along `series` for each shot count."""
    scores: dict[tuple[str, Task], MethodScore] = {
        (score.representation, (score.classes, score.shots)): score
        for score in compute_method_scores([evaluation])
    }
    plots = []
    for task in (task for task in evaluation.tasks if task[0] == evaluation.tasks[0][0]):
        task_name = f"{task[0]}, {protocol_name} {task[1]}-shot"
        with create_panel(series.title) as (figure, panel):
            _draw_line(panel, series.positions, [scores.get((g[0], task)) for g in series.groups])
            panel.set_xticks(series.positions, series.labels)
            panel.set(xlabel=series.axis, ylabel=f"{task_name}\n{_ACCURACY_LABEL}")
            panel.grid(axis="y", alpha=0.3)
        plots.append(Plot(f"{series.title} {task_name}", figure))
    return plots


def format_method_name(score: MethodScore, scores: Sequence[MethodScore]) -> str:
    """Name the method of `score`, with its classifier if `scores` have several."""
    has_other_classifier = any(other.classifier != score.classifier for other in scores)
    name = score.representation + f":{score.classifier}" * has_other_classifier
    return name + f" ({score.seed_count} seeds)" * (score.seed_count > 1)


def _draw_shot_curves(panel: Axes, scores: Sequence[MethodScore]) -> list[str]:
    """Draw a line for each method of one class set's `scores`, and return their labels."""
    shot_counts = sorted({s.shots for s in scores}, key=lambda k: math.inf if k == "all" else k)
    positions, labels = range(len(shot_counts)), []
    for method_scores in group_by(scores, lambda s: (s.representation, s.classifier)).values():
        scores_by_shots = {score.shots: score for score in method_scores}
        _draw_line(panel, positions, [scores_by_shots.get(shots) for shots in shot_counts])
        labels.append(format_method_name(method_scores[0], scores))
    panel.set_xticks(positions, list(map(str, shot_counts)))
    panel.set_xlabel("shots")
    panel.grid(axis="y", alpha=0.3)
    return labels


def _draw_line(
    panel: Axes, positions: Sequence[float], scores: Sequence[MethodScore | None]
) -> None:
    """Draw `scores` with their image intervals. `None` leaves a gap."""
    points = [(s.mean, s.ci95_images_low, s.ci95_images_high) if s else [None] * 3 for s in scores]
    means, lows, highs = np.array(points, float).T
    panel.errorbar(positions, means, np.abs([means - lows, highs - means]), **LINE_STYLE)
