"""Recall against queries a second: one query at a time, and in batch."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from ..plotting import COLOURS, GREY, INK, tidy
from .report import best, defaults, fastest_peer
from .systems import TARGET, K


def frontier(points: list[dict], key: str) -> list[dict]:
    """The points that no other beats in both speed and recall, fastest first."""
    kept: list[dict] = []
    for point in sorted(points, key=lambda point: point[key]):
        if not kept or point["recall"] > kept[-1]["recall"]:
            kept.append(point)
    return kept


def panel(axes: Axes, results: dict, key: str, title: str) -> None:
    systems = results["systems"]

    def place(point: dict) -> tuple[float, float]:
        return point["recall"], 1000 / point[key]

    for name, system in systems.items():
        colour, line = COLOURS[name], frontier(system["points"], key)
        axes.plot(*zip(*map(place, line), strict=True), color=colour, lw=3 if name == "latefold" else 1.8)
        for point in line:
            whole = point["queries"] == results["collection"]["queries"]
            axes.plot(*place(point), "o", color=colour, ms=5, mfc=colour if whole else "white")
        if default := defaults(system):
            axes.plot(*place(default), "*", color=colour, ms=16, mec="white", mew=0.8, zorder=3)

    axes.axvline(TARGET, color=GREY, lw=0.8, ls=":", zorder=0)
    ours, peer = "latefold" in systems and best(systems["latefold"], key), fastest_peer(systems, key)
    if ours and peer:
        high, low = place(ours)[1], place(peer[1])[1]
        axes.annotate("", (TARGET, high), (TARGET, low), arrowprops={"arrowstyle": "<->", "color": INK})
        middle = (TARGET, (high * low) ** 0.5)
        style: dict = {"ha": "right", "va": "center", "weight": "bold", "size": 13, "color": INK}
        axes.annotate(f"{high / low:.1f}x", middle, (-6, 0), textcoords="offset points", **style)

    axes.set(yscale="log", xlabel=f"Recall@{K} against exact MaxSim")
    axes.set_xlim(max(axes.get_xlim()[0], 0.55), 1.01)
    axes.set_title(title, loc="left", color=INK, size=11)
    tidy(axes)


def plot(results: dict, path: Path) -> None:
    figure = Figure(figsize=(11, 5.2), layout=ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.08))
    single, batch = figure.subplots(1, 2, sharey=True)
    panel(single, results, "ms", "One query at a time")
    panel(batch, results, "batch_ms", "In batch")
    single.set_ylabel("Queries a second")
    data, threads = results["collection"], results["threads"]
    heading = f"{data['name']}: {data['documents']:,} documents, {threads} thread{'s' * (threads > 1)}"
    figure.suptitle(heading, x=0.01, ha="left", weight="bold", size=14, color=INK)
    keys = [
        Line2D([], [], color=COLOURS[name], lw=3, label=s["title"]) for name, s in results["systems"].items()
    ]
    keys.append(Line2D([], [], color=GREY, ls="", marker="*", ms=12, label="defaults"))
    keys.append(Line2D([], [], color=GREY, ls="", marker="o", ms=5, mfc="white", label="fewer queries"))
    figure.legend(handles=keys, loc="outside lower center", ncols=7, frameon=False, fontsize=9.5)
    figure.savefig(path, dpi=160)
