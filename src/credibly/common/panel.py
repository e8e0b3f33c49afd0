"""Small plots that stand alone, so that a phone can stack them and a page can set them abreast."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, BLUE, GREY = "#1c2430", "#1f62a8", "#8a939f"
COLOURS = (BLUE, "#d9730d", "#2a9d6f", "#b04a8f", "#6b5bd2", "#8c6d31", "#c23b3b", "#4aa8c9")
_WIDTH, _COLUMNS = 3.6, 3
_STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.edgecolor": GREY,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.formatter.useoffset": False,
    "font.size": 9,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.fonttype": "none",  # the reader's fonts have more scripts than matplotlib's
    "svg.hashsalt": "credibly",
    "text.parse_math": False,  # a $ in a user's label is a dollar
    "text.usetex": False,
}


class Panel(NamedTuple):
    title: str
    draw: Callable[[Axes], Any]


class Section(NamedTuple):
    """Panels of one kind and `height`, in inches, and how to read them."""

    kind: str
    title: str
    caption: str
    panels: list[Panel]
    height: float = 2.3


def short(text: object, most: int = 36) -> str:
    """A user's text as a label: on one line, and free of what XML cannot hold."""
    line = "".join(c if c.isprintable() else " " for c in str(text))
    return line if len(line) <= most else f"{line[: most // 2]}…{line[1 - most // 2 :]}"


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _paint(panel: Panel, axes: Axes) -> None:
    axes.locator_params(nbins=5)
    panel.draw(axes)
    axes.set_title(short(panel.title))


def as_svg(panel: Panel, height: float) -> bytes:
    with _styled():
        figure, file = Figure((_WIDTH, height), layout="constrained"), BytesIO()
        _paint(panel, figure.subplots())
        figure.savefig(
            file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    return file.getvalue()


def as_figure(sections: Sequence[Section]) -> Figure:
    from matplotlib import pyplot  # so that pyplot.show() shows it

    columns = min(_COLUMNS, max(len(section.panels) for section in sections))
    rows = [-(-len(section.panels) // columns) for section in sections]
    heights = [0.4 + n * section.height for n, section in zip(rows, sections, strict=True)]
    with _styled():
        figure = pyplot.figure(figsize=(_WIDTH * columns, sum(heights)), layout="constrained")
        parts = figure.subfigures(len(sections), squeeze=False, height_ratios=heights)[:, 0]
        for part, section, count in zip(parts, sections, rows, strict=True):
            part.suptitle(section.title, fontsize=12)
            for place, panel in enumerate(section.panels, 1):
                _paint(panel, part.add_subplot(count, columns, place))
    return figure
