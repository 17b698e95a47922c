"""What the rest of latefold asks of a loaded model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

import numpy as np

Span = tuple[int, int]
Spans = Sequence[Span | None]
Progress = Callable[[int], None] | None
Stream = Generator[list[np.ndarray], None, None]

PROBE = "Sphinx of black quartz, judge my vow."


def fingerprint(probe: np.ndarray) -> list[float]:
    """A summary of a model's vectors for the query `PROBE`. Empty if they have no direction."""
    mean = probe.mean(axis=0)[:64]
    norm = np.linalg.norm(mean)
    return [round(float(x), 4) for x in mean / norm] if norm > 0 else []


class LoadedModel(ABC):
    """Safe to share between threads. `settings` is what an index records about it."""

    name: str
    settings: dict[str, Any]

    @abstractmethod
    def queries(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Token vectors for whole queries."""

    @abstractmethod
    def spans(self, texts: Sequence[str], task: str) -> list[Spans]:
        """For each "query" or "document", the characters behind each vector.

        A span is None for a token that the model added. A model that cannot tell gives no spans.
        """

    def can_read(self, text: str) -> bool:
        """Whether the model's vocabulary covers enough of `text` for its vectors to mean anything."""
        return True

    def matches(self, settings: dict[str, Any]) -> bool:
        """Whether the model with these settings gives the same vectors, up to bfloat16's rounding."""
        ours, theirs = self.settings["fingerprint"], settings.get("fingerprint", ())
        if not ours and not theirs:
            return self.name == settings.get("name")
        return len(ours) == len(theirs) and bool(np.dot(ours, theirs) > 0.998)


class TextModel(LoadedModel):
    """A model whose documents are text."""

    @abstractmethod
    def max_prefix(self, text: str) -> int:
        """How many leading characters of `text` fit in one passage."""

    @abstractmethod
    def stream(self, groups: Iterable[Sequence[str]], progress: Progress) -> Stream:
        """Token vectors for each group of passages. It may read one group ahead.

        `progress` is called, in the caller's thread, with the number of characters in each finished batch.
        """

    def documents(self, texts: Sequence[str], progress: Progress = None) -> list[np.ndarray]:
        """Token vectors for passages that each fit."""
        [vectors] = self.stream([texts], progress)
        return vectors
