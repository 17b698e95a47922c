"""Runs a checkpoint on torch, through sentence-transformers: for GPUs, pages and other architectures."""

import os
import re
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..core.extras import require
from .base import PROBE, fingerprint
from .checkpoints import Checkpoint, misfit
from .layouts import Layout
from .locks import FairLock
from .tokenization import Tokenizer, Tokens

_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA's, AMD's and WSL's


def installed() -> bool:
    return all(map(find_spec, ("torch", "sentence_transformers")))


def has_gpu() -> bool:
    # Importing torch takes seconds, which a machine without a GPU should not pay to learn that.
    in_sight = os.environ.get("CUDA_VISIBLE_DEVICES") != "" and any(map(os.path.exists, _GPU_DEVICES))
    if not installed() or (sys.platform == "linux" and not in_sight):
        return False
    torch = require("torch", extra="torch")
    return bool(torch.cuda.is_available() or torch.backends.mps.is_available())


class TorchBackbone:
    """Runs one batch at a time, on all of torch's threads. A query takes its turn between two batches."""

    runtime, concurrent = "torch", False

    def __init__(self, checkpoint: Checkpoint, layout: Layout) -> None:
        self._model = open_model(checkpoint, "torch").eval()
        if set(self._model.modalities) != {"text"}:
            raise ValueError(
                f"{checkpoint.name!r} reads chat messages or sound; latefold needs plain text or images"
            )
        self._lock, self._width = FairLock(), layout.truncate_dim
        self.pads = self._model.device.type != "cpu"
        self.batch_tokens = 16_384 if self.pads else 512

        source = self._model.tokenizer
        special = {
            role: token for role in ("unk", "mask", "eos") if (token := getattr(source, f"{role}_token"))
        }
        self.tokenizer = Tokenizer(source.backend_tokenizer, special, layout)
        self.fingerprint = fingerprint(self.run([self.tokenizer.encode(PROBE, "query", layout.window)], 1)[0])

    def run(self, batch: Sequence[Tokens], threads: int) -> list[np.ndarray]:
        torch = require("torch", extra="torch")
        ids, mask = np.zeros((2, len(batch), max(len(each.ids) for each in batch)), np.int64)
        for row, each in enumerate(batch):
            ids[row, : len(each.ids)], mask[row, : each.attended] = each.ids, 1
        with self._lock, torch.inference_mode():
            inputs = {"input_ids": ids, "attention_mask": mask}
            features = {key: torch.from_numpy(array).to(self._model.device) for key, array in inputs.items()}
            vectors = self._model(features)["token_embeddings"].float()
            if self._width:
                vectors = torch.nn.functional.normalize(vectors[..., : self._width], dim=-1)
            arrays = vectors.cpu().numpy()
        return [array[each.kept] for array, each in zip(arrays, batch, strict=True)]


def open_model(checkpoint: Checkpoint, extra: str) -> Any:
    """A `MultiVectorEncoder` for a checkpoint that has been vetted."""
    library = require("sentence_transformers", extra=extra)
    logging = require("transformers", extra=extra).logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # it reports ColBERT's projection as an unexpected weight
    try:
        model = library.MultiVectorEncoder(
            checkpoint.name,
            revision=checkpoint.commit,
            trust_remote_code=False,
            # A config may name a Hub repository as its attention code; None takes the built-in one.
            model_kwargs={"dtype": _dtype(), "attn_implementation": None, "experts_implementation": None},
        )
    except KeyError as error:
        raise misfit(checkpoint.name, f"{error} is missing") from error
    except RuntimeError as error:
        if not re.search("state_dict|mismatched_sizes", str(error)):  # such as a GPU that is full
            raise
        raise misfit(checkpoint.name, "one is missing or has the wrong shape") from error
    finally:
        logging.set_verbosity(verbosity)
    _check_weights(checkpoint.name, model)
    return model


def _check_weights(name: str, model: Any) -> None:
    """Refuse a backbone that the loader filled up with random weights, or a projection of another width."""
    # The loader marks each parameter that it read from the checkpoint. Token vectors never pass the pooler.
    missing = [
        key
        for key, weight in model[0].auto_model.named_parameters()
        if not getattr(weight, "_is_hf_initialized", False) and "pooler" not in key.split(".")
    ]
    if missing:
        raise misfit(
            name, f"{missing[0]} is missing" + f", with {len(missing) - 1} more" * (len(missing) > 1)
        )
    projections = [module for module in model if type(module).__name__ == "Dense"]
    for source, projection in zip([model[0], *projections], projections, strict=False):
        if (width := source.get_embedding_dimension()) != projection.in_features:
            raise misfit(name, f"a projection takes width {projection.in_features}, but is given {width}")


def _dtype() -> Any:
    """bfloat16 where the hardware has it; emulated, it is slower than float32."""
    torch = require("torch", extra="torch")
    if torch.cuda.is_available():
        native = torch.cuda.get_device_capability() >= (8, 0)
    else:
        native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.bfloat16 if native else torch.float32
