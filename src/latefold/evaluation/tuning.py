"""Choose an encoder's shape, by trying each candidate on a small copy of the index."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from math import prod
from typing import Any, cast

import numpy as np

from ..codecs.encoder_config import MAX_DIRECTIONS
from ..core.arguments import check_count, check_recall
from ..core.documents import Document, Passage
from ..encoder import Encoder
from ..index import Index
from ..retriever import Retriever
from ..search.cost_model import GROWTH, CostModel
from ..stores.local.store import LocalStore
from ..training.trained_state import Shape
from .reference import mean_recall
from .trials import Trial, Tuning
from .workload import Queries, Ranking, Workload, index_of, make_workload, sample_ids

_SAMPLE_BYTES = 1 << 28  # the most that the sample's tokens may take, as floats
_SAMPLE_PASSAGES = 8  # the most from one document, so that a few books cannot fill the sample
_MARGIN = 1.1  # a smaller gain than this is within the sample's noise, and not worth a refold


def tune(
    target: Index | Retriever,
    queries: Queries | None = None,
    *,
    repetitions: Iterable[int] | None = None,
    buckets: Iterable[int] | None = None,
    block: Iterable[int] | None = None,
    k: int = 10,
    recall: float = 0.95,
    sample: int = 2000,
    drop_self: bool = False,
    probes: int = 200,
    seed: int = 0,
    apply: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Tuning:
    """Try the current shape, and every mix of `repetitions`, `buckets` and `block`, on `sample` documents.

    Each of the three defaults to half, once and twice its current value. The knee is where 1% more bytes
    stop buying 1% less work. The index is refolded to it only with `apply`. Queries are as for `evaluate`,
    and `progress` is called with the number of shapes done and their total.
    """
    index, k, rng = index_of(target), check_count("k", k), np.random.default_rng(seed)
    recall = check_recall(recall)
    if min(check_count("sample", sample), len(index)) < 2 * k:
        raise ValueError(
            f"tuning for the top {k} takes {2 * k} documents or more, in the index and the sample"
        )
    info = index.info()
    if not index.capabilities.tuning:
        raise ValueError("a database's limits set this index's shape: tuning is for an index in a folder")
    if info["encoder"] == "given":
        raise ValueError("this index keeps the encoder that it was given, so it has no shape to tune")
    if info["listed_passages"] and "device" not in info:
        raise ValueError(
            f"{info['listed_passages']:,} of this index's {info['passages']:,} passages are searched by "
            "token lists, which have no shape to tune: choose a recall instead"
        )
    shapes = _shapes(info["dim"], tuple(info["encoding_shape"]), repetitions, buckets, block)
    workload = make_workload(target, queries, probes, drop_self, rng)

    trials: list[Trial] = []
    with Index(token_bits=info["token_bits"], encoding=info["encoding"]) as copy:
        cast(LocalStore, copy.store).prefers_lists = False  # a large shape would be given token lists
        copy.put(_sample(index, sample, rng))
        sampled, exact = len(copy), workload.search(copy, k, recall=1.0)
        for shape in shapes:
            _refold(copy, shape)
            trials.append(_trial(copy, info, _curve(copy, workload, exact, k, recall), recall))
            if progress:
                progress(len(trials), len(shapes))

    current = trials[0]
    knee = min(trials, key=lambda trial: trial.work * trial.bytes / (_MARGIN if trial is current else 1))
    if applied := apply and knee is not current:
        _refold(index, knee.shape)
    trials.sort(key=lambda trial: (prod(trial.shape), trial.shape))
    counts = info["documents"], sampled, len(workload.ids)
    return Tuning(*counts, workload.kind, k, recall, trials, current, knee, applied)


def _refold(index: Index, shape: Shape) -> None:
    index.refold(repetitions=shape[0], buckets=shape[1], block=shape[2])


def _shapes(dim: int, current: Shape, *given: Iterable[int] | None) -> list[Shape]:
    """The shapes to try, the current one first. One that no encoder can have is refused before any work."""
    repetitions, buckets, block = current
    near = {
        "repetitions": [max(1, repetitions // 2), repetitions, 2 * repetitions],
        "buckets": [max(2, buckets // 4 * 2), buckets, min(2 * buckets, 2 * MAX_DIRECTIONS)],
        "block": [max(1, block // 2), block, min(2 * block, dim)],
    }
    for name, values in zip(near, given, strict=True):
        if values is not None:
            near[name] = [
                check_count(name, value) for value in (values if isinstance(values, Iterable) else [values])
            ]
            if not near[name]:
                raise ValueError(f"{name} is empty: give a value to try, or leave it out")
    mixes = product(near["repetitions"], near["buckets"], near["block"])
    return [
        Encoder(dim, repetitions=shape[0], buckets=shape[1], block=shape[2]).shape
        for shape in dict.fromkeys([current, *mixes])
    ]


def _sample(index: Index, count: int, rng: np.random.Generator) -> Iterator[Document]:
    size = 0
    for at, id in enumerate(sample_ids(index, count, rng)):
        if size >= _SAMPLE_BYTES and at >= 2:
            return
        if document := index.get(id):
            kept = rng.permutation(len(document.passages))[:_SAMPLE_PASSAGES]
            passages = [Passage(np.array(document.passages[each].vectors)) for each in kept]
            size += sum(passage.vectors.nbytes for passage in passages)
            yield Document(id, passages)


def _curve(copy: Index, workload: Workload, exact: list[Ranking], k: int, recall: float) -> dict[int, float]:
    """Recall by the shortlist's length, which grows until recall is halfway from the target to 1."""
    curve, depth, passages = {}, workload.fetch_size(k), copy.info()["passages"]
    while True:
        curve[depth] = mean_recall(workload.search(copy, k, candidates=depth), exact)
        if curve[depth] >= (1 + recall) / 2 or depth >= passages:
            return curve
        depth = min(depth * 3 // 2 + 1, passages)


def _needed(curve: dict[int, float], recall: float) -> float:
    """The number of candidates at which the curve first reaches the recall, by interpolation."""
    depths = list(curve)
    end = next((at for at, depth in enumerate(depths) if curve[depth] >= recall), len(depths) - 1)
    around = depths[max(end - 1, 0) : end + 1]
    return float(np.exp(np.interp(recall, [curve[depth] for depth in around], np.log(around))))


def _trial(copy: Index, full: dict[str, Any], curve: dict[int, float], recall: float) -> Trial:
    info, candidates = copy.info(), _needed(curve, recall)
    shape, rows = info["encoding_shape"], full["passages"]
    growth = rows / info["passages"]
    work = CostModel(shape, full["encoding"], full["dim"], rows, rows, full["tokens"]).work(
        candidates * growth**GROWTH
    )
    return Trial(shape, curve, candidates, round(info["bytes"] * growth), work)
