"""Text and pages to token vectors, on sentence-transformers' MultiVectorEncoder."""

import functools
from pathlib import Path

from .base import LoadedModel, Span, Spans, TextModel
from .checkpoints import DEFAULT_MODEL, find, reads_images
from .image import ImageModel
from .protocol import Model
from .text import ColbertModel

__all__ = [
    "DEFAULT_MODEL",
    "ImageModel",
    "LoadedModel",
    "Model",
    "Span",
    "Spans",
    "TextModel",
    "for_text",
    "load",
    "reads_images",
]

DOCUMENT_LENGTH = 300


def load(
    name: str, revision: str | None = None, document_length: int = DOCUMENT_LENGTH
) -> TextModel | ImageModel:
    """The model in a folder, or on the Hugging Face Hub at a commit (the latest by default)."""
    if Path(name).is_dir():
        return _load(str(Path(name).resolve()), None, document_length)
    config = find(name, "config.json", revision)
    if config is None:
        raise ValueError(f"cannot find the model {name!r}; check its name, and the network on first use")
    return _load_commit(name, config.parent.name, document_length)


def for_text(model: LoadedModel) -> TextModel:
    """The model, unless it cannot encode a text as a document."""
    if not isinstance(model, TextModel):
        raise ValueError(f"{model.name!r} reads pages, not text: add PDFs and pictures, or use a text model")
    return model


def _load(name: str, revision: str | None, document_length: int) -> TextModel | ImageModel:
    if reads_images(name, revision):
        return ImageModel(name, revision)
    return ColbertModel(name, revision, document_length)


# A commit never changes, so retrievers can share one copy of its weights.
_load_commit = functools.lru_cache(maxsize=2)(_load)
