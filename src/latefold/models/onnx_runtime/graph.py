"""Writes a transformer's operations as an ONNX graph, in float32 or in int8.

Activations have a row for each token. In int8, each row has its own scale, so that a text's vectors do not
depend on its batch, and weights have a scale for each output.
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
    ranges: list[
        tuple[np.ndarray, np.ndarray]
    ]  # each channel's lowest and highest, for each of `Graph.normalized`


class Graph:
    """Large weights go straight to a file beside the graph's own, from which ONNX Runtime maps them."""

    def __init__(self, path: Path, quantization: Quantization | None) -> None:
        self._path, self._data, self._quantization = path, path.with_suffix(".data"), quantization
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: dict[str, int] = {}
        self._shared: dict[object, str] = {}
        self.normalized: list[str] = []  # the outputs of normalizations that feed int8 products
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
        """Layer normalization.

        A few of its channels are far larger than the rest, which would leave those few of a byte's levels.
        So in int8 it centres and evens out its channels, and the layer that it `feeds` undoes that in its
        weights (SmoothQuant, arXiv:2211.10438).
        """
        (gain, bias), scale, shift = layer, None, None
        if feeds and self._quantization:
            low, high = self._quantization.ranges[len(self.normalized)]
            spread, weight = (high - low) / 2, np.abs(feeds[0]).max(axis=0)
            spread, weight = (each.clip(each.mean() / 100 + _TINY) for each in (spread, weight))
            scale, shift = np.sqrt(spread / weight), (low + high) / 2
            gain, bias = gain / scale, (bias - shift) / scale
        name = self.op("LayerNormalization", self.tensor(x), gain, bias, epsilon=float(epsilon))
        if feeds:
            self.normalized.append(name)
        return Value(name, scale, shift)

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

    def gelu(self, x: Value) -> Value:
        """Of a linear layer's output. It is never below -0.17, so most of a byte's levels go above zero."""
        assert x.scale is None and x.shift is not None
        return Value(self.op("BiasGelu", x.name, x.shift), zero_point=32)

    def gated_gelu(self, x: Value) -> Value:
        both, halves = self.tensor(x), [f"half{len(self._nodes)}.{half}" for half in range(2)]
        self._nodes.append(helper.make_node("Split", [both], halves, axis=1, num_outputs=2))
        return Value(self.op("Mul", self.op("Gelu", halves[0]), halves[1]))

    def attention(
        self, x: Value, heads: int, kind: str = "full", rotation: tuple[str, str] | None = None
    ) -> Value:
        """Self-attention, "full" or "sliding", from a linear layer's queries, keys and values side by side.

        Inputs say which rows to gather for each of the three. Leaving a key out takes the place of a mask.
        `rotation` names the cosines and sines of rotary position embeddings.
        """
        assert x.scale is None and x.shift is not None

        def indices(name: str) -> str:
            return self.input(f"{kind}.{name}", TensorProto.INT64)

        shape = np.array([-1, len(x.shift) // 3])
        rows = self.op("Reshape", self.tensor(x) if rotation else x.name, shape)
        parts = {role: self.op("Gather", rows, indices(f"{role}_rows")) for role in ("query", "key", "value")}
        if rotation:
            for role in ("query", "key"):
                positions = indices(f"{role}_positions")
                parts[role] = self.op("RotaryEmbedding", parts[role], positions, *rotation, num_heads=heads)
        band = ["", self.input("sliding.bias")] if kind == "sliding" else []
        bias = "" if rotation else x.shift
        mixed = self.op(
            "Reshape", self.op("MultiHeadAttention", *parts.values(), bias, *band, num_heads=heads), shape
        )
        return Value(self.op("Gather", mixed, indices("output_rows")) if band else mixed)
