"""The second half of a sync: bring an index in step with the files that a `SyncPlan` has read."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from .. import models
from ..core.batches import batched
from ..core.messages import shorten
from ..index import Index
from ..readers import images
from .file_keys import with_user_keys
from .intake import Progress, batched_by_size, changed_documents
from .sync_plan import SyncPlan, id_collision

# An interrupted sync loses at most one commit's work, which is under a minute on a small CPU.
CHARACTERS_PER_COMMIT = 100_000
PAGES_PER_COMMIT = 16


class Target(Protocol):
    """What a sync needs of a `Retriever`."""

    index: Index

    def load_model(self) -> Any: ...
    def add(self, ids: Any, texts: Any, *, metadata: Any, progress: Progress) -> int: ...
    def add_pages(self, ids: Any, pages: Any, *, texts: Any, metadata: Any, progress: Progress) -> int: ...


@dataclass(frozen=True)
class SyncReport:
    """What a sync did, in numbers of documents. The plan lists the empty documents and the failed files."""

    indexed: int = 0
    unchanged: int = 0
    deleted: int = 0
    kept: int = 0  # no file holds them now, and `prune` would delete them


def add_records(target: Target, plan: SyncPlan, progress: Progress) -> int:
    """Encode and store the plan's texts or pages, and return how many were new or changed."""
    if plan.pages:
        batches = batched(plan.records(), PAGES_PER_COMMIT)
    else:
        batches = batched_by_size(plan.records(), CHARACTERS_PER_COMMIT)
    indexed = 0
    for batch in batches:
        ids, texts, fields = zip(*with_user_keys(target.index, batch), strict=True)
        if plan.pages:
            pages = map(images.draw, batch)
            indexed += target.add_pages(ids, pages, texts=texts, metadata=fields, progress=progress)
        else:
            indexed += target.add(ids, texts, metadata=fields, progress=progress)
    return indexed


def sync(
    target: Target,
    plan: SyncPlan,
    *,
    prune: bool = False,
    vectors_model: str | None = None,
    progress: Progress = None,
    add: Callable[[Target, SyncPlan, Progress], int] = add_records,
) -> SyncReport:
    """Store the plan's new and changed documents. With `prune`, delete those that have left its paths.

    `vectors_model` names the target's model if the user says that it made the precomputed vectors.
    `progress` is given amounts that sum to the plan's characters and tokens. `add` may encode elsewhere,
    as on a cluster.
    """
    index = target.index
    _check_ids(index, plan, prune)
    if plan.widths:
        _admit_vectors(target, plan, vectors_model)
    indexed = add(target, plan, progress)
    for path in plan.vector_files:
        indexed += index.put(
            changed_documents(index, with_user_keys(index, plan.precomputed(path)), progress)
        )
    cut_off, gone = _missing(index, plan)
    # Even without `prune`, an emptied document must not keep its old text, nor a file its lost pages.
    deleted = index.delete(plan.empty + cut_off + (gone if prune else []))
    return SyncReport(indexed, plan.documents - indexed, deleted, 0 if prune else len(gone))


def reads_pages(location: str, model: str | None) -> bool:
    """Whether the index's model reads images. For a new index, the model that is named decides."""
    try:
        with Index(location, create=False) as index:
            stored = index.model
    except FileNotFoundError:
        stored = None
    return "images" in stored if stored else bool(model and models.reads_images(model))


def source_filter(path: Path) -> dict[str, Any]:
    """A filter for the documents that came from this file, or from files below this folder."""
    folder = str(path).rstrip(os.sep)
    below = {"$gte": folder + os.sep, "$lt": folder + chr(ord(os.sep) + 1)}
    return {"$or": [{"source": str(path)}, {"source": below}]}


def _check_ids(index: Index, plan: SyncPlan, prune: bool) -> None:
    """Refuse to overwrite another source's document, unless pruning would delete that document anyway."""
    read = {*plan.files, *plan.vector_files}
    held = index.get_many(plan.sources, vectors=False)
    for (id, path), stored in zip(plan.sources.items(), held, strict=True):
        if stored is None or (old := stored.metadata.get("source", "the index")) == str(path):
            continue
        if "source" not in stored.metadata and f"{id}#".startswith(f"{plan.prefix}{path}#"):
            continue  # the file's own document, whose metadata the user has replaced
        source = Path(str(old))
        is_pruned = prune and any(map(source.is_relative_to, plan.roots))
        if not (is_pruned and (source in read or plan.has_vanished(source))):
            raise id_collision(id, old, path)


def _admit_vectors(target: Target, plan: SyncPlan, model: str | None) -> None:
    """Keep two models' vectors out of one index: check the precomputed vectors, and record their model."""
    index = target.index
    first, dim = next(iter(plan.widths.items()))
    holder = f"{shorten(first)} has"
    if model is not None:
        dim, holder = target.load_model().queries(["width"])[0].shape[1], f"the model {model!r} gives"
    elif index.model or plan.characters:
        raise ValueError(
            f"{shorten(first)} holds vectors, which mean nothing beside another model's; nothing was "
            "indexed. Give --model if this index's model made them, or else give them an index of their own"
        )
    if index.dim is not None:
        if model is not None and dim != index.dim:
            raise ValueError(f"{holder} vectors of width {dim}, but this index holds width {index.dim}")
        dim, holder = index.dim, "this index holds"
    for path, width in plan.widths.items():
        if width != dim:
            raise ValueError(
                f"{shorten(path)} has vectors of width {width}, but {holder} width {dim}; nothing was indexed"
            )
    if model is not None:
        index.bind_model(target.load_model().settings)


def _missing(index: Index, plan: SyncPlan) -> tuple[list[str], list[str]]:
    """The stored ids from the plan's paths that no file holds now, in two lists.

    The first has the numbered pages and rows that were cut off a file, and the second has all the others.
    A file that is still there but was not read, such as a broken one, keeps its documents.
    """
    read, cut_off, gone = {*plan.files, *plan.vector_files}, [], []
    held = {id for root in plan.roots for id in index.ids(where=source_filter(root))}
    absent = [id for id in held if id.startswith(plan.prefix) and id not in plan.sources]
    for stored in filter(None, index.get_many(absent, vectors=False)):
        source = Path(str(stored.metadata["source"]))
        if source in read and stored.id.startswith(f"{plan.prefix}{source}#"):
            cut_off.append(stored.id)
        elif source in read or plan.has_vanished(source):
            gone.append(stored.id)
    return cut_off, gone
