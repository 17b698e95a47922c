"""What text models and image models have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import checkpoints
from .locks import FairLock

Span = tuple[int, int]

_PROBE = "Sphinx of black quartz, judge my vow."


class Model(ABC):
    """Safe to share between threads. `settings` is what an index remembers of it."""

    settings: dict[str, Any]

    def __init__(self, name: str, revision: str | None, window: int | None = None) -> None:
        self.name = name
        self._model = checkpoints.open_model(name, revision, window)
        # Encoding takes turns, a batch at a time. A tokenizer keeps each call's settings as state, so it
        # has a lock too: its own, or explaining ten hits would wait for ten batches.
        self._encoding, self._tokenizing = FairLock(), FairLock()
        preprocess, lock = self._model.preprocess, self._tokenizing

        def locked(*arguments: Any, **options: Any) -> Any:
            with lock:
                return preprocess(*arguments, **options)

        self._model.preprocess = locked  # `encode` calls it too

    @abstractmethod
    def queries(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Token vectors for whole queries."""

    @abstractmethod
    def spans(self, text: str, task: str) -> list[Span | None]:
        """The characters behind each vector of a "query" or "document"; None for the model's own tokens."""

    def can_read(self, text: str) -> bool:
        """Whether the model's vocabulary covers enough of `text` for its vectors to mean anything."""
        return True

    def matches(self, settings: dict[str, Any]) -> bool:
        """Whether the model with these settings gives the same vectors, up to bfloat16's rounding."""
        ours, theirs = self.settings["fingerprint"], settings.get("fingerprint", ())
        return len(ours) == len(theirs) and bool(np.dot(ours, theirs) > 0.998)

    def _settings(self, revision: str | None, **more: Any) -> dict[str, Any]:
        probe = self.queries([_PROBE])[0].mean(axis=0)[:64]
        fingerprint = [round(float(x), 4) for x in probe / np.linalg.norm(probe)]
        return {"name": self.name, "revision": revision, **more, "fingerprint": fingerprint}

    def _prompt(self, task: str) -> str:
        return self._model.prompts.get(task) or ""

    def _kept(self, features: dict[str, Any], task: str) -> Any:
        """Which of one preprocessed input's tokens get a vector."""
        for module in self._model:
            if type(module).__name__ == "MultiVectorMask":
                features = module(features, task=task)
        return features["attention_mask"][0].bool()
