"""The tables of a label audit."""

from collections import Counter

from pas_eval.curation.audit_result import LabelAudit
from pas_eval.report.table import Table
from pas_store.utils.errors import format_name_list


def build_audit_tables(audit: LabelAudit, top: int) -> list[Table]:
    """Build the tables of `audit.issues` and of the first `top` near copies."""
    return [_build_issue_table(audit), _build_copy_table(audit, top)]


def _build_issue_table(audit: LabelAudit) -> Table:
    summary = audit.describe()
    notes = [
        f"{summary['probably_wrong'][kind]:,} of {count:,} {kind} labels have a score above 0.5."
        for kind, count in summary["audited"].items()
        if count
    ]
    notes.append("The score is the estimated probability that the label is wrong.")
    if audit.unaudited_count:
        notes.append(
            f"Not audited: {audit.unaudited_count:,} images whose label has no second image, or "
            "no alternative."
        )
    rows = [[i.id, i.label, i.suggested_label, f"{i.score:.3f}", i.kind] for i in audit.issues]
    title = f"The most doubtful labels, by representation {audit.representation}"
    headings = ["id", "label", "suggested label", "score", "kind"]
    return Table(title, headings, rows, notes, text_columns=(0, 1, 2, 4))


def _build_copy_table(audit: LabelAudit, top: int) -> Table:
    counts = Counter(f"{pair.split} and {pair.other_split}" for pair in audit.copies)
    notes = [f"Pairs in {splits}: {count:,}." for splits, count in sorted(counts.items())]
    notes = notes or ["None was found."]
    if len(audit.copies) > top:
        notes.append("--copies FILE.csv lists every pair.")
    if audit.trained_ids:
        notes.append(
            "References and queries that the model was trained on, or on a copy of: "
            f"{format_name_list(audit.trained_ids)}."
        )
    rows = [
        [p.id, p.split, p.other_id, p.other_split, f"{p.cosine:.4f}"] for p in audit.copies[:top]
    ]
    headings = ["id", "split", "other id", "other split", "cosine"]
    return Table("Near copies across splits", headings, rows, notes, text_columns=(0, 1, 2, 3))
