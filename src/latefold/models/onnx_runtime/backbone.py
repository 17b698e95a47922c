"""A converted checkpoint, ready to encode."""

import json
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...core import forks
from ...core.extras import require
from ...kernels.isa import ISA
from ..base import PROBE
from ..checkpoints import Checkpoint
from ..layouts import Layout
from ..tokenization import Tokenizer, Tokens
from ..tokenizer_files import open_tokenizer
from . import cache, sessions, support

_RECIPE = 3  # raise it with any change to what a conversion writes

# Without VNNI, x86 adds pairs of byte products in 16 bits, where 2 * 255 * 127 would saturate.
_WEIGHT_PEAK = 127 if ISA.name in ("avx512-vnni", "neon-dotprod", "neon") else 64


class OnnxBackbone:
    """Batches run side by side, each on one thread. A query runs at once beside them, on all threads."""

    batch_tokens, pads, concurrent = 256, False, True

    def __init__(self, checkpoint: Checkpoint, layout: Layout, *, quantize: bool) -> None:
        support.check(layout)
        self._checkpoint, self._layout, self._peak = checkpoint, layout, _WEIGHT_PEAK if quantize else None
        self.tokenizer = Tokenizer(*open_tokenizer(checkpoint, layout), layout)
        self._entry = cache.Entry(self._key())
        folder = self._entry.fetch(self._convert)
        summary = json.loads((folder / "summary.json").read_bytes())
        self.runtime: str = "onnx" if summary["quantized"] else "onnx-float32"
        self.fingerprint: list[float] = summary["fingerprint"]
        self._inputs = sessions.Inputs(folder, layout.config)
        self._sessions: dict[int, Any] = {}  # by their threads; each holds a copy of the weights
        self._opening = threading.Lock()
        forks.prepare(self, OnnxBackbone._close_thread_pools)

    def run(self, batch: Sequence[Tokens], threads: int) -> list[np.ndarray]:
        with forks.postponed():
            [vectors] = self._inputs.run(self._session(threads), batch)
        return [rows[each.kept] for rows, each in zip(np.split(vectors, len(batch)), batch, strict=True)]

    def _session(self, threads: int) -> Any:
        with self._opening:
            if threads not in self._sessions:
                folder = self._entry.fetch(self._convert)  # again, in case the cache was cleared
                self._sessions[threads] = sessions.open_session(folder / "model.onnx", threads)
            return self._sessions[threads]

    def _close_thread_pools(self) -> None:
        """A forked child would wait for ever for their threads."""
        self._sessions = {threads: session for threads, session in self._sessions.items() if threads == 1}

    def _key(self) -> str:
        """Everything that a conversion depends on."""
        weights = self._checkpoint.commit or [
            cache.digest(path)
            for folder in support.weight_folders(self._checkpoint, self._layout)
            for path in support.weight_files(self._checkpoint, folder)
        ]
        probe = self.tokenizer.encode(PROBE, "query", self._layout.window)
        version = sessions.library().__version__
        return json.dumps([_RECIPE, version, self._peak, weights, self._layout, probe.ids.tolist()])

    def _convert(self, folder: Path) -> None:
        for module in ("onnx", "safetensors"):
            require(module, extra="text")
        from .conversion import convert

        convert(self._checkpoint, self._layout, self.tokenizer, self._peak, folder)
        if self._key() != self._entry.key:
            raise ValueError(
                f"the model {self._checkpoint.name!r} changed while it was in use; open it again"
            )
