"""A checkpoint's tensors, read from safetensors and checked against the shapes that its config implies."""

import re

import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from ..checkpoints import Checkpoint, misfit
from .support import weight_files


class Weights:
    """The tensors in one folder of a checkpoint, each read on demand."""

    def __init__(self, checkpoint: Checkpoint, folder: str) -> None:
        self._name = checkpoint.name
        try:
            # The files are opened again for each tensor, so that the pages of those already read are let go.
            self._places = {
                _usual_name(key): (path, key)
                for path in weight_files(checkpoint, folder)
                for key in safe_open(path, "numpy").keys()  # noqa: SIM118 (not a dictionary)
            }
        except SafetensorError as error:
            raise misfit(self._name, "a safetensors file is damaged") from error

    def get(self, name: str, *shape: int | None) -> np.ndarray:
        """A tensor in float32. None in `shape` stands for any size."""
        if name not in self._places:
            raise misfit(self._name, f"{name} is missing")
        path, key = self._places[name]
        with safe_open(path, "numpy") as file:
            tensor: np.ndarray = file.get_tensor(key).astype(np.float32, copy=False)
        sizes = zip(shape, tensor.shape, strict=True)
        if tensor.ndim != len(shape) or any(wanted not in (None, size) for wanted, size in sizes):
            raise misfit(self._name, f"{name} has the wrong shape, {tensor.shape}")
        return tensor

    def layer(self, name: str, *shape: int | None, bias: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """A linear or a normalization layer's weight, and its bias or else zeros."""
        weight = self.get(f"{name}.weight", *shape)
        return weight, self.get(f"{name}.bias", len(weight)) if bias else np.zeros(len(weight), np.float32)


def _usual_name(key: str) -> str:
    key = re.sub(r"^(bert|roberta|model)\.", "", key)
    return key.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
