"""Open a converted graph, and prepare its inputs."""

import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ...core.extras import require
from ..layouts import Json
from ..tokenization import Tokens

_BLOCK = 128  # query tokens in a block of sliding-window attention


def library() -> ModuleType:
    """ONNX Runtime, with its telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import; the call below comes too late for some events
    runtime = require("onnxruntime", extra="text")
    runtime.disable_telemetry_events()
    return runtime


def open_session(path: Path, threads: int) -> Any:
    runtime = library()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    # The graph is fused by hand. The optimizer would bring in SkipLayerNormalization, which is far slower.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False  # it would keep a plan for every length of text
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads must free their cores
    options.log_severity_level = 3
    return runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


class Inputs:
    """Makes a graph's inputs. The embedding tables are mapped from disk, so unused rows take no memory."""

    def __init__(self, folder: Path, config: Json) -> None:
        self._config, self._rotary = config, config["model_type"] == "modernbert"
        self._words = np.asarray(np.load(folder / "words.npy", mmap_mode="r"))
        if not self._rotary:
            self._positions = np.asarray(np.load(folder / "positions.npy", mmap_mode="r"))

    def run(self, session: Any, batch: Sequence[Tokens]) -> list[np.ndarray]:
        """The graph's outputs, with a row for each token. The texts share their length and `attended`."""
        ids = np.stack([each.ids for each in batch])
        count, length = ids.shape
        embeddings, positions = self._words[ids], np.arange(length)
        if self._config["model_type"] == "bert":
            embeddings += self._positions[:length]
        elif not self._rotary:
            pad = self._config.get("pad_token_id", 1)
            embeddings += self._positions[(ids != pad).cumsum(axis=1) * (ids != pad) + pad]

        feed = {"embeddings": embeddings.reshape(ids.size, -1)}
        feed |= _attention("full", count, length, positions[None], positions[None, : batch[0].attended])
        if self._rotary:
            feed |= _sliding(count, length, batch[0].attended, self._config.get("local_attention", 128) // 2)
        return session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})


def _attention(kind: str, count: int, length: int, queries: np.ndarray, keys: np.ndarray) -> Json:
    """The inputs of `Graph.attention`, from the (blocks, tokens) positions of queries and keys."""
    starts = np.arange(count)[:, None, None] * length
    query_rows, key_rows = (3 * (starts + each).reshape(-1, each.shape[1]) for each in (queries, keys))
    return {
        f"{kind}.query_rows": query_rows,
        f"{kind}.key_rows": key_rows + 1,
        f"{kind}.value_rows": key_rows + 2,
        f"{kind}.query_positions": np.tile(queries, (count, 1)),
        f"{kind}.key_positions": np.tile(keys, (count, 1)),
    }


def _sliding(count: int, length: int, attended: int, reach: int) -> Json:
    """Blocks of queries, each with only the keys within its reach, so that the work is linear in the text."""
    blocks = -(-length // _BLOCK)
    size = -(-length // blocks)
    width = min(size + 2 * reach, attended)
    queries = np.arange(blocks * size).clip(max=length - 1).reshape(blocks, size)
    keys = (queries[:, :1] - reach).clip(0, attended - width) + np.arange(width)
    far = np.abs(queries[:, None, :, None] - keys[:, None, None, :]) > reach
    return _attention("sliding", count, length, queries, keys) | {
        "sliding.bias": np.tile(far * np.float32(-1e30), (count, 1, 1, 1)),
        "sliding.output_rows": (np.arange(count)[:, None] * queries.size + np.arange(length)).ravel(),
    }
