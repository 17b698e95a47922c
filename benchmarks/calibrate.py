"""Fit the depth policy's constants: `python -m benchmarks.calibrate`.

It records every passage's estimate and score for SciFact, SelQA and hard cases made from them, and replays
the policy over those records for each point of a grid. The winner scores the fewest passages at the default
settings on the two plain collections, of those that give every case the recall that was asked, or come
closest to that, on the stored tokens. The 0.01 that the docs allow is left for what 8-bit tokens lose. Report
the result on other collections, with benchmarks/recall.py.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numba
import numpy as np

from latefold import Index
from latefold.kernels import records
from latefold.search import depth, segment_table
from latefold.search.depth import LOOKAHEAD, Policy
from latefold.stores.local.search import view_of
from latefold.stores.protocol import Search

from .datasets import load
from .hard import CASES, Sets
from .measure import table as markdown
from .recall import SETTINGS, indexed

GRID = {"linear": (1.7, 1.8), "square": (0.17, 0.2), "doubt": (7.0, 10.0), "late": (0.2, 0.3)}


class Trace(NamedTuple):
    """One query's shortlists in full, end to end."""

    sizes: np.ndarray
    cautions: np.ndarray
    estimates: np.ndarray
    scores: np.ndarray
    sketches: np.ndarray
    documents: np.ndarray
    firsts: np.ndarray  # which passages are distinct
    kth: float  # the k-th best document's score


@numba.njit
def replay(policy: Policy, trace: Trace, k: int, recall: float) -> tuple[float, int]:
    """The recall that a search would reach, and how many passages it would score."""
    sizes, starts = trace.sizes, np.cumsum(trace.sizes) - trace.sizes
    depths, scored = depth.first_depths(policy, sizes, k), np.zeros(len(sizes), np.int64)
    slots, misses = np.full(len(trace.scores), -1, np.int32), np.empty(len(sizes))
    scores, sketches = np.empty_like(trace.scores), np.empty_like(trace.sketches)
    met, deeper = 0, True
    while deeper:
        for stratum, start in enumerate(starts):
            for at in range(start + scored[stratum], start + depths[stratum]):
                document = trace.documents[at]
                if slots[document] < 0:
                    slots[document], scores[met] = met, -np.inf
                    met += 1
                if trace.scores[at] > scores[slots[document]]:
                    scores[slots[document]], sketches[slots[document]] = trace.scores[at], trace.sketches[at]
            scored[stratum] = depths[stratum]
        threshold, budget = depth.goal(scores[:met], sketches[:met], k, recall)
        for stratum, start in enumerate(starts):
            size, stop = sizes[stratum], start + depths[stratum]
            ahead = trace.estimates[start : start + min(size, LOOKAHEAD * depths[stratum])]
            known, firsts = trace.scores[start:stop], trace.firsts[start:stop]
            misses[stratum] = depth.expected_misses(policy, ahead, known, firsts, size, threshold)
        deeper = depth.next_depths(policy, depths, sizes, misses * trace.cautions, budget)
    return min(k, np.count_nonzero(scores[:met] >= trace.kth)) / k, depths.sum()


_locate = numba.njit(lambda entries, positions: segment_table.locate(entries, positions))
_estimate = numba.njit(lambda source, entries, at, length, out: source.estimate(entries, at, length, out))


def traces(index: Index, query: np.ndarray) -> Iterator[Trace | None]:
    """For each of SETTINGS, or None where the index scores every passage anyway."""
    view = view_of(index.store.snapshot, Search(1, 0.95, None, None, None))
    addresses, lengths, sketches, _, documents = _locate(view.table, np.arange(view.total))
    scores = records.score_records(
        view.trained.tokens.layout, query.ctypes.data, len(query), addresses, lengths
    )
    ranked = np.full(view.firsts[-1], -np.inf, np.float32)
    np.maximum.at(ranked, documents, scores)
    ranked.sort()
    by_repetitions = {}
    for k, recall in SETTINGS:
        source, _, strata, request = view.plan(Search(k, recall, None, None, None))
        if request.exhaustive:
            yield None
            continue
        if source.plan.scanned_repetitions not in by_repetitions:
            estimates = np.empty(view.total + 64, np.float32)
            cautions = _estimate(source, view.table, query.ctypes.data, len(query), estimates)[
                strata.partitions
            ]
            lists = [own[np.argsort(-estimates[own])] for own in view.members(strata)]
            columns = (each[np.concatenate(lists)] for each in (estimates, scores, sketches, documents))
            firsts = np.concatenate([depth.distinct(sketches[own]) for own in lists])
            by_repetitions[source.plan.scanned_repetitions] = strata.sizes, cautions, *columns, firsts
        yield Trace(*by_repetitions[source.plan.scanned_repetitions], float(ranked[-k]))


def outcomes(documents: list[Sets], queries: Sets, policies: list[Policy]) -> np.ndarray:
    """(policies, settings, 2): mean recall and depth. An exhaustive search's depth counts as 0."""
    totals = np.zeros((len(policies), len(SETTINGS), 2))
    with indexed(documents) as index:
        for query in queries:
            for at, (trace, setting) in enumerate(zip(traces(index, query), SETTINGS, strict=True)):
                totals[:, at] += [replay(policy, trace, *setting) if trace else (1, 0) for policy in policies]
    return totals / len(queries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=100, help="for each hard case; 300 for the plain two")
    parser.add_argument("--current", action="store_true", help="replay only the constants in use")
    options = parser.parse_args()
    grid = [Policy(**dict(zip(GRID, point, strict=True))) for point in product(*GRID.values())]
    policies = [Policy()] if options.current else grid
    scifact, selqa, results = load("scifact"), load("selqa"), {}
    for data in (scifact, selqa):
        results[data.name] = outcomes([[each] for each in data.documents], data.queries[:300], policies)
    for name, case in list(CASES.items())[1:]:
        queries = selqa.queries[-options.queries :]
        results[name] = outcomes(*case(selqa.documents, queries, np.random.default_rng(0)), policies)
    for name in ("10 and 55 tokens", "lengths, sigma 1.2"):  # cut from long texts, length matters more
        case = CASES[name](scifact.documents[:2000], scifact.queries, np.random.default_rng(0))
        results[f"SciFact, {name}"] = outcomes(*case, policies)
    floors = [recall - 1 / (k * options.queries) for k, recall in SETTINGS]  # one document is sampling noise
    margins = np.min([each[..., 0] - floors for each in results.values()], axis=(0, 2))
    default = SETTINGS.index((10, 0.95))
    costs = results["scifact"][:, default, 1] * results["selqa"][:, default, 1]
    chosen = np.lexsort((costs, -margins.clip(max=0)))[0]
    fits = zip(
        policies, results["scifact"][:, default, 1], results["selqa"][:, default, 1], margins, strict=True
    )
    rows = (
        [*policy[2:], f"{one:.0f}", f"{other:.0f}", f"{margin:+.3f}"] for policy, one, other, margin in fits
    )
    print(markdown("Passages scored, and the worst margin", [*GRID, "SciFact", "SelQA", "Margin"], rows))
    cells = (
        [name, *(f"{recall:.3f} at {scored:,.0f}" for recall, scored in each[chosen])]
        for name, each in results.items()
    )
    header = ["Case", *(f"k={k}, {recall}" for k, recall in SETTINGS)]
    print(markdown(f"Recall, and passages scored, with {policies[chosen]}", header, cells))


if __name__ == "__main__":
    main()
