"""What goes into an index and what comes back out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Metadata = dict[str, Any]


class Passage(NamedTuple):
    """One token set, as a (tokens, dim) array, the text that it stands for, and bytes to keep beside it.

    `headings` are those of the sections that it lies in, outermost first.
    """

    vectors: Any
    text: str | None = None
    attachment: bytes = b""
    headings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Document:
    """Passages under one id. A search finds a document once, by its best passage."""

    id: str
    passages: Sequence[Passage]
    metadata: Metadata = field(default_factory=dict)

    @property
    def vectors(self) -> Any:
        """The token vectors of every passage, in order, or None if it was read without them."""
        import numpy as np

        if any(passage.vectors is None for passage in self.passages):
            return None
        return np.concatenate([passage.vectors for passage in self.passages])

    @property
    def text(self) -> str | None:
        """The whole text, or None for a document that was added as vectors."""
        texts = [passage.text for passage in self.passages if passage.text is not None]
        return "".join(texts) if texts else None


@dataclass(slots=True)
class Hit:
    """A search result. `text`, `passage` and `headings` tell which passage earned it.

    `context`, if it was asked for, is that passage's text together with its neighbours'.

    `score` is MaxSim or, in a hybrid search, MaxSim plus the passage's keyword score.
    """

    id: str
    score: float
    metadata: Metadata
    text: str | None = None
    passage: int = 0
    headings: tuple[str, ...] = ()
    context: str | None = None


class Match(NamedTuple):
    """A query token's best document token, by position, with their dot product and its share of MaxSim."""

    query_token: int
    document_token: int
    score: float
    share: float
