"""`kernels.fold` in torch, for a chunk of sets at once."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ..codecs.encoder_config import EncoderConfig
from .device import Device
from .ragged import DeviceSets, Ragged

_FAR = 1 << 30  # past any token's position in a chunk


class Folding:
    """An encoder's matrices on a device."""

    def __init__(self, device: Device, config: EncoderConfig) -> None:
        self.device, self.config = device, config
        names = ("planes", "projection", "center", "query_center", "flatten", "slots", "sketch")
        arrays = {name: getattr(config, name) for name in names}
        self._held = {name: device.upload(array) for name, array in arrays.items() if array is not None}
        self._repetitions, directions, self._dim = config.planes.shape
        cells = self._repetitions * config.buckets
        self.size = config.final_size or cells * config.block
        # Bytes of temporaries for each token and for each set.
        self.a_token = self._repetitions * (32 * directions + 8 * config.block + 32) + 8 * self._dim
        self.a_set = cells * (20 * config.block + 64) + 12 * self.size

    def encode(self, sets: Iterable[Any], kind: str, *, query: bool) -> Tensor:
        with self.device.working():
            checked = DeviceSets(self.device, sets, kind, dim=self._dim, holder="this encoder takes")
            out = torch.empty(len(checked), self.size, dtype=torch.float32, device=self.device.place)
            for some, chunk in checked.chunks(self.a_token, self.a_set):
                out[some] = self.fold(chunk, query=query)
            return out

    def fold(self, sets: Ragged, *, query: bool) -> Tensor:
        out = self._pool(sets, query)
        if (slots := self._held.get("slots")) is not None:
            out = torch.zeros_like(out).index_add_(2, slots, out)
        out = out.flatten(1)
        if (sketch := self._held.get("sketch")) is not None:
            out = _sums(sketch.long() >> 1, (out * (1 - 2 * (sketch & 1))).T, self.size).T
        if self.config.normalize:
            out = _unit(out / out.abs().amax(1, keepdim=True).clamp(min=1e-30))  # so that no square overflows
        return out

    def _pool(self, sets: Ragged, query: bool) -> Tensor:
        """(sets, repetitions, buckets, block)."""
        config, tokens = self.config, self._shifted(sets.tokens, query)
        shape = len(sets), self._repetitions, config.buckets
        repetitions = torch.arange(shape[1], device=tokens.device)
        scores, values = self._times(tokens, "planes"), self._times(tokens, "projection")
        cells = ((sets.owners[:, None] * shape[1] + repetitions) * shape[2] + self._buckets(scores)).flatten()
        count = shape[0] * shape[1] * shape[2]
        out = _sums(cells, values.flatten(0, 1), count).unflatten(0, shape)
        if query:
            return out
        counts = torch.bincount(cells, minlength=count).view(*shape, 1)
        pooled = _unit(out) if config.pooling == "unit" else out / counts.clamp(min=1)
        if config.fill is None:
            return pooled
        positions = torch.arange(len(tokens), dtype=torch.int32, device=tokens.device)
        if config.fill == "best-token":
            weight, donors = 0.5, _furthest(scores, positions, sets)
        else:
            firsts = _lowest(cells, positions.repeat_interleave(shape[1]), count).view(shape)
            weight, donors = 1.0, _nearest(firsts, config.fill == "first-token")
        filling = values[donors, repetitions[:, None]]
        return pooled.where(counts > 0, weight * (_unit(filling) if config.pooling == "unit" else filling))

    def _shifted(self, tokens: Tensor, query: bool) -> Tensor:
        center, flatten = self._held.get("query_center" if query else "center"), self._held.get("flatten")
        shifted = tokens if center is None else tokens - center
        if query and flatten is not None:
            return shifted - (tokens * flatten).sum(1, keepdim=True) * flatten
        return shifted

    def _times(self, tokens: Tensor, name: str) -> Tensor:
        """(tokens, repetitions, rows). A missing matrix is the identity."""
        if (matrices := self._held.get(name)) is None:
            return tokens[:, None].expand(-1, self._repetitions, -1)
        return self.device.matmul(tokens, matrices.flatten(0, 1).T).view(len(tokens), *matrices.shape[:2])

    def _buckets(self, scores: Tensor) -> Tensor:
        directions = torch.arange(scores.shape[2], dtype=torch.int32, device=scores.device)
        if self.config.partition == "signs":
            return ((scores > 0).int() << directions).sum(2)
        # The keys of `kernels.blocks.strongest`, so that near ties fall the same way.
        return (scores.view(torch.int32) & 0x7FFFF800 | directions << 1 | (scores < 0)).amax(2) & 0x7FF


def _unit(vectors: Tensor) -> Tensor:
    return vectors / (vectors.norm(dim=-1, keepdim=True) + 1e-30)


def _sums(targets: Tensor, rows: Tensor, count: int) -> Tensor:
    """On CUDA, `index_put_` adds in a fixed order, and `index_add_` does not."""
    return rows.new_zeros(count, rows.shape[1]).index_put_((targets,), rows, accumulate=True)


def _lowest(targets: Tensor, positions: Tensor, count: int) -> Tensor:
    return positions.new_full((count, *positions.shape[1:]), _FAR).scatter_reduce_(
        0, targets, positions, "amin"
    )


def _furthest(scores: Tensor, positions: Tensor, sets: Ragged) -> Tensor:
    """For each set, repetition and bucket, the first token that goes furthest in the bucket's direction."""
    along = torch.stack([scores, -scores], 3).flatten(2)
    owners = sets.owners[:, None, None].expand_as(along)
    most = along.new_full((len(sets), *along.shape[1:]), -torch.inf).scatter_reduce_(0, owners, along, "amax")
    return _lowest(owners, positions[:, None, None].where(along == most[sets.owners], _FAR), len(sets))


def _nearest(firsts: Tensor, earliest: bool) -> Tensor:
    """For each bucket, the first token of the occupied one nearest in Hamming distance, a bit at a time."""
    buckets = firsts.shape[2]
    bits = (buckets - 1).bit_length()
    firsts = firsts.long()
    numbers = torch.arange(buckets, device=firsts.device)
    keys = torch.where(firsts < _FAR, firsts if earliest else numbers, 1 << 60)  # distance << 32 | tie-break
    for bit in range(bits):
        keys = keys.minimum(keys[..., numbers ^ 1 << bit] + (1 << 32))
    chosen = keys & 0xFFFFFFFF
    return chosen if earliest else firsts.gather(2, chosen)
