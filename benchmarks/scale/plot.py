"""Time against size, on log scales, with latefold's growth projected."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from ..plotting import COLOURS, INK, tidy
from .report import PROJECTED, growth, series

LINES = {
    "faiss": ("Best FAISS pipeline", COLOURS["diy"]),
    "baseline": ("latefold {version}", COLOURS["plain"]),
    "latefold": ("latefold", COLOURS["latefold"]),
}


def plot(results: dict, path: Path) -> None:
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    axes = figure.subplots()

    def label(size: int, ms: float, colour: str) -> None:
        text = f"{ms:.2g}" if ms < 10 else f"{ms:,.0f}"
        rise = -15 if colour == COLOURS["latefold"] else 7
        axes.annotate(text, (size, ms), (0, rise), textcoords="offset points", ha="center", color=colour)

    for system, (title, colour) in LINES.items():
        if points := series(results, system):
            times = {size: points[size]["ms"] for size in sorted(points)}
            title = title.format(**points[max(points)].get("build", {}))
            axes.plot(list(times), list(times.values()), "o-", color=colour, lw=2.2, label=title)
            for size, ms in times.items():
                label(size, ms, colour)
    ours, colour = series(results, "latefold"), COLOURS["latefold"]
    if fitted := growth(ours):
        sizes, predict = [max(ours), *(size for size in PROJECTED if size > max(ours))], fitted[1]
        style: dict = {"color": colour, "mfc": "white", "zorder": 1}
        axes.plot(sizes, list(map(predict, sizes)), "o:", label="latefold, projected", **style)
        for size in sizes[1:]:
            label(size, predict(size), colour)

    axes.set(xscale="log", yscale="log", xlabel="Passages", ylabel="Milliseconds a query")
    axes.margins(y=0.1)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    tidy(axes)
    lowest = min(point["recall"] for system in LINES for point in series(results, system).values())
    heading = f"{results['source']}: one thread, recall@10 of {lowest:.3f} or more where measured"
    axes.set_title(heading, loc="left", color=INK, weight="bold", size=12)
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=9.5)
    figure.savefig(path, dpi=160)
