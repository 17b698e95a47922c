"""Pages to patch vectors, and questions to vectors that meet them."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.extras import require
from .base import PROBE, LoadedModel, Spans, fingerprint
from .checkpoints import Checkpoint
from .locks import FairLock
from .torch_runtime import open_model

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_QUERY_TOKENS = 512


class ImageModel(LoadedModel):
    """A ColPali-style model."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.name = name = checkpoint.name
        self._model = open_model(checkpoint, "images")
        # Encoding takes turns, a batch at a time. The processor keeps each call's settings as state, so it
        # has a lock too: its own, or explaining a hit would wait for a batch.
        self._encoding, self._tokenizing = FairLock(), FairLock()
        preprocess, lock = self._model.preprocess, self._tokenizing

        def locked(*arguments: Any, **options: Any) -> Any:
            with lock:
                return preprocess(*arguments, **options)

        self._model.preprocess = locked  # `encode` calls it too

        transformer, self._processor = self._model[0], self._model.processor
        if "image" not in self._model.modalities or not hasattr(self._processor, "image_token"):
            raise ValueError(f"{name!r} is not a ColPali-style model: it has no token for a patch")
        self._patch = self._processor.tokenizer.convert_tokens_to_ids(str(self._processor.image_token))
        self.batch_size = 1 if self._model.device.type == "cpu" else 8

        transformer.query_length = transformer.document_length = None
        given = transformer.processing_kwargs
        transformer.processing_kwargs = {**given, "text": {**given.get("text", {}), "truncation": False}}

        # The processor wraps a query in a template. Two queries of one letter show where that puts it.
        one, other = self._tokens("x"), self._tokens("y")
        self._start = next(end for (a, _, end), (b, _, _) in zip(one, other, strict=False) if a != b) - 1
        probed = fingerprint(self.queries([PROBE])[0])
        self.settings = {"name": name, "revision": checkpoint.commit, "images": True, "fingerprint": probed}

    def pages(self, images: Sequence["Image"]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each page's vectors, and its (rows, columns) grid of their positions."""
        return [
            (self._vectors(features), self._grid(features, image.size))
            for features, image in zip(self._encode(list(images), "document"), images, strict=True)
        ]

    def queries(self, texts: Sequence[str]) -> list[np.ndarray]:
        for text in texts:
            if len(self._tokens(text)) > MAX_QUERY_TOKENS:
                raise ValueError(
                    f"the query {text[:40]!r}... is longer than {MAX_QUERY_TOKENS} tokens; shorten it"
                )
        return list(map(self._vectors, self._encode(list(map(self._text, texts)), "query")))

    def spans(self, texts: Sequence[str], task: str) -> list[Spans]:
        # A page's vectors stand for patches, not characters.
        return [self._query_spans(text) if task == "query" else [] for text in texts]

    def _query_spans(self, text: str) -> Spans:
        offsets = [(start - self._start, end - self._start) for _, start, end in self._tokens(text)]
        return [
            (max(start, 0), min(end, len(text))) if end > 0 and start < len(text) else None
            for start, end in offsets
        ]

    def _prompt(self, task: str) -> str:
        return self._model.prompts.get(task) or ""

    def _text(self, query: str) -> dict[str, str]:
        """A bare string that looks like a picture's path or address would be opened, and a patch's token
        would call for pixels.
        """
        token = str(self._processor.image_token)
        return {"text": query.replace(token, f" {token[1:-1]} ")}

    def _tokens(self, query: str) -> list[tuple[int, int, int]]:
        """The id, start and end of each token that gets a vector, within the template."""
        features = self._model.preprocess(
            [self._text(query)],
            prompt=self._prompt("query"),
            task="query",
            processing_kwargs={"text": {"return_offsets_mapping": True}},
        )
        for module in self._model:
            if type(module).__name__ == "MultiVectorMask":
                features = module(features, task="query")
        kept = features["attention_mask"][0].bool()
        ids, offsets = (features[key][0][kept].tolist() for key in ("input_ids", "offset_mapping"))
        return [(id, start, end) for id, (start, end) in zip(ids, offsets, strict=True)]

    def _encode(self, inputs: list[Any], task: str) -> list[dict[str, Any]]:
        with self._encoding:
            return self._model.encode(
                inputs,
                prompt=self._prompt(task),
                task=task,
                batch_size=self.batch_size,
                output_value=None,
                show_progress_bar=False,
            )

    @staticmethod
    def _vectors(features: dict[str, Any]) -> np.ndarray:
        return features["token_embeddings"][features["attention_mask"].bool()].float().cpu().numpy()

    def _grid(self, features: dict[str, Any], size: tuple[int, int]) -> np.ndarray:
        ids = features["input_ids"]
        patches = np.flatnonzero(ids[features["attention_mask"].bool()].cpu().numpy() == self._patch)
        if not hasattr(self._processor.image_processor, "do_image_splitting"):
            library = require("sentence_transformers.multi_vector_encoder.interpretability", extra="images")
            with self._tokenizing:
                return patches.reshape(library.get_n_patches(self._model, size)[::-1])
        # SmolVLM's family reads a page tile by tile, and then once more as a whole.
        with self._tokenizing:
            tiles = re.findall(r"<row_(\d+)_col_(\d+)>", self._processor.tokenizer.decode(ids))
        rows, columns = map(int, tiles[-1]) if tiles else (1, 1)
        side = math.isqrt(self._processor.image_seq_len)
        tiled = patches[: rows * columns * side**2].reshape(rows, columns, side, side)
        return tiled.swapaxes(1, 2).reshape(rows * side, columns * side)
