"""Runs a model of the user's own, and validates what it returns."""

from collections.abc import Iterable, Sequence
from numbers import Integral

import numpy as np

from ..core.batches import batched
from ..core.tokens import token_sets
from .base import PROBE, Progress, Spans, Stream, TextModel, fingerprint
from .locks import FairLock
from .protocol import Model

_BATCH = 32  # texts in one call; a search waits for the call that has begun


class CustomModel(TextModel):
    """Supplies a default for each optional member of `Model` that the object lacks."""

    def __init__(self, model: Model) -> None:
        if not isinstance(model, Model) or isinstance(model, type):
            raise ValueError(
                f"model is {model!r:.60}, but must be a name, a folder, or an object with the methods "
                "queries(texts) and documents(texts)"
            )
        self._model, self._lock = model, FairLock()
        self.name = str(getattr(model, "name", None) or type(model).__name__)
        try:
            probed = fingerprint(self.queries([PROBE])[0])
        except (LookupError, ValueError):  # such as a small vocabulary that lacks the probe's words
            probed = []
        self.settings = {"name": self.name, "custom": True, "fingerprint": probed}

    def queries(self, texts: Sequence[str]) -> list[np.ndarray]:
        return self._encode("queries", texts, None)

    def stream(self, groups: Iterable[Sequence[str]], progress: Progress) -> Stream:
        for texts in groups:
            yield self._encode("documents", texts, progress)

    def max_prefix(self, text: str) -> int:
        if not hasattr(self._model, "max_prefix"):
            return len(text)
        with self._lock:
            size = self._model.max_prefix(text)
        if not isinstance(size, Integral) or int(size) < 0:
            raise ValueError(f"{self.name}.max_prefix returned {size!r}, but must return a character count")
        return min(int(size), len(text))

    def spans(self, texts: Sequence[str], task: str) -> list[Spans]:
        if not hasattr(self._model, "spans"):
            return [[] for _ in texts]
        with self._lock:
            return [
                [None if span is None else (int(span[0]), int(span[1])) for span in spans]
                for spans in (self._model.spans(text, task) for text in texts)
            ]

    def _encode(self, method: str, texts: Sequence[str], progress: Progress) -> list[np.ndarray]:
        vectors: list[np.ndarray] = []
        for batch in batched(texts, _BATCH):
            with self._lock:
                vectors += self._validated(method, batch)
            if progress:
                progress(sum(map(len, batch)))
        return vectors

    def _validated(self, method: str, texts: list[str]) -> list[np.ndarray]:
        result = getattr(self._model, method)(list(texts))
        wrong_count = ValueError(
            f"{self.name}.{method} must return one array for each of the {len(texts)} texts that it is given"
        )
        if not isinstance(result, Iterable):
            raise wrong_count
        arrays, sets = [], iter(result)
        for text, vectors in zip(texts, sets, strict=False):
            checked = token_sets([vectors], f"the result of {self.name}.{method} for", names=[text[:40]])
            arrays.append(checked.arrays[0].copy())  # the model may reuse its buffer
        if len(arrays) < len(texts) or next(sets, None) is not None:
            raise wrong_count
        return arrays
