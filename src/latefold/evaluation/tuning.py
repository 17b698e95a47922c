"""Choose an encoder's shape, by refolding a small copy of the index with each and searching that."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np

from ..codecs.encoder_config import MAX_DIRECTIONS
from ..core.arguments import check_count, check_recall
from ..core.documents import Document, Passage
from ..encoder import Encoder
from ..index import Index
from ..retriever import Retriever
from ..search.cost_model import GROWTH, CostModel
from ..training.trained_state import Shape
from .reference import mean_recall
from .workload import Queries, Ranking, Workload, drawn, index_of, workload

_SAMPLE_BYTES = 1 << 28  # of tokens, as floats
_SAMPLE_PASSAGES = 8  # of one document, so that a few books cannot be the whole sample
_MARGIN = 1.1  # a smaller gain than this is within the sample's noise, and not worth a refold


@dataclass(frozen=True)
class Trial:
    """How one shape did."""

    shape: Shape  # repetitions, buckets, block
    curve: dict[int, float]  # recall in the sample, by the number of candidates
    candidates: float  # needed in the sample, for the recall asked
    bytes: int  # of the whole index, estimated
    work: float  # of a query on the whole index, estimated, in tokens scored

    @property
    def name(self) -> str:
        return " x ".join(map(str, self.shape))

    def recall_at(self, candidates: float) -> float:
        return float(np.interp(np.log(candidates), np.log(list(self.curve)), list(self.curve.values())))


@dataclass(frozen=True)
class Tuning:
    """What `tune` found. Print it, plot it, or read its fields."""

    documents: int
    sampled: int
    queries: int
    query_kind: str
    k: int
    recall: float
    trials: list[Trial]  # smallest first
    current: Trial
    knee: Trial
    applied: bool

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw recall against candidates and against size, and the knee, as a .png, .svg or .pdf."""
        from .plots import draw

        draw(self, path)

    def __str__(self) -> str:
        lines = [
            f"Candidates that hold {self.recall:.1%} of the exact top {self.k} by the stored tokens, for "
            f"{self.queries:,} {self.query_kind} on {self.sampled:,} of {self.documents:,} documents:",
            "repetitions  buckets  block  candidates   work   size",
        ]
        for trial in self.trials:
            marks = [name for name in ("current", "knee") if getattr(self, name) is trial]
            work, size = trial.work / self.current.work, trial.bytes / self.current.bytes
            row = (
                "{:>11}{:>9}{:>7}".format(*trial.shape)
                + f"{trial.candidates:>12.0f}{work:>6.2f}x{size:>6.2f}x"
            )
            lines.append(f"{row}  {', '.join(marks)}".rstrip())
        state = "was applied" if self.applied else "was not applied"
        lines.append(
            f"The knee, {self.knee.name}, {'is the current shape' if self.knee is self.current else state}."
        )
        return "\n".join(lines)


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
    and `progress` hears how many shapes are done, and of how many.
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
    shapes = _shapes(info["dim"], tuple(info["encoding_shape"]), repetitions, buckets, block)
    load = workload(target, queries, check_count("probes", probes), drop_self, rng)

    trials: list[Trial] = []
    with Index(token_bits=info["token_bits"], encoding=info["encoding"]) as copy:
        copy.put(_sample(index, sample, rng))
        sampled, exact = len(copy), load.search(copy, k, recall=1.0)
        for shape in shapes:
            _refold(copy, shape)
            trials.append(_trial(copy, info, _curve(copy, load, exact, k, recall), recall))
            if progress:
                progress(len(trials), len(shapes))

    current = trials[0]
    knee = min(trials, key=lambda trial: trial.work * trial.bytes / (_MARGIN if trial is current else 1))
    if applied := apply and knee is not current:
        _refold(index, knee.shape)
    trials.sort(key=lambda trial: (prod(trial.shape), trial.shape))
    return Tuning(
        info["documents"], sampled, len(load.ids), load.kind, k, recall, trials, current, knee, applied
    )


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
    for at, id in enumerate(drawn(index, count, rng)):
        if size >= _SAMPLE_BYTES and at >= 2:
            return
        if document := index.get(id):
            kept = rng.permutation(len(document.passages))[:_SAMPLE_PASSAGES]
            passages = [Passage(np.array(document.passages[each].vectors)) for each in kept]
            size += sum(passage.vectors.nbytes for passage in passages)
            yield Document(id, passages)


def _curve(copy: Index, load: Workload, exact: list[Ranking], k: int, recall: float) -> dict[int, float]:
    """Recall at ever longer shortlists, until it is half way from what was asked to 1."""
    curve, depth, passages = {}, load.asked(k), copy.info()["passages"]
    while True:
        curve[depth] = mean_recall(load.search(copy, k, candidates=depth), exact)
        if curve[depth] >= (1 + recall) / 2 or depth >= passages:
            return curve
        depth = min(depth * 3 // 2 + 1, passages)


def _needed(curve: dict[int, float], recall: float) -> float:
    """Where the curve first reaches the recall."""
    depths = list(curve)
    end = next((at for at, depth in enumerate(depths) if curve[depth] >= recall), len(depths) - 1)
    around = depths[max(end - 1, 0) : end + 1]
    return float(np.exp(np.interp(recall, [curve[depth] for depth in around], np.log(around))))


def _trial(copy: Index, whole: dict[str, Any], curve: dict[int, float], recall: float) -> Trial:
    info, candidates = copy.info(), _needed(curve, recall)
    shape, rows = info["encoding_shape"], whole["passages"]
    growth = rows / info["passages"]
    work = CostModel(shape, whole["encoding"], whole["dim"], rows, rows, whole["tokens"]).work(
        candidates * growth**GROWTH
    )
    return Trial(shape, curve, candidates, round(info["bytes"] * growth), work)
