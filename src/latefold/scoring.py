"""Exact MaxSim on float vectors."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .core.arguments import check_count
from .core.documents import Match
from .core.tokens import MAX_VALUE, TokenSets, check_shapes, check_values, token_sets
from .gpu import open_device
from .kernels import sets
from .kernels.jit import parallel_for
from .kernels.tiles import pack_floats


def _query(query: Any) -> np.ndarray:
    return np.array(token_sets([query], "the query", names=[None]).arrays[0])


def _on_device(name: Any, query: Any, documents: Iterable[Any], *, mean: bool) -> Any:
    device = open_device(name)
    from .gpu import device_records

    return device_records.maxsim(device, query, documents, mean=mean)


def maxsim(query: Any, documents: Iterable[Any], *, threads: int | None = None, device: Any = None) -> Any:
    """Each document's score: the sum, over the query's tokens, of each one's best dot product in it.

    The scores are a float32 array, or with a torch `device`, a tensor on it.
    """
    if device is not None:
        return _on_device(device, query, documents, mean=False)
    tokens = _query(query)
    checked = check_shapes(documents, "the document", tokens.shape[1], "the query has")
    packed, scores = pack_floats(tokens), np.empty(len(checked), np.float32)

    def score(some: slice) -> None:
        addresses, lengths = checked.addresses[some], checked.lengths[some]
        sets.maxsim(packed, addresses, lengths, checked.dim, MAX_VALUE, scores[some])

    parallel_for(score, len(checked), threads, grain=64)
    if np.isnan(scores).any():  # bad input, or padding between tokens
        check_values(checked, "the document")
        parallel_for(score, len(checked), threads, grain=64)
    return scores


def chamfer(query: Any, documents: Iterable[Any], *, threads: int | None = None, device: Any = None) -> Any:
    """MaxSim divided by the number of query tokens."""
    if device is not None:
        return _on_device(device, query, documents, mean=True)
    tokens = _query(query)
    return maxsim(tokens, documents, threads=threads) / np.float32(len(tokens))


def rerank(query: Any, documents: Iterable[Any], k: int | None = None) -> list[tuple[int, float]]:
    """The best k of a shortlist (all of it by default), as (position in `documents`, MaxSim), best first."""
    k = None if k is None else check_count("k", k)
    scores = maxsim(query, documents)
    return [(int(i), float(scores[i])) for i in np.argsort(-scores, kind="stable")[:k]]


def align(query: np.ndarray, documents: TokenSets) -> list[list[Match]]:
    """In each document, each query token's best token. A document's shares sum to one in magnitude."""
    packed = pack_floats(np.array(query))
    tokens, scores = sets.matches(packed, len(query), documents.addresses, documents.lengths)
    totals = np.abs(scores).sum(axis=1, keepdims=True)
    columns = tokens.tolist(), scores.tolist(), (scores / np.where(totals, totals, 1)).tolist()
    return [list(map(Match, range(len(query)), *each)) for each in zip(*columns, strict=True)]
