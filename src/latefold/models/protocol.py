"""What a model of the user's own must offer."""

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class Model(Protocol):
    """Turns texts into token vectors: for each text, an array or tensor of shape (tokens, width).

    Its methods are called by one thread at a time. A model may also have any of these:

    - `name`: a string that the index records. The default is the name of its class.
    - `max_prefix(text)`: how many leading characters of `text` fit in one passage. With it, long texts are
      split into passages; without it, `documents` is given each text whole.
    - `spans(text, task)`: for a "query" or a "document", the (start, end) of the characters behind each
      vector, or None. Without it, `explain` gives scores but no spans.
    """

    def queries(self, texts: list[str], /) -> Iterable[Any]: ...

    def documents(self, texts: list[str], /) -> Iterable[Any]: ...
