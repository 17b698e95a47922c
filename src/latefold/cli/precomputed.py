"""Indexing token vectors that were made elsewhere, without mixing two models' vectors in one index."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..readers import Columns
from ..readers.vectors import holds_vectors
from . import terminal
from .terminal import count, short

if TYPE_CHECKING:
    from ..retriever import Retriever


def without_strays(files: list[Path], named: set[Path], columns: Columns) -> list[Path]:
    """The files, less those of vectors that merely lie in a folder among text, and may be any model's."""
    found = set()
    for path in files:
        try:
            if holds_vectors(path, columns):
                found.add(path)
        except ValueError:
            found.add(path)
            named = named | {path}  # so that its fault is told when it is read
    if len(found) == len(files) or columns.vectors or not (strays := found - named):
        return files
    terminal.warn(
        f"Passed over {count(len(strays), 'file')} of vectors among text, such as {short(str(min(strays)))}; "
        "name one to index it"
    )
    return [path for path in files if path not in strays]


def admit(retriever: "Retriever", widths: dict[Path, int], *, model: str | None, with_text: bool) -> None:
    """Check the files' widths. Beside a model's own vectors, the user must say that it made these too."""
    index = retriever.index
    first, dim = next(iter(widths.items()))
    holder = f"{short(str(first))} has"
    if model is not None:
        dim, holder = retriever.load_model().queries(["width"])[0].shape[1], f"the model {model!r} gives"
    elif index.model or with_text:
        raise ValueError(
            f"{short(str(first))} holds vectors, which mean nothing beside another model's; nothing was "
            "indexed. Give --model if this index's model made them, or else give them an index of their own"
        )
    if index.dim is not None:
        if model is not None and dim != index.dim:
            raise ValueError(f"{holder} vectors of width {dim}, but this index holds width {index.dim}")
        dim, holder = index.dim, "this index holds"
    for path, width in widths.items():
        if width != dim:
            raise ValueError(
                f"{short(str(path))} has vectors of width {width}, but {holder} width {dim}; "
                "nothing was indexed"
            )
    if model is not None:
        index.bind_model(retriever.load_model().settings)
