"""Estimates of encodings' products, from their column-major codes on a device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..codecs.encoding_codec import EncodingCodec
from .device import Device


class Scanner:
    """RaBitQ is scanned as PQ is, with every column's centres the 256 patterns of signs."""

    def __init__(self, device: Device, codec: EncodingCodec) -> None:
        self.device, self._kind, self._size = device, codec.kind, len(codec.mean)
        signs = 1 - 2 * (np.arange(256) >> np.arange(8)[:, None] & 1)
        self._book = device.upload(codec.book if codec.kind == "pq" else signs.astype(np.float32))
        # The most bytes of tables that a query needs, and for PQ, of the centres that make them.
        self.a_query = self._size * {"float": 4, "rabitq": 128, "pq": 1152}[codec.kind]

    def scan(self, encodings: Tensor, segments: Sequence[Tensor]) -> Tensor:
        """(queries, passages), for segments' codes laid side by side."""
        encodings = torch.nn.functional.pad(encodings, (0, self._size - encodings.shape[1]))
        if self._kind == "float":
            return torch.cat([encodings @ codes for codes in segments], 1)
        eights = encodings.unflatten(1, (-1, 8))
        touched = (eights != 0).any(2)
        queries, columns = touched.nonzero().T.contiguous()
        book = self._book[columns] if self._kind == "pq" else self._book
        tables = (eights[queries, columns, None] @ book).squeeze(1).contiguous()
        offsets = torch.nn.functional.pad(touched.sum(1).cumsum(0), (1, 0))
        counts = [codes.shape[1] for codes in segments]
        estimates = encodings.new_zeros(len(encodings), sum(counts))
        for codes, out in zip(segments, estimates.split(counts, 1), strict=True):
            if self.device.fused:
                self.device.fused.scan(out, tables, columns, offsets, codes)
                continue
            for some in self.device.chunks(np.full(len(columns), 16 * codes.shape[1])):
                out.index_add_(0, queries[some], tables[some].gather(1, codes[columns[some]].long()))
        return estimates
