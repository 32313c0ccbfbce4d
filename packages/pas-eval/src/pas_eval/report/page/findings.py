"""The sentences that open a report. They claim a difference only on a paired test's verdict."""

from collections.abc import Sequence

from pas_eval.data.base_classes import HARMONIC
from pas_eval.evaluation.compare import Comparison, Difference
from pas_eval.evaluation.method_scores import MethodScore
from pas_eval.evaluation.results import Evaluation, Result
from pas_eval.protocols.with_base import AllWayWithBase
from pas_eval.report.captions import describe_leaks, describe_protocol
from pas_eval.report.page.content import ConfusedPair
from pas_eval.report.page.selection import rank_methods, select_headline_tasks, select_tasks
from pas_eval.report.plots import format_method_name
from pas_store.partitioning import group_by

_MAX_LIST_LENGTH = 3
_VERDICT_PHRASES = {
    "a is better": "better",
    "b is better": "worse",
    "no clear difference": "undecided",
    "too few images to tell": "undecided, with too few images",
}


def describe_scores(scores: Sequence[MethodScore], evaluation: Evaluation) -> list[str]:
    """Describe the headline tasks of a table's `scores`, on the protocol of `evaluation`."""
    rankings = [rank_methods(scores, task) for task in select_headline_tasks(scores)]
    first = rankings[0][0]
    class_set = "base and novel" if first.classes == HARMONIC else first.classes
    task = (
        f"Scored on {first.class_count:,} {class_set} classes with {first.query_count:,} queries "
        f"({describe_protocol(evaluation)}). Chance is {first.chance:.3g}%."
    )
    task += " Scores are the harmonic mean of the two." * (first.classes == HARMONIC)
    return [task, *(_describe_ranking(ranking, scores) for ranking in rankings)]


def describe_comparisons(comparisons: Sequence[Comparison]) -> list[str]:
    """Give the verdicts on the last headline task of `comparisons`, which share their side B."""
    if not comparisons:
        return []
    tasks = select_headline_tasks([result for c in comparisons for result in c.a])
    differences_by_task = group_by(
        (difference for comparison in comparisons for difference in comparison),
        lambda difference: (difference.classes, difference.shots),
    )
    if not (common_tasks := [task for task in tasks if task in differences_by_task]):
        return []
    differences = sorted(differences_by_task[common_tasks[-1]], key=lambda d: -abs(d.difference))
    by_verdict = group_by(differences, lambda difference: str(difference.verdict))
    clauses = [
        f"{_join_list(list(map(_format_difference, matches)))} "
        f"{'is' if len(matches) == 1 else 'are'} {phrase}"
        for verdict, phrase in _VERDICT_PHRASES.items()
        if (matches := by_verdict.get(verdict))
    ]
    first = differences[0]
    return [f"In a paired test against {first.b} at {first.shots}-shot, {'; '.join(clauses)}."]


def describe_errors(result: Result, pairs: Sequence[ConfusedPair]) -> list[str]:
    """Describe the first of the `pairs` of `result`, and the fraction of errors among siblings."""
    if not pairs or not (breakdown := result.breakdown):
        return []
    first, second = pairs[0]
    text = (
        f"In the all-way {result.shots}-shot task, the most frequent error of "
        f"{result.representation} is to take “{first.name}” for “{second.name}” "
        f"({first.error_rate:.3g}% of that class's queries)."
    )
    inside, across = breakdown.errors_inside_parent, breakdown.errors_across_parents
    if inside is not None and across is not None:
        text += f" Of its errors, {inside / (inside + across):.0%} are within the correct parent."
    return [text]


def list_warnings(scores: Sequence[MethodScore], evaluations: Sequence[Evaluation]) -> list[str]:
    """List what limits the findings on the headline tasks of `scores`."""
    tasks = select_headline_tasks(scores)
    if isinstance(evaluations[0].protocol, AllWayWithBase):  # The harmonic mean has no counts.
        tasks = [(score.classes, score.shots) for score in scores]
    notes = (note for e in evaluations for note in describe_leaks(select_tasks(e, tasks)))
    warnings = list(dict.fromkeys(notes))
    if len(warnings) > _MAX_LIST_LENGTH + 1:
        remainder = f"{len(warnings) - _MAX_LIST_LENGTH} more such notes are below the table."
        warnings[_MAX_LIST_LENGTH:] = [remainder]
    names = {score.representation for score in scores}
    if len(names) > 1 and any(score.seed_count == 1 for score in scores):
        warnings.append(
            "Where a method has one training seed, a verdict is about that model, not the method."
        )
    if any(score.seed_count == 2 for score in scores):
        warnings.append("Two seeds give a wide interval and few verdicts. Train a third.")
    return warnings


def _describe_ranking(ranking: list[MethodScore], scores: Sequence[MethodScore]) -> str:
    best = ranking[0]
    name, accuracy = format_method_name(best, scores), f"{best.mean:.1f}%"
    if best.ci95_images_high is not None:
        accuracy += f" (95% interval {best.ci95_images_low:.1f} to {best.ci95_images_high:.1f})"
    other_count = sum(not score.saw_withheld for score in ranking[1:])
    if not other_count:
        return f"At {best.shots}-shot, {name} scores {accuracy}."
    if best.is_best:
        others = "the other method" if other_count == 1 else f"the other {other_count} methods"
        others += " without withheld labels" * (other_count < len(ranking) - 1)
        return f"At {best.shots}-shot, {name} beats {others} in a paired test, with {accuracy}."
    return (
        f"At {best.shots}-shot, no method beats all the others in a paired test. The highest "
        f"score{' without withheld labels' * (other_count < len(ranking) - 1)} is {accuracy}, by "
        f"{name}."
    )


def _format_difference(difference: Difference) -> str:
    points = f"{difference.difference:+z.1f}".replace("-", "−")
    return f"{difference.a} ({points} points)"


def _join_list(items: list[str]) -> str:
    if len(items) > _MAX_LIST_LENGTH + 1:
        items = [*items[:_MAX_LIST_LENGTH], f"{len(items) - _MAX_LIST_LENGTH} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
