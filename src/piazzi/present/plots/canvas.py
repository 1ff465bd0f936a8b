"""The look that all pictures share, set on each figure and never in Matplotlib's global settings."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm, to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from piazzi.errors import FormulaError, display_width
from piazzi.kernels.compile import Floats
from piazzi.present.plots.lettering import plainly, shortened
from piazzi.present.plots.showing import Showable

INK, QUIET, LINE, GRID, BLUE, AMBER, RED = "#1c2330", "#626c7c", "#b9c0cb", "#edeff3", "#1f5fbf", "#d98000", "#c0322b"
SERIES = (BLUE, "#d9611c", "#1c9470", "#b5489b", "#9a7b00", "#2b9fc7", "#7a5cc7", "#6b7280", "#a8402f", "#6d9a1f")
SHAPES = "os^DvPX<>p"  # Groups differ in shape too, for those who cannot tell the colours apart.

EXCLUDED = "excluded by choice"
MOST_MARKERS = 10_000  # More points are drawn as their density.
_CELLS = 240, 150  # Of that density, across and up.
_LONGEST_SIDE = 60  # Inches.
_TITLE_LINES = 4
_KEYS, _FITS = "_piazzi_keys", "_piazzi_fits"  # What is noted on the user's axes, from one fit to the next.


class Picture(Showable):
    """A figure that shows itself in a notebook, whether or not pyplot knows of it."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.sized = False  # By the user.
        self.top = 1.0  # Of the panels, as a share of the height.
        self.remarks: list[str | list[str]] = []  # Sentences, or items that must each stay on one line.
        self.keys: dict[str, Any] = {}
        self.borrowed: list[Axes] = []  # The user's own axes, which are drawn on in place of this figure.

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        content = io.BytesIO()
        self.savefig(content, format="png", dpi=200)
        return content.getvalue(), {"width": round(100 * self.get_figwidth())}

    def panels(self, size: tuple[float, float], rows: int = 1, columns: int = 1, **options: Any) -> list[Axes]:
        if self.borrowed:
            if len(self.borrowed) != rows * columns:
                cause = f"This plot has {rows * columns} panels, and `ax` gives {len(self.borrowed)}."
                raise FormulaError(cause, "Give a list with axes for each, row by row, or leave out `ax`.")
            return self.borrowed
        if not self.sized:
            self.set_size_inches(size)
        panels = list(self.subplots(rows, columns, squeeze=False, **options).flat)
        for axes in panels:
            axes.set(facecolor="white", axisbelow=True)
            axes.grid(color=GRID, linewidth=0.8)
            axes.spines[["top", "right"]].set_visible(False)
            axes.spines[["left", "bottom"]].set_color(LINE)
            axes.tick_params(which="both", color=LINE, labelcolor=QUIET, labelsize=9)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
                axis.get_offset_text().set(color=QUIET, fontsize=9)
        return panels

    @property
    def is_narrow(self) -> bool:
        """Whether the user's size leaves room for one column of panels only."""
        return self.sized and self.get_figwidth() < 5

    def multiples(self, count: int) -> list[Axes]:
        """Panels that share a y axis, up to three in a row."""
        columns = count if self.borrowed else 2 if count == 4 else min(count, 3)
        rows = -(-count // columns)
        panels = self.panels((7.2 if count > 1 else 5.6, 1.3 + 2.3 * rows), rows, columns, sharey=True)
        for axes in panels[count:]:
            axes.remove()
        return panels[:count]

    def remark(self, sentence: str) -> None:
        """Say this once, however many panels it is true of."""
        self.remarks += [sentence] * (sentence not in self.remarks)

    def key(self, label: str, handle: Artist | tuple[Artist, ...]) -> None:
        """Add an entry to the legend."""
        self.keys.setdefault(label, handle)

    def finished(self, title: Sequence[Any]) -> Figure:
        """The figure that was drawn on, with these lines as its title, but for empty ones."""
        lines = [str(line) for line in title if line not in (None, "")]
        if self.borrowed:
            self._finish_borrowed(lines)
            return self.borrowed[0].figure.figure  # That of a subfigure is the whole one.
        self._finish(lines)
        return self

    def _finish_borrowed(self, title: list[str]) -> None:
        """On the user's axes: only a title that was asked for, and a legend of what earlier fits drew there too."""
        axes = self.borrowed[0]
        if title:
            axes.set_title(title[0], **plainly(title[0]))
        keys = vars(axes).setdefault(_KEYS, {})
        keys |= {label: handle for label, handle in self.keys.items() if label != "fit" and not _is_band(label)}
        if EXCLUDED in keys:  # After the curves.
            keys[EXCLUDED] = keys.pop(EXCLUDED)
        if keys:
            legend = axes.legend(list(keys.values()), ["-"] * len(keys), frameon=False, fontsize="small")
            for text, label in zip(legend.get_texts(), keys, strict=True):
                text.set(text=shortened(label, 36), **plainly(label))

    def _finish(self, title: list[str]) -> None:
        """Write the title's equations and the remarks above the panels, and the legend below."""
        width, height = self.get_size_inches()
        lines = _wrapped(title, int(10.5 * width))
        lines[_TITLE_LINES:] = ["…"] * (len(lines) > _TITLE_LINES)
        heading = [(line, 11, INK) for line in lines]
        if not self.sized and len(lines) > 1:
            self.set_figheight(height := height + 0.25 * (len(lines) - 1))
        for remark in self.remarks:
            heading += [(line, 9, QUIET) for line in _wrapped(remark, int(13.5 * width))]
        top = height - 0.1
        for words, points, colour in heading:
            self.text(0.12 / width, top / height, words, va="top", size=points, color=colour, **plainly(words))
            top -= points / 72 * 1.6
        self.top = float(max(top / height, 0.5))
        self.set_layout_engine("constrained", rect=(0, 0, 1, self.top), w_pad=0.1, h_pad=0.06)
        if self.keys:
            labels = [shortened(label, 36) for label in self.keys]
            across = max(1, int(width / (0.6 + 0.062 * float(np.mean([len(label) for label in labels])))))
            columns = -(-len(labels) // -(-len(labels) // across))
            # Matplotlib hides a label that starts with an underscore, so the words are set afterwards.
            legend = self.legend(
                list(self.keys.values()), ["-"] * len(labels), loc="outside lower center", ncols=columns,
                frameon=False, fontsize=9, columnspacing=1.4, handlelength=1.6, handletextpad=0.5,
            )  # fmt: skip
            for text, label in zip(legend.get_texts(), labels, strict=True):
                text.set(text=label, color=QUIET, **plainly(label))


def _is_band(label: str) -> bool:
    return bool(re.fullmatch(r"[\d.]+% (confidence|credible|prediction.*)", label))


def next_colour(axes: Axes) -> str:
    """Each fit on the user's axes takes another."""
    count = vars(axes)[_FITS] = vars(axes).get(_FITS, 0) + 1
    return SERIES[(count - 1) % len(SERIES)]


def _wrapped(remark: str | list[str], width: int) -> list[str]:
    gap, pieces = (" ", remark.split(" ")) if isinstance(remark, str) else ("     ", remark)
    lines: list[str] = []
    for piece in (shortened(piece, width) for piece in pieces):
        if lines and display_width(lines[-1] + piece) < width:
            lines[-1] += gap + piece
        else:
            lines.append(piece)
    return lines


def new_picture(size: Any, ax: Any = None) -> Picture:
    picture = Picture(dpi=110, facecolor="white")
    if ax is not None:
        picture.borrowed = list(np.array(ax, dtype=object).flat)
        if not (picture.borrowed and all(isinstance(axes, Axes) for axes in picture.borrowed)):
            raise FormulaError(f"ax is {ax!r:.60}.", "Give Matplotlib axes, as from plt.subplots(), or a list of them.")
        if size is not None:
            raise FormulaError("`size` is given with `ax`, whose figure has a size already.", "Leave it out.")
    if size is not None:
        try:
            width, height = map(float, size)
        except (TypeError, ValueError):
            width = height = 0.0
        if not (2 <= width <= _LONGEST_SIDE and 2 <= height <= _LONGEST_SIDE):
            raise FormulaError(f"size is {size!r}.", f"Give (width, height) in inches, each from 2 to {_LONGEST_SIDE}.")
        picture.set_size_inches(width, height)
        picture.sized = True
    return picture


def starts_row(axes: Axes) -> bool:
    place = axes.get_subplotspec()
    return place is None or place.is_first_col()


def name_axes(axes: Axes, x: str = "", y: str = "") -> None:
    for write, words, width in ((axes.set_xlabel, x, 70), (axes.set_ylabel, y, 42)):
        write(shortened(words, width), size=10, color=INK, **plainly(words))


def residual_axis(axes: Axes, values: Floats) -> None:
    """Centre the panel on zero."""
    axes.axhline(0, color=QUIET, linewidth=0.8)
    if 0 < (reach := 1.2 * np.nanmax(np.abs(values), initial=0.0)) < np.inf:
        axes.set_ylim(-reach, reach)


def annotate(axes: Axes, words: str, point: Any, offset: tuple[float, float], colour: str = QUIET, **more: Any) -> None:
    """Write beside a point of the data, `offset` printer's points away."""
    across = "center" if offset[0] == 0 else "left" if offset[0] > 0 else "right"
    style = {"size": 9, "color": colour, "ha": across, "va": "center", **plainly(words), **more}
    axes.annotate(words, tuple(point), offset, textcoords="offset points", **style).set_in_layout(False)


def dots(axes: Axes, x: Floats, y: Floats, colour: str = INK, shape: str = "o", among: int = 0) -> Artist:
    """Points, sized for a picture that holds `among` in all. Set the axes' scales first.

    Very many become a density, with the lonely ones still drawn singly so that no outlier is lost.
    """
    count = max(among, len(x))
    size, alpha = (
        (5.5, 0.9) if count <= 60 else (4, 0.8) if count <= 300 else (2.6, 0.6) if count <= 3000 else (2, 0.45)
    )
    if len(x) > MOST_MARKERS:
        x, y = _density(axes, x, y, colour)
        size, alpha = 1.7, 0.4
    style: dict[str, Any] = {"color": colour, "markersize": size, "alpha": alpha, "markeredgewidth": 0, "zorder": 3}
    return axes.plot(x, y, shape, rasterized=count > 3000, **style)[0]


def _density(axes: Axes, x: Floats, y: Floats, colour: str) -> tuple[Floats, Floats]:
    """Shade the crowded cells of a grid, and return the points of the others."""
    transforms = axes.xaxis.get_transform(), axes.yaxis.get_transform()
    places = [transform.transform(values) for transform, values in zip(transforms, (x, y), strict=True)]
    finite = np.isfinite(places[0]) & np.isfinite(places[1])
    if not finite.all():
        x, y, places = x[finite], y[finite], [place[finite] for place in places]
    if not len(x):
        return x, y
    cell, edges = np.zeros(len(x), dtype=np.intp), []
    for transform, place, cells in zip(transforms, places, _CELLS, strict=True):
        low, span = place.min(), np.ptp(place) or 0.01 * abs(place[0]) or 1.0
        cell = cell * cells + np.minimum(((place - low) * (cells / span)).astype(np.intp), cells - 1)
        edges.append(transform.inverted().transform(low + span * np.linspace(0, 1, cells + 1)))
    counts = np.bincount(cell, minlength=_CELLS[0] * _CELLS[1])
    shades = LinearSegmentedColormap.from_list("", [to_rgba(colour, 0.25), to_rgba(colour, 0.8)])
    crowded = np.ma.masked_less(counts.reshape(_CELLS).T, 2)
    mesh = axes.pcolormesh(*edges, crowded, cmap=shades, norm=LogNorm(2, max(counts.max(), 3)), rasterized=True)
    mesh.sticky_edges.x[:] = mesh.sticky_edges.y[:] = []
    lonely = counts[cell] == 1
    return x[lonely], y[lonely]
