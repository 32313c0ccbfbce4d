"""The report: one self-contained HTML page, from a store or from saved records."""

from pas_eval.report.page.writer import write_report

__all__ = ["write_report"]
