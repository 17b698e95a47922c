"""The look that the benchmarks' plots share."""

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter

INK, GREY = "#1f2430", "#6b7280"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {
    "latefold": "#d55e00",
    "diy": "#0072b2",
    "plain": "#7f7f7f",
    "xtr-warp": "#009e73",
    "fast-plaid": "#cc79a7",
    "diy-flat": "#56b4e9",
    "diy-hnsw": "#e69f00",
}


def tidy(axes: Axes) -> None:
    """Plain numbers on a logarithmic y axis, a faint grid, and no frame."""
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(which="both", length=0, colors=GREY)
    axes.grid(color="#e8eaee")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
