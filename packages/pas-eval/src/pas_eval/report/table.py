"""A table of strings and its output formats. Every format escapes every cell."""

import html
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from rich.cells import cell_len

_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "−": "$-$",
    "–": "--",
    "×": r"$\times$",
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # At the start of a row, LaTeX would parse these as arguments of \\.
    **{character: f"{{{character}}}" for character in "[]*"},
}


@dataclass(frozen=True)
class Table:
    """Rows of cells, with a heading per column and optional headings for column groups."""

    title: str
    headings: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    """If not empty, one per column. Adjacent equal entries share a heading."""
    text_columns: tuple[int, ...] = (0,)
    """The indices of left-aligned columns. The others hold numbers, and are right-aligned."""
    bold_cells: frozenset[tuple[int, int]] = frozenset()
    """The (row, column) indices of bold cells. As plain text, they start with `*`."""
    bold_note: str = ""
    """The meaning of a bold cell, which becomes the first note."""
    sections: dict[int, str] = field(default_factory=dict)
    """Headings that span all columns, by the index of the row that they precede."""

    def text(self) -> str:
        """Format the table for a terminal."""
        rows = [
            list(map(_escape_control_characters, self.headings)),
            *self._format_cells(_escape_control_characters, "* {}"),
        ]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        group_headings, column = [], 0
        for name, count in self._get_group_spans():
            span_width = sum(widths[column : column + count]) + 2 * (count - 1)
            widths[column] += max(cell_len(name) - span_width, 0)
            group_headings.append(_escape_control_characters(name).center(span_width))
            column += count

        def pad_cell(column: int, cell: str) -> str:
            space = " " * (widths[column] - cell_len(cell))
            return cell + space if column in self.text_columns else space + cell

        lines = ["  ".join(pad_cell(*cell) for cell in enumerate(row)) for row in rows]
        separator = "-" * (sum(widths) + 2 * (len(widths) - 1))
        head = [
            _escape_control_characters(self.title),
            "",
            *(["  ".join(group_headings)] if group_headings else []),
            lines[0],
            separator,
        ]
        notes = list(map(_escape_control_characters, self._list_notes("*")))
        body = self._insert_sections(lines[1:], _escape_control_characters)
        return "\n".join(line.rstrip() for line in (*head, *body, *[""] * bool(notes), *notes))

    def markdown(self) -> str:
        """Format the table as GitHub Markdown."""

        def escape_text(text: str) -> str:
            return re.sub(
                r"([\\`*_\[\]<>|&~$!@#])", r"\\\1", _escape_control_characters(text).strip()
            )

        groups = self.groups or [""] * len(self.headings)
        headings = [f"{group} {name}" for group, name in zip(groups, self.headings, strict=True)]
        alignments = [{"l": "---", "r": "---:"}[alignment] for alignment in self._get_alignments()]
        body = self._insert_sections(
            [" | ".join(row) for row in self._format_cells(escape_text, "**{}**")],
            lambda heading: f"*{escape_text(heading)}*" + " |" * (len(headings) - 1),
        )
        rows = [" | ".join(map(escape_text, headings)), " | ".join(alignments), *body]
        grid = "\n".join(f"| {row} |" for row in rows)
        return "\n\n".join(
            [f"**{escape_text(self.title)}**", grid, *map(escape_text, self._list_notes())]
        )

    def latex(self) -> str:
        """Format the table as a LaTeX `table` environment that needs no package."""

        def escape_text(text: str) -> str:
            return "".join(
                _LATEX_ESCAPES.get(character, character)
                for character in _escape_control_characters(text)
            )

        group_headings = [
            rf"\multicolumn{{{n}}}{{c}}{{{escape_text(name)}}}"
            for name, n in self._get_group_spans()
        ]
        head = [group_headings] * bool(group_headings) + [list(map(escape_text, self.headings))]
        body = self._insert_sections(
            [" & ".join(row) for row in self._format_cells(escape_text, r"\textbf{{{}}}")],
            lambda heading: (
                rf"\multicolumn{{{len(self.headings)}}}{{l}}{{\emph{{{escape_text(heading)}}}}}"
            ),
        )
        lines = [
            r"\begin{table}",
            rf"\caption{{{escape_text(' '.join([f'{self.title}.', *self._list_notes()]))}}}",
            rf"\begin{{tabular}}{{{self._get_alignments()}}}",
        ]
        for part in ([" & ".join(row) for row in head], body):
            lines += [r"\hline", *(row + r" \\" for row in part)]
        return "\n".join([*lines, r"\hline", r"\end{tabular}", r"\end{table}"])

    def html(self) -> str:
        """Format the table as an HTML `figure`. An indented first cell marks a sub-row."""

        def escape_text(text: str) -> str:
            return html.escape(text.strip())

        def render_cells(tag: str, cells: Iterable[str]) -> str:
            return "".join(
                f'<{tag} class="{alignment}">{cell}</{tag}>'
                for alignment, cell in zip(self._get_alignments(), cells, strict=True)
            )

        def render_section(heading: str) -> str:
            cell = f'<th class="l" colspan="{len(self.headings)}">{escape_text(heading)}</th>'
            return f'<tr class="section">{cell}</tr>'

        group_headings = "".join(
            f'<th colspan="{n}">{html.escape(name)}</th>' for name, n in self._get_group_spans()
        )
        head = f"<tr>{group_headings}</tr>" if group_headings else ""
        head += f"<tr>{render_cells('th', map(escape_text, self.headings))}</tr>"
        escaped_rows = self._format_cells(escape_text, "<strong>{}</strong>")
        rows = [
            ('<tr class="under">' if row[0].startswith(" ") else "<tr>")
            + f"{render_cells('td', cells)}</tr>"
            for row, cells in zip(self.rows, escaped_rows, strict=True)
        ]
        body = "".join(self._insert_sections(rows, render_section))
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._list_notes())
        return (
            f"<figure><figcaption>{html.escape(self.title)}</figcaption>"
            f"<table><thead>{head}</thead><tbody>{body}</tbody></table>{notes}</figure>"
        )

    def _list_notes(self, bold_name: str = "Bold") -> list[str]:
        return [f"{bold_name}: {self.bold_note}"] * bool(self.bold_note) + self.notes

    def _format_cells(self, escape: Callable[[str], str], bold_template: str) -> list[list[str]]:
        return [
            [
                (bold_template if (r, c) in self.bold_cells else "{}").format(escape(cell))
                for c, cell in enumerate(row)
            ]
            for r, row in enumerate(self.rows)
        ]

    def _insert_sections(self, lines: list[str], render: Callable[[str], str]) -> Iterator[str]:
        for index, line in enumerate(lines):
            if index in self.sections:
                yield render(self.sections[index])
            yield line

    def _get_group_spans(self) -> list[tuple[str, int]]:
        return [(name, len(list(columns))) for name, columns in groupby(self.groups)]

    def _get_alignments(self) -> str:
        return "".join("l" if c in self.text_columns else "r" for c in range(len(self.headings)))


def _escape_control_characters(text: str) -> str:
    """Replace line breaks and terminal control codes with escape sequences."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
