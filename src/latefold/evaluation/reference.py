"""The ground truth by exact MaxSim, and recall against it."""

from collections.abc import Iterator, Mapping
from heapq import nlargest
from operator import itemgetter
from typing import Any

import numpy as np

from ..core.tokens import token_sets
from ..index import Index
from ..scoring import maxsim
from .workload import Ranking, Workload

_BATCH_BYTES = 1 << 25


def mean_recall(found: list[Ranking], exact: list[Ranking]) -> float:
    """The share of the exact top k that was found, counting ties. Both must be scored the same way."""

    def share(hits: Ranking, best: Ranking) -> float:
        last = min(best.values())
        return sum(id in best or score >= last for id, score in hits.items()) / len(best)

    return float(np.mean([share(hits, best) for hits, best in zip(found, exact, strict=True)]))


def check_originals(index: Index, originals: Mapping[str, Any]) -> None:
    if not isinstance(originals, Mapping):
        raise ValueError(f"originals is a {type(originals).__name__}: give a dict of token vectors by id")
    held = set(originals)
    if missing := [id for id in index.ids() if id not in held]:
        raise ValueError(
            f"the originals lack {len(missing):,} of the index's documents, such as {missing[0]!r}: "
            "give the vectors of every one"
        )


def float_maxsim(
    index: Index, originals: Mapping[str, Any], workload: Workload, found: list[Ranking], k: int
) -> tuple[list[Ranking], list[Ranking]]:
    """Score with the original vectors, a batch at a time. Returns `found` rescored, and the exact top k."""
    rescored: list[Ranking] = [{} for _ in found]
    exact: list[Ranking] = [{} for _ in found]
    for ids, firsts, passages in _batches(index, originals):
        for at, query in enumerate(workload.vectors):
            best_passages = np.maximum.reduceat(maxsim(query, passages), firsts)
            scores = dict(zip(ids, best_passages.tolist(), strict=True))
            scores.pop(workload.excluded[at] or "", None)
            rescored[at] |= {id: scores[id] for id in found[at] if id in scores}
            exact[at] = dict(nlargest(k, (exact[at] | scores).items(), key=itemgetter(1)))
    return rescored, exact


def _batches(
    index: Index, originals: Mapping[str, Any]
) -> Iterator[tuple[list[str], list[int], list[np.ndarray]]]:
    """Batches of ids, the position of each one's first passage, and the passages' original vectors."""
    passages: list[np.ndarray] = []
    ids, firsts, size = [], [], 0
    for stored in filter(None, index.get_many(index.ids())):
        id, ends = stored.id, np.cumsum([len(passage.vectors) for passage in stored.passages])
        dim = stored.passages[0].vectors.shape[1]
        [tokens] = token_sets(
            [originals[id]], "the original of", dim=dim, holder="this index holds", names=[id]
        ).arrays
        if len(tokens) != ends[-1]:
            raise ValueError(
                f"the original of {id!r} has {len(tokens):,} tokens, but the index holds {ends[-1]:,}: "
                "give the vectors that were added"
            )
        ids.append(id)
        firsts.append(len(passages))
        passages += np.split(tokens, ends[:-1])
        if (size := size + tokens.nbytes) >= _BATCH_BYTES:
            yield ids, firsts, passages
            ids, firsts, passages, size = [], [], [], 0
    if ids:
        yield ids, firsts, passages
