"""Compile the kernels that a default index uses by running each once, in stages that can overlap."""

import numpy as np

from .codecs.kmeans import ByteTokens
from .codecs.token_codec import TokenCodec
from .core.tokens import TokenSets
from .index import Index
from .kernels.fold import Plan
from .scoring import maxsim
from .search import cascade, depth, postings
from .search.encoding_scan import EncodingScan
from .search.list_probe import ListProbe, Tuning
from .search.segment_table import MASK
from .training.token_groups import group_block

_DIM = 16


def add() -> None:
    """And what explaining a hit and a hybrid search need."""
    documents = np.random.default_rng(0).standard_normal((4, 8, _DIM), np.float32)
    with Index(threads=1) as index:
        index.add(list("abcd"), documents)
        index.explain(documents[0], "a")
    maxsim(documents[0], documents)
    table, numbers, alive = np.zeros((0, 1), np.int64), np.zeros(1, np.int64), np.zeros(0, bool)
    spans, _, _ = postings.find(table, np.frombuffer(b"", np.uint8), numbers, alive)
    postings.bm25(table, spans, np.zeros(0, np.float32), np.zeros(0, np.float32))
    postings.intersect(table, spans, numbers, alive)


def token_lists() -> None:
    """What a large index needs besides."""
    search(ListProbe(np.zeros((0, 0), np.int64), _DIM, np.zeros(0), np.zeros(0), Tuning()))
    sets = TokenSets.trusted([np.eye(_DIM, dtype=np.float32)], _DIM)
    group_block(ByteTokens.of(sets), np.zeros(_DIM, np.int32), _DIM)


def search(probe: ListProbe | None = None) -> None:
    """With arguments of the right types and no query, so that it need not wait for `add`."""
    matrix, numbers, none = np.zeros((1, 1), np.float32), np.zeros(1, np.int32), np.zeros(0, np.int64)
    plan = Plan(matrix, matrix, matrix, numbers, numbers, 1, 1, 1, 1, True, True, 0, False, 1)
    source = EncodingScan(plan, matrix[None], 0, matrix[None, None])
    table, strata = np.zeros((1, MASK + 1), np.int64), cascade.Strata(none, none, none, none, none)
    request = cascade.Request(1, 1.0, 0, False, depth.Policy())
    cascade.search(source, probe, TokenCodec(_DIM, 8).layout, table, strata, request, none, none)
