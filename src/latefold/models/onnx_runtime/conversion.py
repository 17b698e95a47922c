"""Convert a checkpoint to an int8 graph, or to a float32 one if int8 would harm it."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...kernels.jit import default_threads
from ..base import PROBE, fingerprint
from ..checkpoints import Checkpoint, misfit
from ..layouts import Layout
from ..tokenization import Tokenizer, Tokens
from . import architectures, samples
from .graph import Graph, Quantization
from .sessions import Inputs, open_session

MIN_COSINE = 0.996  # to float32; the aim is 0.995, and the sample is small
# Some models' vectors all point nearly one way, and only what is left without their mean ranks documents.
MIN_CENTERED_COSINE = 0.993


def convert(
    checkpoint: Checkpoint, layout: Layout, tokenizer: Tokenizer, peak: int | None, folder: Path
) -> None:
    """Write model.onnx, the embedding tables and summary.json. `peak` is the largest int8 weight."""
    if checkpoint.commit:
        logging.getLogger("latefold").warning("latefold: preparing %s for this CPU, once", checkpoint.name)
    for name, table in architectures.embedding_tables(checkpoint, layout).items():
        if name == "words" and len(table) < tokenizer.size:
            raise misfit(checkpoint.name, f"{len(table)} embeddings for {tokenizer.size} tokens")
        np.save(folder / f"{name}.npy", table)
    inputs, path = Inputs(folder, layout.config), folder / "model.onnx"

    def write(quantization: Quantization | None, *, calibrating: bool = False) -> None:
        graph = Graph(path, quantization)
        vectors = architectures.encoder(graph, checkpoint, layout)
        graph.save([vectors, *graph.smoothed] if calibrating else [vectors])

    def run(texts: Sequence[Tokens]) -> list[list[np.ndarray]]:
        session = open_session(path, min(default_threads(), 8))
        return [inputs.run(session, [tokens]) for tokens in texts]

    def tokenized(texts: Sequence[tuple[str, str]]) -> list[Tokens]:
        return [tokenizer.encode(text, task, min(layout.window, 128)) for task, text in texts]

    probe, held_out = tokenizer.encode(PROBE, "query", layout.window), tokenized(samples.HELD_OUT)
    write(None, calibrating=bool(peak))
    probed, *outputs = run([probe, *held_out, *tokenized(samples.CALIBRATION)] if peak else [probe])
    # The fingerprint is float32's, so that an index moves between runtimes and CPUs.
    summary = {"fingerprint": fingerprint(probed[0][probe.kept]), "quantized": False}
    if peak:
        channels = map(np.concatenate, zip(*(each[1:] for each in outputs[len(held_out) :]), strict=True))
        ranges = [(each.min(axis=0), each.max(axis=0)) for each in channels]
        exact = np.concatenate([each[0] for each in outputs[: len(held_out)]])
        for exact_mlp_output in (False, True):  # those layers' inputs are the hardest to round
            write(Quantization(peak, ranges, exact_mlp_output))
            rounded = np.concatenate([each[0] for each in run(held_out)])
            cosine, centered = (_cosine(exact - mean, rounded - mean) for mean in (0, exact.mean(axis=0)))
            summary |= {"cosine": cosine, "centered_cosine": centered, "exact_mlp_output": exact_mlp_output}
            if cosine >= MIN_COSINE and centered >= MIN_CENTERED_COSINE:
                summary["quantized"] = True
                break
        else:
            write(None)
    (folder / "summary.json").write_text(json.dumps(summary))


def _cosine(a: np.ndarray, b: np.ndarray) -> float:
    norms = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    return float(((a * b).sum(axis=1) / norms.clip(1e-20)).mean())
