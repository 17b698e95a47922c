"""Markdown tables from saved results, and the growth that they show."""

from collections.abc import Callable, Iterator
from statistics import median

import numpy as np

from ..measure import table

PROJECTED = (8_800_000, 100_000_000)


def tenth(sizes: list[int]) -> int:
    """The size that is nearest to a tenth of the largest."""
    return min(sizes, key=lambda size: abs(np.log(10 * size / max(sizes))))


def series(results: dict, system: str, asked: float | None = None) -> dict[int, dict]:
    """One system's points at one setting, by size."""
    return {p["passages"]: p for p in results["points"] if (p["system"], p["asked"]) == (system, asked)}


def growth(points: dict[int, dict]) -> tuple[float, Callable[[int], float]] | None:
    """The power of the size that fits the times from a tenth up, and what it predicts from the largest."""
    if len(points) < 2:
        return None
    sizes = [size for size in points if size >= tenth(list(points))]
    power = np.polyfit(np.log(sizes), np.log([points[size]["ms"] for size in sizes]), 1)[0]
    largest = max(sizes)
    return power, lambda size: points[largest]["ms"] * (size / largest) ** power


def _name(point: dict) -> str:
    if point["system"] != "faiss":
        return point["system"] + (f", `recall={point['asked']}`" if point["asked"] else "")
    probes = f", {point['probes']} probes" if point["probes"] else ""
    return f"FAISS {point['factory']}{probes}, `k_sim={point['k_sim']}`, {point['candidates']:,} candidates"


def _searches(results: dict) -> Iterator[list[str]]:
    for point in sorted(results["points"], key=lambda point: point["passages"]):
        ours = series(results, "latefold", point["asked"]).get(point["passages"], point)
        ceiling = series(results, "latefold")[point["passages"]]["recall_of_scoring_all"]
        ratio = "" if ours is point else f"{point['ms'] / ours['ms']:.2f}x"
        recalls = f"{point['recall']:.3f}", f"{ceiling:.3f}"
        yield [f"{point['passages']:,}", _name(point), *recalls, f"{point['ms']:.2f}", ratio]


def _builds(results: dict) -> Iterator[list[str]]:
    for point in sorted(results["points"], key=lambda point: point["passages"]):
        if (build := point.get("build")) and not point["asked"]:
            info, adds = build["info"], build["add_seconds"]
            yield [
                f"{point['passages']:,}",
                point["system"],
                f"{build['cpu_seconds']:.0f}",
                f"{build['memory'] / 2**20:,.0f}",
                f"{info['bytes'] / 1e6:,.0f}",
                f"{info['bytes'] / info['tokens']:.1f}",
                f"{median(adds):.2f}; {max(adds):.2f}" if len(adds) > 1 else "",
            ]


def _cold(results: dict) -> Iterator[list[str]]:
    for start in results["cold"]:
        costs = (start[step] for step in ("open", "first", "following"))
        cells = (f"{cost['ms']:.1f}; {cost['bytes'] / 1e6:.1f}; {cost['faults']:.0f}" for cost in costs)
        yield [f"{start['passages']:,}", *cells]


def _projections(results: dict) -> Iterator[list[str]]:
    for system in ("latefold", "baseline", "faiss"):
        if fitted := growth(series(results, system)):
            power, predict = fitted
            yield [system, f"{power:.2f}", f"{10**power:.2f}x", *(f"{predict(n):,.1f}" for n in PROJECTED)]


def report(results: dict) -> str:
    asked = f"{results['queries']} queries of the {results['half']} half"
    tables = [
        (
            f"{results['source']}: one thread, {asked}",
            "Passages|System|Recall@10|Scoring every 8-bit passage|ms|Against latefold, same setting",
            _searches,
        ),
        ("Builds", "Passages|System|CPU s|Private MiB|MB|Bytes a token|Median; slowest add, s", _builds),
        ("From disk: median ms; MB read; major faults", "Passages|Open|First query|The next ten", _cold),
        (
            "Projections, not measurements",
            "|".join(["System|Power of the size|Ten times the size", *(f"ms at {n:,}" for n in PROJECTED)]),
            _projections,
        ),
    ]
    filled = ((title, header.split("|"), list(rows(results))) for title, header, rows in tables)
    return "\n".join(table(title, header, rows) for title, header, rows in filled if rows)
