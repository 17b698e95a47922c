"""Writes a transformer's operations as an ONNX graph, in float32 or in int8.

Activations have a row for each token. In int8, each row has its own scale, so that a text's vectors do not
depend on its batch, and weights have a scale for each output.

A few channels of an activation are far larger than the rest, which would leave those few of a byte's levels.
So the layer that makes it evens its channels out, and the layer that reads it undoes that in its weights
(SmoothQuant, arXiv:2211.10438). This adds no operation.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

_CONTRIB = {"BiasGelu", "Gelu", "MatMulIntegerToFloat", "MultiHeadAttention", "RotaryEmbedding"}
_ALIGNMENT = 1 << 16  # a weight can be mapped from a multiple of this on every system
_TINY = 1e-12

Layer = tuple[np.ndarray, np.ndarray]  # a weight of (outputs, inputs) or (outputs,), and its bias


class Value(NamedTuple):
    """The tensor `name`, times `scale`, plus `shift`. The next layer absorbs those two if it can."""

    name: str
    scale: np.ndarray | None = None
    shift: np.ndarray | None = None
    zero_point: int = 128  # the byte that stands for 0 when it is quantized


class Quantization(NamedTuple):
    peak: int  # the largest weight
    ranges: list[tuple[np.ndarray, np.ndarray]]  # the extremes of each channel, for each of `Graph.smoothed`
    exact_mlp_output: bool  # whether each feed-forward block's last layer stays in float32


class Graph:
    """Large weights go straight to a file beside the graph's own, from which ONNX Runtime maps them."""

    def __init__(self, path: Path, quantization: Quantization | None) -> None:
        self._path, self._data, self._quantization = path, path.with_suffix(".data"), quantization
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: dict[str, int] = {}
        self._shared: dict[object, str] = {}
        self.smoothed: list[str] = []  # the tensors whose ranges int8 needs
        self._data.write_bytes(b"")

    def save(self, outputs: list[str]) -> None:
        inputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in self._inputs.items()]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self._nodes, "encoder", inputs, results, self._constants)
        versions = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
        self._path.write_bytes(
            helper.make_model(graph, opset_imports=versions, ir_version=9).SerializeToString()
        )

    def input(self, name: str, kind: int = TensorProto.FLOAT) -> str:
        self._inputs[name] = kind
        return name

    def op(self, kind: str, *inputs: str | np.ndarray | np.generic, **attributes: Any) -> str:
        """Add a node, whose inputs are tensors' names or constants, and return its output's name."""
        names = [each if isinstance(each, str) else self.constant(np.asarray(each)) for each in inputs]
        output, domain = f"{kind}{len(self._nodes)}", "com.microsoft" if kind in _CONTRIB else None
        self._nodes.append(helper.make_node(kind, names, [output], domain=domain, **attributes))
        return output

    def constant(self, array: np.ndarray) -> str:
        name = f"constant{len(self._constants)}"
        if array.nbytes < _ALIGNMENT:
            self._constants.append(numpy_helper.from_array(array, name))
            return name
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=name, data_type=kind, dims=array.shape, data_location=TensorProto.EXTERNAL)
        with self._data.open("ab") as file:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            for key, value in {
                "location": self._data.name,
                "offset": file.tell(),
                "length": array.nbytes,
            }.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(array.tobytes())
        self._constants.append(tensor)
        return name

    def tensor(self, x: Value) -> str:
        """Apply a value's scale and shift."""
        name = x.name if x.scale is None else self.op("Mul", x.name, x.scale)
        return self.op("Add", name, x.shift) if x.shift is not None and x.shift.any() else name

    def add(self, x: Value, y: Value) -> Value:
        shifts = [each.shift for each in (x, y) if each.shift is not None]
        total = self.op("Add", *(self.tensor(each._replace(shift=None)) for each in (x, y)))
        return Value(total, shift=np.sum(shifts, axis=0) if shifts else None)

    def norm(self, x: Value, layer: Layer, epsilon: float, feeds: Layer | None = None) -> Value:
        """Layer normalization, smoothed for the linear layer that it `feeds`."""
        scale, shift = self._smoothing(feeds)
        gain, bias = _smoothed(layer, scale, shift)
        name = self.op("LayerNormalization", self.tensor(x), gain, bias, epsilon=float(epsilon))
        if feeds:
            self.smoothed.append(name)
        return Value(name, scale, shift)

    def _smoothing(self, feeds: Layer | None, *, centered: bool = True) -> tuple[Any, Any]:
        """The scale and the shift to take out of the next smoothed tensor. Each is None if there is none."""
        if not (feeds and self._quantization):
            return None, None
        low, high = self._quantization.ranges[len(self.smoothed)]
        spread, weight = (
            (high - low) / 2 if centered else np.maximum(high, -low),
            np.abs(feeds[0]).max(axis=0),
        )
        spread, weight = (each.clip(each.mean() / 100 + _TINY) for each in (spread, weight))
        return np.sqrt(spread / weight), (low + high) / 2 if centered else None

    def linear(self, x: Value, layer: Layer, *, exact: bool = False) -> Value:
        """A linear layer, which stays in float32 if `exact`."""
        weight, bias = layer
        if x.shift is not None:
            bias = bias + weight @ x.shift
        if x.scale is not None:
            weight = weight * x.scale
        if exact or not self._quantization:
            return Value(self.op("MatMul", x.name, weight.T), shift=bias)
        steps = np.abs(weight).max(axis=1).clip(_TINY) / self._quantization.peak
        weight = np.rint(weight / steps[:, None]).astype(np.int8)
        tokens, scales = self._quantized(x)
        product = self.op("MatMulIntegerToFloat", tokens, weight.T, scales, steps, np.uint8(x.zero_point))
        return Value(product, shift=bias)

    def _quantized(self, x: Value) -> tuple[str, str]:
        """Unsigned bytes, and a column of their scales."""
        last, zero = np.array([-1]), x.zero_point
        high = self.op("Mul", self.op("ReduceMax", x.name, last), np.float32(1 / (255 - zero)))
        low = self.op("Mul", self.op("ReduceMin", x.name, last), np.float32(-1 / zero))
        scales = self.op("Max", high, low, np.float32(_TINY))
        flat = self.op("Reshape", scales, last)
        if zero not in self._shared:
            self._shared[zero] = self.op("Expand", np.uint8(zero), self.op("Shape", flat))
        return self.op("QuantizeLinear", x.name, flat, self._shared[zero], axis=0), scales

    def mlp(self, x: Value, up: Layer, down: Layer) -> Value:
        """A feed-forward block with GELU. It is gated if `up` has twice the outputs that `down` takes."""
        if len(up[0]) == down[0].shape[1]:
            product = self.linear(x, up)
            assert product.shift is not None
            # GELU is never below -0.17, so most of a byte's levels go above zero.
            hidden = Value(self.op("BiasGelu", product.name, product.shift), zero_point=32)
        else:
            scale, _ = self._smoothing(down, centered=False)
            both = self.tensor(self.linear(x, _smoothed(up, scale, None)))
            halves = [f"{both}.{half}" for half in range(2)]
            self._nodes.append(helper.make_node("Split", [both], halves, axis=1, num_outputs=2))
            hidden = Value(self.op("Mul", self.op("Gelu", halves[0]), halves[1]), scale)
            self.smoothed.append(hidden.name)
        return self.linear(
            hidden, down, exact=bool(self._quantization and self._quantization.exact_mlp_output)
        )

    def attention(
        self,
        x: Value,
        qkv: Layer,
        out: Layer,
        heads: int,
        kind: str = "full",
        rotation: tuple[str, str] | None = None,
    ) -> Value:
        """A self-attention block, "full" or "sliding". `qkv` makes queries, keys and values side by side.

        Inputs say which rows to gather for each of the three. Leaving a key out takes the place of a mask.
        `rotation` names the cosines and sines of rotary position embeddings.
        """

        def indices(name: str) -> str:
            return self.input(f"{kind}.{name}", TensorProto.INT64)

        scale, shift = self._smoothing(out)  # attention averages the values, so it passes both through
        x, shape = self.linear(x, _smoothed(qkv, scale, shift)), np.array([-1, len(out[0])])
        rows = self.op("Reshape", self.tensor(x) if rotation else x.name, shape)
        parts = {role: self.op("Gather", rows, indices(f"{role}_rows")) for role in ("query", "key", "value")}
        if rotation:
            for role in ("query", "key"):
                positions = indices(f"{role}_positions")
                parts[role] = self.op("RotaryEmbedding", parts[role], positions, *rotation, num_heads=heads)
        bias = "" if rotation or x.shift is None else x.shift
        band = ["", self.input("sliding.bias")] if kind == "sliding" else []
        mixed = self.op("MultiHeadAttention", *parts.values(), bias, *band, num_heads=heads)
        mixed = self.op("Reshape", mixed, shape)
        self.smoothed.append(self.op("Gather", mixed, indices("output_rows")) if band else mixed)
        return self.linear(Value(self.smoothed[-1], scale, shift), out)


def _smoothed(layer: Layer, scale: np.ndarray | None, shift: np.ndarray | None) -> Layer:
    """The layer, with `shift` and `scale` taken out of as many of its last outputs as they cover."""
    if scale is None:
        return layer
    (weight, bias), last = map(np.copy, layer), slice(-len(scale), None)
    weight.T[..., last] /= scale
    bias[last] = (bias[last] - (0 if shift is None else shift)) / scale
    return weight, bias
