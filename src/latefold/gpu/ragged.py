"""Validation of tensors: token sets are checked on the device, which they reach a chunk at a time."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from ..core.tokens import MAX_TOKENS, MAX_VALUE, MAX_WIDTH, token_sets
from .device import Device


@dataclass
class Ragged:
    """Sets of float32 tokens with no padding, end to end."""

    tokens: Tensor
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def offsets(self) -> Tensor:
        return torch.from_numpy(bounds(self.lengths)).to(self.tokens.device)

    @cached_property
    def owners(self) -> Tensor:
        """The set that each token is in."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.tokens))


def bounds(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


class DeviceSets:
    """`token_sets` for a device, with the same arguments. Values are checked as `chunks` loads them."""

    def __init__(self, device: Device, sets: Iterable[Any], kind: str, **naming: Any) -> None:
        self.device, self._kind, self._naming = device, kind, naming
        self._sets: Any = sets
        if isinstance(sets, Tensor) and sets.ndim == 3 and len(sets):
            shapes, repeats = [sets.shape[1:]], len(sets)
        else:
            # A generator may write its next set into the same array.
            self._sets = list(sets if hasattr(sets, "__getitem__") else map(_copy, sets))
            if not all(isinstance(each, Tensor) for each in self._sets):
                self._sets = token_sets(self._sets, kind, **naming).arrays
            shapes, repeats = [each.shape for each in self._sets], 1
        self.dim: int = naming.get("dim") or (shapes[0][-1] if shapes and shapes[0] else 0)
        for position, shape in enumerate(shapes):
            if shape[1:] != (self.dim,) or not (1 <= shape[0] <= MAX_TOKENS and 2 <= self.dim <= MAX_WIDTH):
                self._refuse(position)
        self._rows = np.array([shape[0] for shape in shapes], np.int64).repeat(repeats)

    def __len__(self) -> int:
        return len(self._rows)

    def chunks(self, a_token: int = 0, a_set: int = 0) -> Iterator[tuple[slice, Ragged]]:
        """Sized for work that takes this many bytes for each token and for each set."""
        for some in self.device.chunks(self._rows * (12 * self.dim + a_token) + a_set):
            yield some, self.load(some)

    def load(self, some: slice) -> Ragged:
        sets, place = self._sets[some], self.device.place
        if isinstance(sets[0], np.ndarray):
            return Ragged(torch.from_numpy(np.concatenate(sets)).to(place), self._rows[some])
        pieces = [sets.flatten(0, 1)] if isinstance(sets, Tensor) else sets
        tokens = torch.cat([piece.detach().to(place, torch.float32) for piece in pieces]).contiguous()
        peaks = tokens.abs().amax(1)
        flags = torch.stack([peaks != 0, ~(peaks <= MAX_VALUE)])
        running = torch.nn.functional.pad(flags.cumsum(1), (1, 0))
        lengths, faults = running[:, self.device.upload(bounds(self._rows[some]))].diff().cpu().numpy()
        for position in np.flatnonzero((lengths == 0) | (faults > 0)).tolist():
            self._refuse(some.start + position)
        return Ragged(tokens if lengths.sum() == len(tokens) else tokens[flags[0]], lengths)

    def _refuse(self, position: int) -> NoReturn:
        """Copy only the faulty set to the host, and raise the host validator's error for it."""
        before = [np.ones((1, self.dim), np.float32)] * position
        token_sets([*before, self._sets[position]], self._kind, **self._naming)
        raise AssertionError("the host accepts a set that the device refuses")


def _copy(vectors: Any) -> Any:
    return vectors.detach().clone() if isinstance(vectors, Tensor) else deepcopy(vectors)
