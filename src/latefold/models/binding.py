"""Which model goes with an index, also after another index has taken its place."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .. import models
from ..core import forks
from ..core.documents import Document
from ..index import Index
from ..kernels.cache import start_compiling
from .custom import CustomModel

Settings = dict[str, Any]


class Binding:
    """Loads the model that the index records, or else the one that the user gave.

    An index never changes its model. So once one has been seen, different settings mean a different index,
    and the user's choice says nothing about the vectors in that.
    """

    def __init__(
        self,
        index: Index,
        model: str | os.PathLike[str] | models.Model | None,
        *,
        passage_length: int | None,
        pool: int | None,
        runtime: str | None,
        threads: int | None,
    ) -> None:
        self._passage_length, self._runtime, self._threads = (
            passage_length,
            models.check_runtime(runtime),
            threads,
        )
        self._index, self._custom, self._pool = index, None, pool
        if model is None or isinstance(model, str | os.PathLike):
            name = None if model is None else os.fspath(model)
        else:
            if passage_length or runtime:
                raise ValueError("passage_length and runtime are not for a model object: leave them out")
            self._custom = CustomModel(model)
            name = self._custom.name
        self.given, self.is_custom = name, self._custom is not None
        self._first = stored = index.model
        self._loaded: models.TextModel | models.ImageModel | None = None
        self._loaded_for: Settings | None = None
        self._loading = forks.Lock()
        if stored and passage_length:
            _check_passage_length(stored, passage_length)
        self.pool(stored)
        if stored and self._custom:
            self.load()
        elif stored and name not in (None, stored.get("name")):
            # Only its vectors can tell whether a folder holds a copy of the index's model.
            if not Path(str(name)).is_dir():
                raise _mismatch(stored, str(name))
            self.load()

    def name(self, stored: Settings | None) -> str | None:
        """The model for an index with these settings, or None if nothing names one."""
        self._first = self._first or stored
        if self.given and (stored == self._first or not (stored or len(self._index))):
            return self.given
        return stored.get("name") if stored else None

    def pool(self, stored: Settings | None) -> int:
        """The pool factor for an index with these settings. Raises if the user asked for another."""
        factor = stored.get("pool", 1) if stored else self._pool or 1
        if self._pool not in (None, factor):
            raise ValueError(
                f"this index was built with pool {factor}, not {self._pool}; "
                "leave it out, or build a new index"
            )
        return factor

    def load(self) -> models.TextModel | models.ImageModel:
        with self._loading:
            stored = self._index.model
            if (name := self.name(stored)) is None and len(self._index):
                raise ValueError("this index was filled with vectors; name the model that made them")
            if self._loaded is None or not (stored == self._loaded_for or _serves(self._loaded, stored)):
                self._loaded = self._open(name or models.DEFAULT_MODEL, stored or {})
            self._loaded_for = stored
            if stored and not self._loaded.matches(stored):
                raise _mismatch(stored, self._loaded.name)
            return self._loaded

    def _open(self, name: str, settings: Settings) -> models.TextModel | models.ImageModel:
        if self._custom and (
            settings == (self._first or {}) or not settings or self._custom.matches(settings)
        ):
            return self._custom
        if settings.get("custom"):
            raise ValueError(
                f"this index was built with {settings.get('name')!r}, a model object that latefold cannot "
                "load by name; open it in Python with Retriever(location, model=that_object)"
            )
        start_compiling()  # on a first run, beside the model's download and conversion
        length = settings.get("document_length") if settings else self._passage_length
        return models.load(
            name, settings.get("revision"), length, runtime=self._runtime, threads=self._threads
        )

    def bind(self, model: models.LoadedModel) -> Settings:
        """Record the model and the pool factor in the index, and return the index's settings."""
        bound = self._index.bind_model(with_pool(model.settings, self.pool(None)))
        if not model.matches(bound):  # another process bound its model first
            raise _mismatch(bound, model.name)
        if length := model.settings.get("document_length"):
            _check_passage_length(bound, length)
        self._first = self._first or bound
        return bound

    def put(self, documents: Iterable[Document], bound: Settings) -> int:
        """Store a model's documents, unless the index has been replaced by one of another model."""

        def checked() -> Iterator[Document]:
            yield from documents
            if self._index.model != bound:
                raise ValueError("the index was replaced during this add, and nothing was added: repeat it")

        return self._index.put(checked())


def with_pool(settings: Settings, factor: int) -> Settings:
    """A model's settings, as an index that pools by this factor records them."""
    return settings | {"pool": factor} if factor > 1 else settings


def _serves(model: models.LoadedModel, stored: Settings | None) -> bool:
    if not stored:
        return False
    return model.matches(stored) and model.settings.get("document_length") == stored.get("document_length")


def _check_passage_length(stored: Settings, length: int) -> None:
    if stored.get("images"):
        raise ValueError("passage_length is for text, and this index holds pages: leave it out")
    if stored.get("document_length", length) != length:
        raise ValueError(
            f"this index was built with passage_length {stored['document_length']}, not {length}; "
            "leave it out, or build a new index"
        )


def _mismatch(stored: Settings, name: str) -> ValueError:
    if name == stored.get("name"):
        return ValueError(f"the model {name!r} has changed since this index was built; build a new index")
    return ValueError(
        f"this index was built with the model {stored.get('name')!r}, not {name!r}; "
        f"{'pass that model' if stored.get('custom') else 'leave the model out'}, or build a new index"
    )
