"""Shortlist quality on real collections. Every figure is a count, so no machine changes it."""

from collections.abc import Iterator
from dataclasses import replace

import faiss
import numpy as np

from latefold import Encoder
from latefold.codecs.encoding_codec import EncodingCodec

from ..datasets import Collection
from ..measure import candidates_needed

QUERIES = 100  # for the search per query token, which scores every token of the collection
NEIGHBOURS = 1024  # of each query token; a document that is never met comes last
SHORTLIST = 100


def _encoders(data: Collection) -> dict[str, Encoder]:
    return {"paper": Encoder.muvera(data.dim), "latefold": Encoder(data.dim).centered(data.documents[::10])}


def _means(sets: list[np.ndarray]) -> np.ndarray:
    means = np.stack([tokens.mean(axis=0) for tokens in sets])
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def _first_seen(data: Collection, queries: list[np.ndarray]) -> np.ndarray:
    """Where each document first turns up when the query tokens take turns to name their next neighbour."""
    neighbours = faiss.knn(np.concatenate(queries), data.tokens, NEIGHBOURS, faiss.METRIC_INNER_PRODUCT)[1]
    owners = np.searchsorted(data.offsets, neighbours, side="right") - 1
    places = np.full((len(queries), len(data.ids)), np.inf)
    for row, lists in zip(places, np.split(owners, np.cumsum(list(map(len, queries)))[:-1]), strict=True):
        documents, firsts = np.unique(lists.T, return_index=True)
        row[documents] = firsts + 1
    return places


def _top(scores: np.ndarray, count: int) -> np.ndarray:
    """A mask of each row's best."""
    return scores >= np.partition(scores, -count, axis=1)[:, -count, None]


def candidates(data: Collection) -> Iterator[list[object]]:
    queries, exact = data.queries[:QUERIES], data.exact_scores[:QUERIES]
    places = _first_seen(data, queries)
    estimates = [-places, _means(queries) @ _means(data.documents).T]
    wide = Encoder.muvera(data.dim, repetitions=40, bits=6, block=data.dim, final_size=10_240)
    for encoder in (wide, *_encoders(data).values()):
        estimates.append(encoder.queries(queries) @ encoder.documents(data.documents).T)
    for share in (0.8, 0.95):
        repeated = np.quantile(places[_top(exact, 10)], share, method="higher")
        needed = [candidates_needed(each, exact, share) for each in estimates]
        yield [data.name, f"{share:.0%}", *(f"{count:,.0f}" for count in (repeated, *needed))]


def _restored(kind: str, encodings: np.ndarray) -> np.ndarray:
    """The encodings that a scan of their codes sees, up to a constant."""
    sample = encodings[:: -(-len(encodings) // EncodingCodec.sample_size(kind))]
    codec = EncodingCodec.train(kind, sample)
    codes, factors = codec.encode(encodings.copy())
    if kind == "pq":
        return codec.book[np.arange(codec.columns), :, codes].reshape(len(codes), -1)
    if kind == "rabitq":
        return (1 - np.float32(2) * np.unpackbits(codes, axis=1, bitorder="little")) * factors[:, None]
    return codes


def compression(data: Collection) -> Iterator[list[object]]:
    exact = data.exact_scores
    for name, encoder in _encoders(data).items():
        queries, documents = encoder.queries(data.queries), encoder.documents(data.documents)
        cells = []
        for kind in ("float", "pq", "rabitq"):
            estimates = queries @ _restored(kind, documents)[:, : encoder.size].T
            held = _top(estimates, SHORTLIST)[_top(exact, 10)].mean()
            cells.append(f"{held:.3f} ({candidates_needed(estimates, exact):,})")
        yield [data.name, name, *cells]


def length(data: Collection) -> Iterator[list[object]]:
    lengths = np.broadcast_to(np.diff(data.offsets), data.exact_scores.shape)
    wanted = _top(data.exact_scores, 10)
    short, long = np.quantile(lengths[wanted], [1 / 3, 2 / 3])
    for name, base in _encoders(data).items():
        for pooling in ("mean", "unit"):
            encoder = Encoder.from_config(replace(base.config, pooling=pooling))
            listed = _top(encoder.queries(data.queries) @ encoder.documents(data.documents).T, SHORTLIST)
            lean = lengths[listed].mean() / lengths[_top(data.exact_scores, SHORTLIST)].mean() - 1
            held = (listed[wanted & third].mean() for third in (lengths <= short, lengths >= long))
            yield [data.name, f"{name}, {pooling}", f"{lean:+.0%}", *(f"{each:.3f}" for each in held)]
