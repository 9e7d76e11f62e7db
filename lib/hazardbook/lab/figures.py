"""The book's figure style. Figures are narrow and their panels stack, so a phone can show them."""

import io
import textwrap
from collections.abc import Callable
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from hazardbook import colours

WIDTH_INCHES = 6.0
WIDTH_PIXELS = 620
STYLE: Any = {
    "font.size": 11,
    "axes.formatter.min_exponent": 5,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=colours.SERIES),
    "legend.frameon": False,
    "legend.fontsize": 10,
    "lines.markersize": 5,
}


def draw(plot: Callable[[Any], str], panels: int, height: float) -> tuple[bytes, str]:
    """Give `plot` the axes, take the title that it returns, and return the PNG and that title."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(WIDTH_INCHES, height), layout="constrained")
        title = plot(figure.subplots(panels))
        figure.suptitle(textwrap.fill(title, 62), x=0.01, ha="left", weight="bold", size=11.5)
        _add_legend(figure)
        for axes in figure.axes:
            if axes.get_xscale() == "log":
                _label_log_axis(axes)
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=170, metadata={"Software": None})
    return png.getvalue(), title


def _label_log_axis(axes: Axes) -> None:
    """Labels on minor ticks run into each other, and a short axis has too few major ones."""
    axes.xaxis.set_minor_formatter(NullFormatter())
    low, high = axes.get_xlim()
    if isinstance(axes.xaxis.get_major_locator(), LogLocator) and high < 100 * low:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")


def _add_legend(figure: Figure) -> None:
    """One legend under the figure, with each label once."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            entries.setdefault(label, handle)
    if entries:
        fits_one_row = sum(len(label) + 6 for label in entries) <= 72
        columns = len(entries) if fits_one_row else 2 if max(map(len, entries)) > 17 else 3
        figure.legend(
            entries.values(), entries, loc="outside lower center", ncols=columns, columnspacing=1
        )
