"""Time every system in turn, round after round, so that a slow spell of the machine falls on them all."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from . import cold, indexes
from .builds import Builds, cost
from .workers import in_own_process

COLD_TRIALS = 3
COLD_QUERIES = 11


@dataclass
class Entrant:
    """`run` times one round, in milliseconds a query. `point` is all else that is known of it."""

    point: dict
    run: Callable[[], float]


def ours(system: str, process: Executor, builds: Builds, folder: Path, **options: float) -> Entrant:
    """An index of any version of latefold. Finding its recall also warms it up."""

    def search() -> tuple[float, list[list[int]]]:
        return process.submit(indexes.search, folder, builds.queries, **options).result()

    truth = builds.truth()
    point = {
        "system": system,
        "passages": builds.count,
        "asked": options.get("recall"),
        "build": cost(folder),
    }
    point |= {"recall": truth.recall(search()[1]), "recall_of_scoring_all": truth.of_scoring_all}
    return Entrant(point, lambda: search()[0])


def faiss(
    process: Executor, builds: Builds, k_sims: Sequence[int], factories: Sequence[str]
) -> list[Entrant]:
    """The pipeline that is fastest in a short trial, if any reaches the target."""
    from . import peer

    folders = {k_sim: builds.faiss(k_sim, factories) for k_sim in k_sims}
    pipelines = [each for k_sim, folder in folders.items() for each in builds.pipelines(k_sim, folder)]
    a_candidate = process.submit(peer.candidate_ms, builds.documents, builds.queries[0]).result()

    def search(pipeline: dict, queries: indexes.Queries = builds.queries) -> float:
        return process.submit(
            peer.search, folders[pipeline["k_sim"]], pipeline, queries, a_candidate
        ).result()

    tried = [each | {"ms": search(each, builds.queries[:10])} for each in pipelines]
    if not tried:
        return []
    best = min(tried, key=lambda each: each["ms"])
    point = {"system": "faiss", "passages": builds.count, "asked": None, "candidate_ms": a_candidate}
    return [Entrant(point | best | {"tried": tried}, lambda: search(best))]


def race(entrants: list[Entrant], rounds: int) -> list[dict]:
    """Each entrant's point, with the time of its best round."""
    times = zip(*([entrant.run() for entrant in entrants] for _ in range(rounds)), strict=True)
    return [each.point | {"ms": min(own), "rounds": own} for each, own in zip(entrants, times, strict=True)]


def from_disk(builds: Builds, other: Builds | None) -> dict:
    """Medians of several cold starts, each in a new process and with queries of its own."""
    folder, warm = builds.ours(), other and other.ours()
    asked = [builds.queries[first::COLD_TRIALS][:COLD_QUERIES] for first in range(COLD_TRIALS)]
    trials = [in_own_process(cold.trial, folder, queries, builds.documents, warm) for queries in asked]

    def medians(steps: slice) -> dict[str, float]:
        costs = [each for trial in trials for each in trial[steps]]
        return {name: median(each[name] for each in costs) for name in costs[0]}

    steps = {"open": slice(1), "first": slice(1, 2), "following": slice(2, None)}
    return {"passages": builds.count, "trials": trials} | {name: medians(of) for name, of in steps.items()}
