"""The paper's tables for a store, with the published values under the measured ones."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np

from pas_eval.data import open_evaluation_data
from pas_eval.data.evaluation_data import Origin
from pas_eval.evaluation.ami import ami
from pas_eval.evaluation.evaluate import all_way, n_way
from pas_eval.evaluation.results import Evaluation, group_by_seed
from pas_eval.report.captions import PARENTS_ALONE_NOTE, describe_class_sets, describe_leaks
from pas_eval.report.published import PUBLISHED, PublishedResults, ValuesByMethod
from pas_eval.report.table import Table
from pas_store.reader import Store, open_store
from pas_store.utils.errors import PasError
from pas_store.utils.files import StrPath, check_output, write_file_atomically

_METHOD_ORDER = [
    "metaoptnet",
    "feat",
    "baseline",
    "repr-coarse",
    "self-training",
    "repr-multi",
    "pas",
]
_METHOD_ORDER += ["pas-plus", "upper-bound"]
_EXTENSIONS = ("nn-ext", "nn-ext-any")

type _ScoresByName = Mapping[str, Sequence[float | None]]
"""For each representation, its value in each column."""


def paper_tables(
    features: StrPath | Store = "store.zarr", out: StrPath | None = None, *, replace: bool = False
) -> list[Table]:
    """Build the paper's Tables 2 to 4 and its NN-Ext table, as means over training seeds.

    They include the representations of `pas-train fit` that have no ablation and the default
    teacher.

    Args:
        features: The store, or its path or URL.
        out: A Markdown file to write the tables to.
        replace: Overwrite an existing file.

    Returns:
        The tables, each with the methods `text`, `markdown`, `latex` and `html`.
    """
    if out:
        check_output(out, (".md",), replace)
    store = open_store(features)
    published_results = PUBLISHED.get(store.source.get("name", ""), PublishedResults())
    origins = [
        reader.origin
        for reader in open_evaluation_data(store).representations
        if _is_standard_run(reader.origin)
    ]
    origins.sort(key=lambda origin: _METHOD_ORDER.index(origin.method or ""))
    if not (names := [origin.name for origin in origins if origin.classifier is None]):
        raise PasError(
            f"{store.path} has none of the paper's six representations. Add them with "
            "`pas-train fit`."
        )
    groups = {group[0]: group for group in group_by_seed(origins)}
    methods = {origin.name: origin.method or "" for origin in origins}

    def build_table(
        title: str,
        columns: list[str],
        measured: _ScoresByName,
        published: ValuesByMethod,
        digits: int = 1,
        notes: Sequence[str] = (),
        unpublished_count: int = 0,
    ) -> Table:
        rows = []
        for first_name, group in groups.items():
            if first_name in measured:
                cells = zip(*(measured[name] for name in group), strict=True)
                rows.append(
                    [
                        first_name,
                        str(len(group)),
                        *(_format_cell(values, digits) for values in cells),
                    ]
                )
                published_values = published.get(methods[first_name], ())
                if len(published_values) + unpublished_count == len(columns):
                    pairs = zip_longest(published_values, measured[first_name])
                    published_cells = (
                        "-" if None in (value, measured_value) else f"{value:.{digits}f}"
                        for value, measured_value in pairs
                    )
                    rows.append(["  published", "", *published_cells])
        return Table(
            title, ["", "seeds", *columns], rows, ["±: the seeds' standard deviation.", *notes]
        )

    def build_task_table(title: str, evaluation: Evaluation, published: ValuesByMethod) -> Table:
        means = {(result.representation, result.task): result.mean for result in evaluation}
        measured = {
            name: [means.get((name, task)) for task in evaluation.tasks]
            for name in evaluation.origins
        }
        return build_table(
            title,
            [f"{classes} {k}" for classes, k in evaluation.tasks],
            measured,
            published,
            notes=[
                *describe_class_sets(evaluation, [name for name, _ in evaluation.tasks]),
                *describe_leaks(evaluation),
            ],
        )

    five_way = n_way(store, list(methods), image_intervals=False)
    unextended = all_way(store, names, image_intervals=False)
    tables = [
        build_task_table("Table 2: all-way", unextended, published_results.all_way),
        build_task_table("Table 3: 5-way", five_way, published_results.five_way),
    ]
    if students := [name for name in names if methods[name] == "pas"]:
        agreements = ami(store, students)
        size_note = f"{agreements[0].class_count:,} classes, {agreements[0].image_count:,} images."
        tables.append(
            build_table(
                "Table 4: the teacher's AMI",
                ["before filtering", "after filtering", "parents alone"],
                {
                    a.representation: (a.before_filtering, a.after_filtering, a.parents_alone)
                    for a in agreements
                },
                published_results.ami,
                digits=2,
                notes=[size_note, PARENTS_ALONE_NOTE],
                unpublished_count=1,
            )
        )
    evaluations = [unextended] + [
        all_way(store, names, classifier=c, shots=1, image_intervals=False) for c in _EXTENSIONS
    ]
    extended = {name: [e.get(name, shots=1).mean for e in evaluations] for name in names}
    tables.append(
        build_table(
            "NN-Ext: all-way 1-shot",
            ["prototype", *_EXTENSIONS],
            extended,
            published_results.nn_ext,
            notes=[
                *describe_class_sets(unextended, [unextended.get().classes]),
                *describe_leaks(unextended),
            ],
        )
    )
    if out:
        write_file_atomically(Path(out), "\n\n".join(table.markdown() for table in tables) + "\n")
    return tables


def _is_standard_run(origin: Origin) -> bool:
    has_default_teacher = origin.settings.get("teacher", "baseline") == "baseline"
    return (
        origin.method in _METHOD_ORDER and "ablation" not in origin.settings and has_default_teacher
    )


def _format_cell(values: Sequence[float | None], digits: int) -> str:
    if not (valid_values := [value for value in values if value is not None]):
        return "-"
    deviation_text = (
        f" ± {np.std(valid_values, ddof=1):.{digits}f}" if len(valid_values) > 1 else ""
    )
    return f"{np.mean(valid_values):.{digits}f}{deviation_text}"
