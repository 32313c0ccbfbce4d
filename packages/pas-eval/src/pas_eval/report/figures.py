"""The style of all plots, and their conversion to inline SVG and to PDF."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

LINE_STYLE: Any = {"marker": "o", "markersize": 3, "capsize": 2}
COLOUR_COUNT = 10
"""The number of distinct colours, "C0" and so on."""

_MISSING_GLYPH = "Glyph .* missing from font"
_PANEL_WIDTH = 4.2  # Inches: a column of a paper, and legible at the width of a phone.
_LEGEND_ROW_HEIGHT, _LEGEND_LINE_LENGTH = 0.18, 54
_STYLE: Any = {
    "svg.fonttype": "none",  # Keep names as text, so the browser can render any script.
    "svg.hashsalt": "pas",
    "pdf.fonttype": 42,  # Many publishers reject the default, Type 3.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": matplotlib.rcParamsDefault["axes.prop_cycle"],
    "font.size": 9,
    "axes.titlesize": 10,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
}

_log = logging.getLogger("pas_eval")


@dataclass(frozen=True)
class Plot:
    """A figure, with the `name` from which its file name is derived."""

    name: str
    figure: Figure

    def render_svg(self) -> str:
        """Return an `svg` element, in which all text is escaped."""
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        with apply_style():
            self.figure.savefig(text := io.StringIO(), format="svg", metadata=metadata)
        return "<svg" + text.getvalue().partition("<svg")[2]

    def render_pdf(self) -> bytes:
        """Return a PDF file, and log a warning if the font lacks one of its characters."""
        with apply_style(), warnings.catch_warnings(record=True) as caught_warnings:
            warnings.filterwarnings("always", _MISSING_GLYPH)
            self.figure.savefig(file := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
        if any("missing from font" in str(warning.message) for warning in caught_warnings):
            _log.warning(
                f"The PDF of {self.name!r} shows boxes for characters that its font lacks. Add a "
                "font that has them to font.family in a matplotlibrc file."
            )
        return file.getvalue()


@contextmanager
def apply_style() -> Iterator[None]:
    """Apply the style of all plots. It must be active while a figure is built or saved."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", _MISSING_GLYPH)
        yield


@contextmanager
def create_panel(title: str, height: float = 2.9) -> Iterator[tuple[Figure, Axes]]:
    """Create a figure of one panel, to be drawn on inside the context."""
    with apply_style():
        figure = Figure((_PANEL_WIDTH, height), layout="constrained")
        panel = figure.subplots()
        panel.set_title(shorten_text(title, 48))
        yield figure, panel


def add_legend(figure: Figure, handles: Sequence[Any], labels: Sequence[str]) -> None:
    """Add a legend below the panels, and increase the height of `figure` by that of the legend."""
    max_length = _LEGEND_LINE_LENGTH - 6
    labels = [shorten_text(label, max_length) for label in labels]
    column_count = min(_LEGEND_LINE_LENGTH // (max(map(len, labels)) + 6), 3)
    row_count = -(-len(labels) // column_count)
    figure.set_figheight(figure.get_figheight() + row_count * _LEGEND_ROW_HEIGHT)
    figure.legend(
        handles,
        labels,
        loc="outside lower center",
        ncols=column_count,
        handlelength=1.4,
        handletextpad=0.4,
        columnspacing=1,
        markerscale=1.5,
    )


def shorten_text(text: str, max_length: int) -> str:
    """Reduce `text` to one printable line, and replace its middle if it exceeds `max_length`."""
    text = "".join(character if character.isprintable() else " " for character in text)
    half = (max_length - 1) // 2
    return text if len(text) <= max_length else f"{text[:half]}…{text[-half:]}"
