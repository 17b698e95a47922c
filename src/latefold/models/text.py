"""Text to token vectors."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from . import checkpoints, vocabulary
from .base import Progress, Span, Spans, Stream, TextModel
from .torch_runtime import TorchModel

# A batch ends at this many texts or characters. A CPU pays for all padding, and a search waits for the
# batch that has begun.
_CPU_BATCH, _GPU_BATCH = (8, 2_000), (64, 200_000)


class ColbertModel(TorchModel, TextModel):
    """A ColBERT-style model that never cuts its input."""

    def __init__(self, name: str, revision: str | None, document_length: int) -> None:
        window = checkpoints.window(name, revision)
        super().__init__(name, revision, window)
        if set(self._model.modalities) != {"text"}:
            raise ValueError(f"{name!r} reads chat messages or sound; latefold needs plain text or images")
        self._batch = _CPU_BATCH if self._model.device.type == "cpu" else _GPU_BATCH

        transformer = self._model[0]
        self._windows = {"query": window, "document": min(document_length, window)}
        transformer.query_length, transformer.document_length = window, self._windows["document"]
        if transformer.query_expansion:
            # Pad a short query as in training, but let a long one grow.
            transformer.query_expansion = {**transformer.query_expansion, "strategy": "min"}

        self.settings = self._settings(revision, document_length=self._windows["document"])

    def max_prefix(self, text: str) -> int:
        return self._fit(text, "document")

    def stream(self, groups: Iterable[Sequence[str]], progress: Progress) -> Stream:
        for texts in groups:
            yield self._encode(texts, "document", progress)

    def queries(self, texts: Sequence[str]) -> list[np.ndarray]:
        for text in texts:
            if (size := self._fit(text, "query")) < len(text):
                raise ValueError(
                    f"the query {text[:40]!r}... is longer than the {self._windows['query']} tokens that "
                    f"{self.name} reads; shorten it to {size:,} characters"
                )
        return self._encode(texts, "query")

    def spans(self, texts: Sequence[str], task: str) -> list[Spans]:
        return [self._spans(text, task) for text in texts]

    def _spans(self, text: str, task: str) -> Spans:
        prompt = self._prompt(task)
        features = self._model.preprocess(
            [text], prompt=prompt, task=task, processing_kwargs={"text": {"return_offsets_mapping": True}}
        )
        offsets = (features["offset_mapping"][0] - len(prompt)).tolist()
        spans = {i: (max(start, 0), end) for i, (start, end) in enumerate(offsets) if end > 0}
        return [spans.get(i) for i, kept in enumerate(self._kept(features, task).tolist()) if kept]

    def can_read(self, text: str) -> bool:
        return vocabulary.can_read(text, self._unknown)

    def _unknown(self, text: str) -> list[Span]:
        tokenizer = self._model.tokenizer
        with self._tokenizing:
            tokens = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
            unknown = tokenizer.unk_token_id
        pairs = zip(tokens["input_ids"], tokens["offset_mapping"], strict=True)
        return [span for id, span in pairs if id == unknown]

    def _fit(self, text: str, task: str) -> int:
        """How many leading characters of `text` the task's window holds."""
        prompt, tokenizer = self._prompt(task), self._model.tokenizer
        with self._tokenizing:
            room = self._windows[task] - tokenizer.num_special_tokens_to_add()
            offsets = tokenizer(
                prompt + text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
            )["offset_mapping"]
        return max(offsets[room][0] - len(prompt), 0) if len(offsets) > room else len(text)

    def _encode(
        self, texts: Sequence[str], task: str, progress: Callable[[int], None] | None = None
    ) -> list[np.ndarray]:
        vectors: dict[int, np.ndarray] = {}
        for rows in _batches(texts, *self._batch):
            batch = [texts[i] for i in rows]
            with self._encoding:
                tensors = self._model.encode(
                    batch,
                    prompt=self._prompt(task),
                    task=task,
                    batch_size=len(batch),
                    show_progress_bar=False,
                )
            vectors.update(zip(rows, (tensor.float().cpu().numpy() for tensor in tensors), strict=True))
            if progress:
                progress(sum(map(len, batch)))
        return [vectors[i] for i in range(len(texts))]


def _batches(texts: Sequence[str], count: int, characters: int) -> Iterator[list[int]]:
    """The positions of texts of like length, which need little padding."""
    rows: list[int] = []
    for row in sorted(range(len(texts)), key=lambda i: len(texts[i])):
        if rows and (len(rows) == count or (len(rows) + 1) * len(texts[row]) > characters):
            yield rows
            rows = []
        rows.append(row)
    if rows:
        yield rows
