"""The titles and notes that several tables share."""

from collections.abc import Iterable

from pas_eval.data.base_classes import BASE
from pas_eval.evaluation.results import Evaluation
from pas_eval.protocols.n_way import NWay
from pas_eval.protocols.with_base import AllWayWithBase

TRANSDUCTIVE_LABELS = {False: "inductive", True: "transductive", None: "may be transductive"}
SEARCH_SOURCES = {
    "validation": "on the validation classes",
    "base": "by cross-validation over the base classes' images",
}
PARENTS_ALONE_NOTE = "parents alone: the AMI of the parent labels, with no teacher. Chance is 0."


def describe_measure(evaluation: Evaluation) -> str:
    """Return the measure and the protocol, as the title of a table of scores."""
    is_imbalanced = getattr(evaluation.protocol, "imbalance", None)
    measure = "Accuracy" if is_imbalanced else "Per-class accuracy"
    return f"{measure} (%), {describe_protocol(evaluation)}"


def describe_protocol(evaluation: Evaluation) -> str:
    """Return the protocol and its settings."""
    protocol, terms = evaluation.protocol, ["all-way"]
    if isinstance(protocol, NWay):
        terms = [f"{protocol.ways}-way"]
        terms += [f"at most {protocol.max_parents} parents"] * bool(protocol.max_parents)
        terms += [f"{protocol.queries} queries a class"] * bool(protocol.queries)
        terms += [f"Dirichlet({protocol.imbalance or 0:g}) shares"] * bool(protocol.imbalance)
        terms += ["one pool"] * protocol.one_pool
    terms += ["with base classes"] * isinstance(protocol, AllWayWithBase)
    return ", ".join([*terms, f"{protocol.runs:,} run{'s' * (protocol.runs > 1)}"])


def format_task_size(class_count: int, query_count: int, chance: float) -> str:
    """Format the size of a class set, and its `chance` accuracy in percent."""
    return f"{class_count:,} classes, {query_count:,} queries, chance {chance:.3g}%"


def describe_class_sets(evaluation: Evaluation, names: Iterable[str]) -> list[str]:
    """Return a note for each distinct class set in `names`, with its size and chance level."""
    protocol, notes = evaluation.protocol, []
    for name in dict.fromkeys(names):
        counts = len(protocol.classes.sets[name]), protocol.classes.count_queries(name)
        notes.append(f"{name}: {format_task_size(*counts, protocol.compute_chance(name))}.")
    return notes


def describe_classifiers(evaluation: Evaluation) -> list[str]:
    """Return notes on the classifiers' settings, and on their use of coarse labels."""
    notes = describe_settings(evaluation)
    notes += [
        f"{result.classifier} uses the references' coarse labels."
        for result in evaluation
        if result.uses_reference_parents
    ]
    return list(dict.fromkeys(notes))


def describe_settings(evaluation: Evaluation) -> list[str]:
    """Return a note for each classifier that has settings, which says if they were tuned."""
    notes = []
    for name, *_ in evaluation.seed_groups:
        classifier = evaluation.format_classifier(name)
        if search := evaluation.searches.get(name):
            shots = ",".join(str(k) for k in evaluation.protocol.shots)
            notes.append(
                f"Tuned for {name} at {shots} shots: {classifier}, the best of "
                f"{len(search.trials):,} {SEARCH_SOURCES[search.source]}."
            )
        elif evaluation.classifiers[name]["settings"]:
            notes.append(f"Settings: {classifier}.")
    return notes


def describe_leaks(evaluation: Evaluation) -> list[str]:
    """Return notes on queries that are not held out, and on training with withheld labels."""
    notes, classes, protocol = [], evaluation.protocol.classes, evaluation.protocol
    for result in evaluation:
        if isinstance(protocol, AllWayWithBase) and result.classes not in protocol.scored_sets:
            continue
        name, total = result.representation, f"{classes.count_queries(result.classes):,}"
        if result.saw_withheld:
            notes.append(f"{name} was trained with the withheld fine labels of the coarse split.")
        if count := result.trained_queries:
            notes.append(
                f"{name} was trained on {count:,} of the {total} {result.classes} queries."
            )
        if count := result.copied_queries:
            notes.append(
                f"{count:,} of the {total} {result.classes} queries are copies of references."
            )
    if isinstance(protocol, AllWayWithBase):
        notes += _describe_base_classes(protocol)
    elif BASE in {result.classes for result in evaluation}:
        notes.append("base: classes that a model in this store was trained on.")
    return list(dict.fromkeys(notes))


def _describe_base_classes(protocol: AllWayWithBase) -> list[str]:
    classes, fraction = protocol.classes, protocol.holdout_fraction
    scored_count = sum(classes.queries[c] > 0 for c in classes.sets[BASE])
    source = f"a held-out {fraction:.0%} of the base rows" if fraction else "from the query split"
    return [
        f"base: {len(classes.sets[BASE]):,} classes compete with all their references. The "
        f"{classes.count_queries(BASE):,} queries of {scored_count:,} of them are {source}.",
        "harmonic: the harmonic mean of base and novel. A model that was trained on a base query "
        "has only a novel score.",
    ]
