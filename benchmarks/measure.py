"""What the benchmarks have in common: a timer, shortlist depth, and Markdown tables."""

from collections.abc import Callable, Iterable
from time import perf_counter

import numpy as np


def _timed(run: Callable[[], object]) -> float:
    start = perf_counter()
    run()
    return perf_counter() - start


def fastest(run: Callable[[], object], budget: float, first: float, most: float = 5) -> float:
    """The shortest of a run that took `first` and those that fit in `budget` seconds, up to `most` in all."""
    times = [first]
    while len(times) < most and sum(times) + min(times) < budget:
        times.append(_timed(run))
    return min(times)


def seconds(run: Callable[[], object], budget: float = 1.0) -> float:
    """The same, after a run to warm up."""
    run()
    return fastest(run, budget, _timed(run), most=1000)


def candidates_needed(estimates: np.ndarray, exact: np.ndarray, share: float = 0.95, k: int = 10) -> int:
    """The shortlist length that holds this share of every query's exact top k, taken together."""
    tops = np.argpartition(-exact, k, axis=1)[:, :k]
    ranks = [(row >= row[top, None]).sum(axis=1) for row, top in zip(estimates, tops, strict=True)]
    return int(np.quantile(ranks, share, method="higher"))


def table(title: str, header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    names = list(header)
    lines = [names, ["---"] * len(names), *rows]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
