"""Text and pages to token vectors: the model protocol, and checkpoints run on ONNX Runtime or torch."""

import functools
import os
from typing import Any

from ..core.extras import install_command
from ..kernels.jit import default_threads
from . import layouts, torch_runtime
from .base import LoadedModel, Span, Spans, TextModel
from .checkpoints import DEFAULT_MODEL, Checkpoint, NeedsTorch
from .image import ImageModel
from .onnx_runtime import OnnxBackbone
from .protocol import Model
from .text import Backbone, ColbertModel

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
    "runs_on_gpu",
]

PASSAGE_LENGTH = 300


def load(
    name: str,
    revision: str | None = None,
    passage_length: int | None = None,
    *,
    runtime: str | None = None,
    threads: int | None = None,
) -> TextModel | ImageModel:
    """The model in a folder, or on the Hugging Face Hub at a commit. The options are `Retriever`'s."""
    checkpoint, runtime = Checkpoint(name, revision), check_runtime(runtime)
    layouts.vet(checkpoint)
    opened = (_open_commit if checkpoint.commit else _open)(checkpoint.name, checkpoint.commit, runtime)
    if isinstance(opened, ImageModel):
        if passage_length:
            raise ValueError(f"passage_length is for text, and {name!r} reads pages: leave it out")
        return opened
    window = opened.tokenizer.window
    if passage_length and passage_length > window:
        raise ValueError(f"passage_length is {passage_length}, but {name!r} reads at most {window} tokens")
    length = passage_length or min(PASSAGE_LENGTH, window)
    return ColbertModel(checkpoint, opened, length, threads or default_threads())


def check_runtime(runtime: str | None) -> str | None:
    """The runtime that is asked for, by the argument or else by the environment. None leaves it open."""
    asked = runtime or os.environ.get("LATEFOLD_RUNTIME") or None
    if asked not in (None, "onnx", "onnx-float32", "torch"):
        source = "runtime" if runtime else "LATEFOLD_RUNTIME"
        raise ValueError(f"{source} is {asked!r}, but must be 'onnx', 'onnx-float32' or 'torch'")
    return asked


def runs_on_gpu(runtime: str | None) -> bool:
    """Whether a text model would run on a GPU in this process."""
    return check_runtime(runtime) in (None, "torch") and torch_runtime.has_gpu()


def reads_images(name: str, revision: str | None = None) -> bool:
    """Whether it is an image model, without loading its weights."""
    return Checkpoint(name, revision).reads_images()


def reads_pages(stored: dict[str, Any] | None, name: str | None) -> bool:
    """Whether an index's model reads images. For a new index, the model that is named decides."""
    return "images" in stored if stored else bool(name and reads_images(name))


def for_text(model: LoadedModel) -> TextModel:
    """The model, unless it cannot encode a text as a document."""
    if not isinstance(model, TextModel):
        raise ValueError(f"{model.name!r} reads pages, not text: add PDFs and pictures, or use a text model")
    return model


def _open(name: str, commit: str | None, runtime: str | None) -> Backbone | ImageModel:
    checkpoint = Checkpoint(name, commit)
    if checkpoint.reads_images():
        return ImageModel(checkpoint)
    layout = layouts.read_layout(checkpoint)
    if runtime == "torch" or runs_on_gpu(runtime):
        return torch_runtime.TorchBackbone(checkpoint, layout)
    try:
        return OnnxBackbone(checkpoint, layout, quantize=runtime != "onnx-float32")
    except NeedsTorch as reason:
        if runtime:
            raise ValueError(f"{name!r} needs torch, since {reason}: leave the runtime out") from None
        if not torch_runtime.installed():
            raise ImportError(
                f"{name!r} needs the 'torch' extra, since {reason}: run {install_command('torch')}"
            ) from None
    return torch_runtime.TorchBackbone(checkpoint, layout)


# A commit never changes, so retrievers can share one copy of its weights.
_open_commit = functools.lru_cache(maxsize=2)(_open)
