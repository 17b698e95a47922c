"""ColBERT's rules for tokens, on either runtime: markers, query expansion, the skip list and spans."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.extras import require
from .base import Span, Spans
from .layouts import Layout


class Tokens(NamedTuple):
    """One text, as the backbone takes it."""

    ids: np.ndarray
    attended: int  # how many leading tokens can be attended to; the rest are a query's expansion
    kept: np.ndarray  # the positions of the tokens that get a vector


class Tokenizer:
    """Wraps a `tokenizers.Tokenizer`. Nothing changes it once it is made, so threads share it freely."""

    def __init__(self, tokenizer: Any, special: dict[str, str], layout: Layout) -> None:
        self._tokenizer, self._prompts, self.window = tokenizer, layout.prompts, layout.window
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if (layout.options.get("processing_kwargs") or {}).get("text", {}).get("add_special_tokens") is False:
            tokenizer.post_processor = None
        for marker in filter(str.strip, layout.markers):
            self._register(marker)
        self.size = max(
            tokenizer.get_vocab_size(False), max(tokenizer.get_added_tokens_decoder(), default=0) + 1
        )
        self._unknown = tokenizer.token_to_id(special.get("unk", ""))
        self._added = tokenizer.num_special_tokens_to_add(False)
        self._closing = tokenizer.encode("a").sequence_ids[::-1].index(0)  # added tokens that end a text

        self._expansion = expansion = layout.expansion or {"length": 0}
        self._filler = tokenizer.token_to_id(
            expansion.get("token") or special.get("mask") or special.get("eos", "")
        )
        if layout.expansion and self._filler is None:
            raise ValueError("the model pads its queries, but its tokenizer has no token to pad them with")
        self._keeps = {task: self._kept_ids(layout, task) for task in ("query", "document")}

    def encode(self, text: str, task: str, length: int) -> Tokens:
        """A "query" or a "document", cut to `length` tokens."""
        # The calls for batches release the GIL.
        [encoding] = self._tokenizer.encode_batch_fast([self._prompts[task] + text])
        return self._tokens(encoding.ids, task, length)

    def spans(self, texts: Sequence[str], task: str, length: int) -> list[Spans]:
        """The characters behind each vector of each text."""
        prompt = self._prompts[task]
        return [
            _Spans(each, self._tokens(each.ids, task, length).kept, len(prompt), length - self._closing)
            for each in self._tokenizer.encode_batch([prompt + text for text in texts])
        ]

    def max_prefix(self, text: str, task: str, length: int) -> int:
        """How many leading characters of `text` fit in `length` tokens."""
        prompt, room = self._prompts[task], length - self._added
        [encoding] = self._tokenizer.encode_batch([prompt + text], add_special_tokens=False)
        return max(encoding.token_to_chars(room)[0] - len(prompt), 0) if len(encoding) > room else len(text)

    def unknown(self, text: str) -> list[Span]:
        """The characters that the vocabulary lacks."""
        [encoding] = self._tokenizer.encode_batch([text], add_special_tokens=False)
        return [span for id, span in zip(encoding.ids, encoding.offsets, strict=True) if id == self._unknown]

    def _tokens(self, ids: list[int], task: str, length: int) -> Tokens:
        del ids[length - self._closing : len(ids) - self._closing]
        attended = len(ids)
        if task == "query":
            ids += [self._filler] * (self._expansion["length"] - len(ids))
            attended = len(ids) if self._expansion.get("attend") else attended
        array = np.array(ids, np.int64)
        return Tokens(array, attended, self._keeps[task][array].nonzero()[0])

    def _register(self, marker: str) -> None:
        """Make a marker that is in the vocabulary, such as "[unused0]", come out as one token."""
        known = (
            each for each in (marker, marker.split()[0]) if self._tokenizer.token_to_id(each) is not None
        )
        if (token := next(known, None)) and self._tokenizer.encode(
            token, add_special_tokens=False
        ).tokens != [token]:
            added = require("tokenizers", extra="text").AddedToken(token, normalized=False, special=True)
            self._tokenizer.add_special_tokens([added])

    def _kept_ids(self, layout: Layout, task: str) -> np.ndarray:
        """For each id, whether its tokens get a vector."""
        keeps = np.ones(self.size, bool)
        for options in (module.options for module in layout.modules if module.kind == "MultiVectorMask"):
            tasks = options.get("skiplist_tasks")
            if task in (["document"] if tasks is None else tasks):
                ids = map(self._tokenizer.token_to_id, options.get("skiplist_words") or ())
                keeps[[id for id in ids if id is not None]] = False
            if task == "document" and (only := options.get("keep_only_token_ids")):
                keeps &= np.isin(np.arange(len(keeps)), only)
        return keeps


class _Spans(Sequence[Span | None]):
    """Looks each span up on demand, since explaining a hit needs few of them."""

    def __init__(self, encoding: Any, kept: np.ndarray, prompt: int, end: int) -> None:
        self._encoding, self._kept, self._prompt, self._end = encoding, kept, prompt, end

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, vector: Any) -> Any:
        token = int(self._kept[vector])
        span = self._encoding.token_to_chars(token) if token < self._end else None
        if span is None or span[1] <= self._prompt:
            return None
        return max(span[0] - self._prompt, 0), span[1] - self._prompt
