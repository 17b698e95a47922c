"""Encodings as the local store scans them: floats, RaBitQ's one bit a number, or PQ-256-8."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.caching import cached_property
from ..core.extras import require
from ..kernels import scan

KINDS = {"float": scan.FLOAT, "rabitq": scan.RABITQ, "pq": scan.PQ}


def _whole_columns(encodings: np.ndarray) -> np.ndarray:
    extra = -encodings.shape[1] % 8
    return np.pad(encodings, [(0, 0), (0, extra)]) if extra else encodings


@dataclass(frozen=True, eq=False)
class EncodingCodec:
    kind: str
    mean: np.ndarray  # the sample's mean encoding, in whole columns of 8
    book: np.ndarray  # PQ's centres, as (columns, 8, 256); no columns otherwise

    def __post_init__(self) -> None:
        if len(self.mean) % 8 or self.book.shape != (len(self.mean) // 8 * (self.kind == "pq"), 8, 256):
            raise ValueError("its encoding codec does not fit its encoder")

    @staticmethod
    def sample_size(kind: str) -> int:
        """How many encodings `train` can make use of."""
        return 2048 if kind == "pq" else 128

    @classmethod
    def train(cls, kind: str, sample: np.ndarray) -> "EncodingCodec":
        sample = _whole_columns(sample)
        book = _train_pq(sample) if kind == "pq" else np.empty((0, 8, 256), np.float32)
        return cls(kind, sample.mean(axis=0), book)

    @property
    def columns(self) -> int:
        return len(self.mean) if self.kind == "float" else len(self.mean) // 8

    @property
    def dtype(self) -> type:
        return np.float32 if self.kind == "float" else np.uint8

    def encode(self, encodings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(n, columns) codes, and the factor for each one's estimates. May overwrite `encodings`."""
        encodings, factors = _whole_columns(encodings), np.ones(len(encodings), np.float32)
        if self.kind == "float":
            return encodings, factors
        if self.kind == "pq":
            return self._quantizer.compute_codes(encodings), factors
        codes = np.empty((len(encodings), self.columns), np.uint8)
        scan.binarize(encodings, self.mean, codes, factors)
        return codes, factors

    @cached_property
    def _quantizer(self) -> Any:
        faiss = require("faiss", extra="pq")
        quantizer = faiss.ProductQuantizer(len(self.mean), self.columns, 8)
        faiss.copy_array_to_vector(self.book.transpose(0, 2, 1).ravel(), quantizer.centroids)
        return quantizer


def _train_pq(sample: np.ndarray) -> np.ndarray:
    faiss = require("faiss", extra="pq")
    columns = sample.shape[1] // 8
    if len(sample) <= 256:  # every encoding so far can be a centre
        centres = np.resize(sample, (256, columns, 8)).transpose(1, 2, 0)
    else:
        quantizer = faiss.ProductQuantizer(sample.shape[1], columns, 8)
        quantizer.cp.niter, quantizer.cp.min_points_per_centroid = 8, 1
        quantizer.train(sample)
        centres = faiss.vector_to_array(quantizer.centroids).reshape(columns, 256, 8).transpose(0, 2, 1)
    return np.ascontiguousarray(centres)
