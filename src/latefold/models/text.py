"""Text to token vectors, with a ColBERT-style checkpoint on either runtime."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from . import vocabulary
from .base import Progress, Spans, Stream, TextModel
from .checkpoints import Checkpoint
from .tokenization import Tokenizer, Tokens

Batches = list[
    tuple[list[int], Future[list[np.ndarray]]]
]  # each batch's rows among the texts, and its vectors


class Backbone(Protocol):
    """What a runtime supplies: vectors for token ids."""

    runtime: str
    tokenizer: Tokenizer
    fingerprint: list[float]
    batch_tokens: int  # how many tokens a batch should hold
    pads: bool  # whether a batch may hold texts of different lengths
    concurrent: bool  # whether each core should run batches of its own

    def run(self, batch: Sequence[Tokens], threads: int) -> list[np.ndarray]:
        """The vectors of each text's kept tokens."""


class ColbertModel(TextModel):
    """A ColBERT-style model. `runtime` is "onnx" (int8), "onnx-float32" or "torch"."""

    def __init__(self, checkpoint: Checkpoint, backbone: Backbone, passage_length: int, threads: int) -> None:
        self.name, self.runtime = checkpoint.name, backbone.runtime
        self._backbone, self._tokenizer, self._threads = backbone, backbone.tokenizer, threads
        self._lengths = {"query": self._tokenizer.window, "document": passage_length}
        self.settings = {
            "name": self.name,
            "revision": checkpoint.commit,
            "document_length": passage_length,
            "fingerprint": backbone.fingerprint,
        }

    def max_prefix(self, text: str) -> int:
        return self._tokenizer.max_prefix(text, "document", self._lengths["document"])

    def spans(self, texts: Sequence[str], task: str) -> list[Spans]:
        return self._tokenizer.spans(texts, task, self._lengths[task])

    def can_read(self, text: str) -> bool:
        return vocabulary.can_read(text, self._tokenizer.unknown)

    def queries(self, texts: Sequence[str]) -> list[np.ndarray]:
        window = self._lengths["query"]
        for text in texts:
            if (size := self._tokenizer.max_prefix(text, "query", window)) < len(text):
                raise ValueError(
                    f"the query {text[:40]!r}... is longer than the {window} tokens that "
                    f"{self.name} reads; shorten it to {size:,} characters"
                )
        if len(texts) == 1:
            return self._backbone.run([self._tokenizer.encode(texts[0], "query", window)], self._threads)
        with self._workers() as workers:
            return _collect(texts, self._submit(workers, texts, "query"), None)

    def stream(self, groups: Iterable[Sequence[str]], progress: Progress) -> Stream:
        with self._workers() as workers:
            # One group is always queued, so the workers stay busy while the caller reads and stores.
            queued: deque[tuple[Sequence[str], Batches]] = deque()
            for texts in groups:
                queued.append((texts, self._submit(workers, texts, "document")))
                if len(queued) > 1:
                    yield _collect(*queued.popleft(), progress)
            if queued:
                yield _collect(*queued.popleft(), progress)

    @contextmanager
    def _workers(self) -> Iterator[ThreadPoolExecutor]:
        """Made for each call, so that a forked process has no dead pool."""
        workers = ThreadPoolExecutor(self._threads if self._backbone.concurrent else 1)
        try:
            yield workers
        finally:
            workers.shutdown(cancel_futures=True)

    def _submit(self, workers: ThreadPoolExecutor, texts: Sequence[str], task: str) -> Batches:
        tokens = [self._tokenizer.encode(text, task, self._lengths[task]) for text in texts]
        return [
            (rows, workers.submit(self._backbone.run, [tokens[row] for row in rows], 1))
            for rows in _batches(tokens, self._backbone.batch_tokens, self._backbone.pads)
        ]


def _collect(texts: Sequence[str], batches: Batches, progress: Progress) -> list[np.ndarray]:
    vectors: dict[int, np.ndarray] = {}
    for rows, future in batches:
        vectors.update(zip(rows, future.result(), strict=True))
        if progress:
            progress(sum(len(texts[row]) for row in rows))
    return [vectors[row] for row in range(len(texts))]


def _batches(tokens: Sequence[Tokens], size: int, pads: bool) -> Iterator[list[int]]:
    """The rows of texts of equal length, or of like length if `pads`. The longest go first."""
    shapes = [(len(each.ids), each.attended) for each in tokens]
    rows: list[int] = []
    for row in sorted(range(len(tokens)), key=shapes.__getitem__, reverse=True):
        if rows and (
            (len(rows) + 1) * shapes[rows[0]][0] > size or not (pads or shapes[row] == shapes[rows[0]])
        ):
            yield rows
            rows = []
        rows.append(row)
    if rows:
        yield rows
