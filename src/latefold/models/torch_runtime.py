"""A model that sentence-transformers runs."""

from typing import Any

from . import checkpoints
from .base import PROBE, LoadedModel, fingerprint
from .locks import FairLock


class TorchModel(LoadedModel):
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

    def _settings(self, revision: str | None, **more: Any) -> dict[str, Any]:
        return {
            "name": self.name,
            "revision": revision,
            **more,
            "fingerprint": fingerprint(self.queries([PROBE])[0]),
        }

    def _prompt(self, task: str) -> str:
        return self._model.prompts.get(task) or ""

    def _kept(self, features: dict[str, Any], task: str) -> Any:
        """Which of one preprocessed input's tokens get a vector."""
        for module in self._model:
            if type(module).__name__ == "MultiVectorMask":
                features = module(features, task=task)
        return features["attention_mask"][0].bool()
