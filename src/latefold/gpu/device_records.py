"""Stored tokens on a device, and MaxSim with them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..codecs.token_codec import TokenCodec
from .device import Device
from .ragged import DeviceSets, Ragged, bounds

_QUERY_TILE = 256  # query tokens whose products plain torch holds at once


@dataclass
class Records:
    """The records of `kernels.records`, with each section in an array of its own so that loads align."""

    device: Device
    bits: int
    dim: int
    width: int
    offsets: Tensor  # each passage's first token, and the end
    codes: Tensor  # a row a token: float32, int16, int8, or below 8 bits, packed bytes
    centers: Tensor | None = None
    scales: Tensor | None = None
    nearest: Tensor | None = None
    steps: Tensor | None = None
    centroids: Tensor | None = None
    levels: Tensor | None = None

    @classmethod
    def upload(
        cls,
        device: Device,
        codec: TokenCodec,
        lengths: np.ndarray,
        read: Callable[[range], list[np.ndarray]],
    ) -> "Records":
        """From the records that `read` gives for some rows, through a bounded buffer on the host."""
        bits, offsets = codec.bits, bounds(lengths)
        # Each section's bytes for a passage and for a token, in the order that a record has them.
        sections = {"centers": (2 * codec.dim, 0), "scales": (0, 2)} if bits < 32 else {}
        sections |= {"nearest": (0, 2), "steps": (0, 1)} if bits < 8 else {}
        sections |= {"codes": (0, codec.width * bits // 8)}
        held, skips = {}, np.zeros(len(lengths), np.int64)
        for name, (fixed, each) in sections.items():
            sizes = fixed + each * np.diff(offsets)
            ends = bounds(sizes)
            held[name] = torch.empty(int(ends[-1]), dtype=torch.uint8, device=device.place)
            for some in device.chunks(4 * sizes + 512):
                places = zip(read(range(some.start, some.stop)), skips[some], sizes[some], strict=True)
                data = np.concatenate([record[skip : skip + size] for record, skip, size in places])
                if name == "nearest":  # a damaged number must not read past the centroids
                    data = data.view(np.uint16).clip(0, len(codec.centroids) - 1).view(np.uint8)
                held[name][ends[some.start] : ends[some.stop]] = torch.from_numpy(data)
            skips += sizes
        if bits == 8:
            held["codes"] ^= 128
        code = {32: torch.float32, 16: torch.int16, 8: torch.int8}.get(bits, torch.uint8)
        types = {"centers": torch.bfloat16, "scales": torch.bfloat16, "nearest": torch.int16, "codes": code}
        held = {name: data.view(types.get(name, torch.uint8)) for name, data in held.items()}
        held["codes"] = held["codes"].view(int(offsets[-1]), -1)
        if bits < 8:  # centroids are only ever appended, so today's serve these records for good
            held |= {
                "centroids": device.upload(codec.centroids),
                "levels": device.upload(codec.layout.levels),
            }
        return cls(device, bits, codec.dim, codec.width, device.upload(offsets), **held)

    def score(self, queries: Ragged, which: Tensor, rows: Tensor, first: int, out: Tensor) -> None:
        """out[i, j] = MaxSim of query which[i] with passage rows[i, j] - first, where that is one of these.

        All three are contiguous.
        """
        count = len(self.offsets) - 1
        if self.device.fused:
            asked = out, rows, which, queries.tokens, queries.offsets
            held = self.offsets, self.codes, self.centers, self.scales, self.nearest, self.steps
            rest = self.centroids, self.levels, rows.shape[1], first, count
            self.device.fused.maxsim(*asked, *held, *rest, bits=self.bits, dim=self.dim, width=self.width)
            return
        tokens = queries.tokens.split(queries.lengths.tolist())
        for query, listed, scores in zip(which.tolist(), rows - first, out, strict=True):
            here = (listed >= 0) & (listed < count)
            scores[here] = self._score_plainly(tokens[query], listed[here])

    def _score_plainly(self, query: Tensor, rows: Tensor) -> Tensor:
        lengths, out = self.offsets[rows + 1] - self.offsets[rows], query.new_zeros(len(rows))
        for some in self.device.chunks(lengths.cpu().numpy() * (32 * self.width + 12 * _QUERY_TILE)):
            owners = torch.repeat_interleave(lengths[some])
            shifts = self.offsets[rows[some] + 1] - lengths[some].cumsum(0)
            tokens = self._decode(torch.arange(len(owners), device=rows.device) + shifts[owners])
            if self.centers is not None:
                tokens += self.centers.view(-1, self.dim)[rows[some]][owners]
            for tile in query.split(_QUERY_TILE):
                products = self.device.matmul(tokens, tile.T)
                best = products.new_full((some.stop - some.start, len(tile)), -torch.inf)
                best.scatter_reduce_(0, owners[:, None].expand_as(products), products, "amax")
                out[some] += best.sum(1)
        return out

    def _decode(self, tokens: Tensor) -> Tensor:
        """These tokens as floats, less their centres."""
        codes, bits = self.codes[tokens], self.bits
        if self.scales is None:
            return codes
        if bits < 8:
            assert not (self.levels is None or self.centroids is None)
            assert not (self.steps is None or self.nearest is None)
            i = torch.arange(self.dim, device=tokens.device)
            group = i // 4 % 8
            packed = codes[:, i // 32 * 4 * bits + group % bits * 4 + i % 4]
            levels = self.levels[self.steps[tokens].long()].gather(1, packed >> (group & -bits) & 2**bits - 1)
            codes = (self.centroids[self.nearest[tokens].long(), : self.dim].short() + levels).clamp(
                -128, 127
            )
        return codes[:, : self.dim] * (self.scales[tokens, None].float() / (256 if bits == 16 else 1))


def maxsim(device: Device, query: Any, documents: Iterable[Any], *, mean: bool = False) -> Tensor:
    """Exact MaxSim, or with `mean`, Chamfer."""
    with device.working():
        asked = DeviceSets(device, [query], "the query", names=[None]).load(slice(0, 1))
        length, dim = asked.tokens.shape
        checked = DeviceSets(device, documents, "the document", dim=dim, holder="the query has")
        out = asked.tokens.new_empty(len(checked))
        for some, chunk in checked.chunks():
            rows = torch.arange(len(chunk), device=device.place)
            records = Records(device, 32, dim, dim, chunk.offsets, chunk.tokens)
            records.score(asked, rows[:1], rows[None], 0, out[None, some])
        return out / length if mean else out
