"""An index for PyLate's retrievers, in place of `indexes.PLAID`. It needs no import of PyLate."""

import os
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..index import Index
from ..stores.local import catalog


class Latefold:
    """`recall` is `Index.search`'s, and the other options are `Index`'s. `index` is the `Index` itself."""

    is_end_to_end_index = True

    def __init__(
        self,
        index_folder: str | os.PathLike[str] = "indexes",
        index_name: str = "colbert",
        override: bool = False,
        *,
        recall: float = 0.95,
        **options: Any,
    ) -> None:
        # A folder of its own, so that `override` spares a PLAID index of the same name.
        folder = Path(index_folder, index_name, "latefold_index").expanduser()
        if override and (folder / catalog.NAME).exists():
            Index(**options).close()  # a bad option is refused before anything is lost
            # Moved away first, so that an index which is open there never finds half of its files.
            real = folder.resolve()
            shutil.rmtree(real.rename(real.with_name(f"{real.name}.replaced-{uuid.uuid4().hex[:8]}")))
        self.index, self.recall = Index(folder, **options), recall

    def add_documents(
        self, documents_ids: str | Sequence[str], documents_embeddings: Any, batch_size: int | None = None
    ) -> Self:
        """Add or replace documents. `batch_size` has no effect: the index sizes its own batches."""
        self.index.add(_ids(documents_ids), _sets(documents_embeddings))
        return self

    update_documents = add_documents

    def remove_documents(self, documents_ids: str | Sequence[str]) -> Self:
        self.index.delete(_ids(documents_ids))
        return self

    def __call__(
        self, queries_embeddings: Any, k: int = 10, subset: Sequence[Any] | None = None
    ) -> list[list[dict[str, Any]]]:
        """`subset` is a list of ids, or one such list for each query."""
        queries = _sets(queries_embeddings)
        if subset is not None and any(isinstance(each, list | tuple | set) for each in subset):
            if len(subset) != len(queries):
                raise ValueError(
                    f"subset has {len(subset)} lists of ids, but there are {len(queries)} queries"
                )
            found = [
                self.index.search(query, k, recall=self.recall, subset=ids)
                for query, ids in zip(queries, subset, strict=True)
            ]
        else:
            found = self.index.search_many(queries, k, recall=self.recall, subset=subset)
        return [[{"id": hit.id, "score": hit.score} for hit in hits] for hits in found]

    def get_documents_embeddings(self, documents_ids: Sequence[Sequence[str]]) -> list[list[np.ndarray]]:
        """The tokens as they were stored, for each list of ids."""
        return [list(map(self._vectors, _ids(ids))) for ids in documents_ids]

    def _vectors(self, id: str) -> np.ndarray:
        if (document := self.index.get(id)) is None:
            raise ValueError(f"there is no document {id!r} in this index")
        return document.vectors


def _ids(ids: str | Sequence[str]) -> Sequence[str]:
    return [ids] if isinstance(ids, str) else ids


def _sets(embeddings: Any) -> Any:
    """PyLate encodes a single text as one (tokens, dim) array."""
    return [embeddings] if getattr(embeddings, "ndim", None) == 2 else embeddings
