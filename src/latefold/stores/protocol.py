"""The interface between `Index` and a store. Every argument has been validated already."""

import os
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..codecs.encoder_config import check_polytope, check_size
from ..codecs.token_codec import TOKEN_BITS
from ..core.batches import Batch
from ..core.documents import Document, Hit, Passage
from ..core.errors import DamagedIndexError as DamagedIndexError
from ..core.errors import damage_in as damage_in
from ..core.facets import Sample
from ..core.filters import Filter
from ..core.tokens import MAX_WIDTH, TokenSets
from ..core.updates import Update
from ..encoder import Encoder
from ..training.trained_state import Shape, TrainedState

CLOSED = "this index is closed: open it again"
Sources = dict[str, dict[str, Any]]  # what a sync remembers of each file or folder, by path


@dataclass(frozen=True)
class Options:
    """How an index is opened. None accepts what it has, or the default for a new one."""

    token_bits: int | None
    encoding: str | None
    encoder: Encoder | None
    threads: int | None
    create: bool
    device: Any = None  # a `gpu.device.Device`, for a local store, whose queries are then `DeviceSets`

    def check_against(self, token_bits: int, encoding: str, user_encoder: Encoder | None) -> None:
        """Refuse options that differ from those that the index was made with."""
        for name, asked, held in (
            ("token_bits", self.token_bits, token_bits),
            ("encoding", self.encoding, encoding),
        ):
            if asked not in (None, held):
                raise ValueError(
                    f"this index has {name}={held!r}, not {asked!r}: leave it out, or make a new one"
                )
        if self.encoder is not None:
            ours, theirs = user_encoder.config.arrays() if user_encoder else {}, self.encoder.config.arrays()
            if ours.keys() != theirs.keys() or not all(np.array_equal(ours[n], theirs[n]) for n in ours):
                raise ValueError("this index was made with another encoder: leave it out, or make a new one")


@dataclass(slots=True)
class Search:
    """The parameters of one search call."""

    k: int
    recall: float
    where: Filter | None
    subset: Set[str] | None
    candidates: int | None
    texts: list[str] | None = None  # each query's words, for a hybrid search


@dataclass(frozen=True)
class Capabilities:
    """What a store can do beyond what every store does. It is known before the store is opened."""

    backup: bool = False  # latefold itself can `check` it and `backup` it
    device: bool = False  # it can be searched on a torch device
    tuning: bool = False  # its encoder's shape is ours to choose, and not set by a database's limits
    cluster: bool = False  # writers on several machines can share it


class Store(Protocol):
    @property
    def dim(self) -> int | None:
        """The tokens' width, once there is one."""

    @property
    def model(self) -> dict[str, Any] | None: ...

    @property
    def has_words(self) -> bool:
        """Whether some document has words, which hybrid search needs."""

    def bind_model(self, model: dict[str, Any]) -> dict[str, Any]: ...

    @property
    def sources(self) -> Sources: ...

    def change_sources(self, edit: Callable[[Sources], Sources]) -> None: ...

    def put(self, batches: Iterable[Batch]) -> None: ...

    def delete(self, ids: Set[str] | None, where: Filter | None) -> int: ...

    def update(self, ids: Set[str] | None, where: Filter | None, update: Update) -> int: ...

    def get(self, ids: Sequence[str], vectors: bool) -> list[Document | None]: ...

    def passages(self, places: Sequence[tuple[str, int]], vectors: bool) -> list[Passage | None]:
        """Each (id, passage) that exists, without reading the rest of its document."""

    def passage_scores(self, query: np.ndarray, text: str | None, ids: Sequence[str]) -> list[np.ndarray]:
        """The score of every passage of each document, as a search gives it. Empty for a missing document."""

    def ids(self, where: Filter | None) -> list[str]: ...

    def ids_after(self, id: str, where: Filter | None, limit: int | None) -> list[str]:
        """The first `limit` matching ids that sort after this one, in order."""

    def sample(self, where: Filter | None, limit: int) -> Sample:
        """The metadata of matching documents, of which no more than `limit` are read."""

    def count(self) -> int: ...

    def search(self, queries: TokenSets, search: Search) -> list[list[Hit]]: ...

    def optimize(self, shape: Shape | None) -> None:
        """Compact and retrain. With a shape, the encoder takes it and keeps it from then on."""

    def info(self) -> dict[str, Any]: ...

    def check(self) -> None:
        """Only with the `backup` capability."""

    def backup(self, target: str | os.PathLike[str]) -> None:
        """Only with the `backup` capability."""

    def close(self) -> None: ...


def check_settings(token_bits: Any, dim: Any, model: Any, shape: Any, *counts: Any) -> None:
    """Validate the settings that every store keeps, after reading them back from JSON."""
    numbers = [token_bits, *counts, *([] if dim is None else [dim]), *([] if shape is None else shape)]
    if any(type(number) is not int or not 0 <= number < 1 << 63 for number in numbers):
        raise ValueError("one of its settings is not a count")
    if token_bits not in TOKEN_BITS or not (dim is None or 2 <= dim <= MAX_WIDTH):
        raise ValueError("its token_bits or its width is out of range")
    if not isinstance(model, dict | None):
        raise ValueError("its note of the model is not a dictionary")
    if shape is not None:
        check_size(dim, *shape)
        check_polytope(shape[1])


def check_sources(sources: Any) -> None:
    if not (isinstance(sources, dict) and all(isinstance(each, dict) for each in sources.values())):
        raise ValueError("its list of sources is not a dictionary of dictionaries")


def check_refoldable(trained: TrainedState | None) -> None:
    if trained and trained.user_encoder:
        raise ValueError("this index keeps the encoder that it was given: make a new one to change it")


def describe(trained: TrainedState | None, encoding: str) -> dict[str, Any]:
    """The entries of `info` that describe the encoder."""
    encoder = trained and trained.encoder
    return {
        "encoder": "given" if trained and trained.user_encoder else "fitted",
        "encoding": encoding,
        "encoding_size": encoder and encoder.size,
        "encoding_shape": encoder and encoder.shape,
    }


def check_width(sets: TokenSets, dim: int | None, item: str) -> None:
    """Check a width against the store's own snapshot, since another writer may have just set it."""
    if dim not in (None, sets.dim):
        raise ValueError(f"{item} has vectors of width {sets.dim}, but this index holds width {dim}")
