"""The ragged type that holds token sets, and their validation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from ..kernels.sets import address, inspect

MAX_WIDTH = 4096
MAX_TOKENS = 65_536
MAX_VALUE = 1e12  # so that no sum of products can overflow a float32
_FLOAT32 = np.dtype(np.float32)
_MAX_BITS = int(np.float32(MAX_VALUE).view(np.int32))


@dataclass(slots=True)
class TokenSets:
    """Finite, C-ordered float32 (tokens, dim) arrays with no padding, and their addresses for kernels."""

    arrays: list[np.ndarray]
    addresses: np.ndarray
    lengths: np.ndarray
    dim: int

    @classmethod
    def trusted(cls, arrays: list[np.ndarray], dim: int) -> "TokenSets":
        addresses = np.array(list(map(address, arrays)), np.int64)
        return cls(arrays, addresses, np.array(list(map(len, arrays)), np.int64), dim)

    def __len__(self) -> int:
        return len(self.arrays)

    def __getitem__(self, which: slice) -> "TokenSets":
        return TokenSets(self.arrays[which], self.addresses[which], self.lengths[which], self.dim)

    def take(self, positions: Iterable[int]) -> "TokenSets":
        return TokenSets.trusted([self.arrays[position] for position in positions], self.dim)


def token_sets(
    sets: Iterable[Any],
    kind: str,
    *,
    dim: int | None = None,
    holder: str = "",
    names: Sequence[object] | None = None,
) -> TokenSets:
    """Check token sets and drop their padding, copying only those that are streamed or not C-order float32.

    Errors call a set "`kind` `names[position]`", or just `kind` for a name of None. `holder` finishes
    the sentence about a wrong width, as in "this index holds".
    """
    return check_values(check_shapes(sets, kind, dim, holder, names), kind, names)


def _label(kind: str, names: Sequence[object] | None, position: int) -> str:
    if names is None:
        return f"{kind} at position {position}"
    return kind if names[position] is None else f"{kind} {names[position]!r}"


def check_shapes(
    sets: Iterable[Any], kind: str, dim: int | None, holder: str, names: Sequence[object] | None = None
) -> TokenSets:
    """The first half of `token_sets`: check types and shapes, and convert to float32."""
    arrays = []
    streamed = not hasattr(sets, "__getitem__")  # a generator may write its next set into the same array
    for position, vectors in enumerate(sets):
        try:
            array = _array(vectors)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{_label(kind, names, position)} {error}") from None
        if array.shape[1] != dim:
            label, width = _label(kind, names, position), array.shape[1]
            if dim is not None:
                raise ValueError(f"{label} has vectors of width {width}, but {holder} width {dim}")
            dim, holder = width, f"{label} has"
        arrays.append(array.copy() if streamed else array)
    return TokenSets.trusted(arrays, dim or 0)


def check_values(checked: TokenSets, kind: str, names: Sequence[object] | None = None) -> TokenSets:
    """The second half of `token_sets`: check values and drop padding, in place."""
    arrays = checked.arrays
    largest, padding = inspect(checked.addresses, checked.lengths, checked.dim).tolist()
    for position, array in enumerate(arrays):
        if largest[position] > _MAX_BITS:
            fault = "NaN or infinity" if not np.isfinite(array).all() else f"values beyond {MAX_VALUE:g}"
            raise ValueError(f"{_label(kind, names, position)} holds {fault}: check the model's output")
        if padding[position]:
            count = len(array) - padding[position]
            if not count:
                label = _label(kind, names, position)
                raise ValueError(f"{label} has no tokens, only all-zero rows, which are padding")
            arrays[position] = array[array.any(axis=1)] if array[count:].any() else array[:count]
            checked.addresses[position], checked.lengths[position] = address(arrays[position]), count
    return checked


def _array(vectors: Any) -> np.ndarray:
    if hasattr(vectors, "detach"):  # a torch tensor, of any type and on any device
        vectors = vectors.detach().float().cpu().numpy()
    try:
        array = np.asarray(vectors)
    except ValueError:
        raise ValueError("has rows of different widths: give a (tokens, dim) array") from None
    ready = array.dtype == _FLOAT32 and array.flags.c_contiguous and array.flags.aligned
    if not ready and not np.can_cast(array.dtype, np.longdouble):
        raise TypeError(f"is not numbers but {type(vectors).__name__}: give a (tokens, dim) array of floats")
    shape = array.shape
    if shape and not shape[0]:
        raise ValueError("has no tokens: give it at least one vector")
    if len(shape) != 2:
        raise ValueError(f"has shape {shape}, but a token set is a (tokens, dim) array")
    if not 2 <= shape[1] <= MAX_WIDTH:
        raise ValueError(f"has vectors of width {shape[1]}, but widths run from 2 to {MAX_WIDTH:,}")
    if shape[0] > MAX_TOKENS:
        raise ValueError(f"has {shape[0]:,} tokens, past the limit of {MAX_TOKENS:,}: split it up")
    if ready:
        return array
    with np.errstate(over="ignore"):  # an overflow is refused with the other infinities
        return np.array(array, np.float32, order="C")


def zip_columns(ids: Iterable[str], **columns: Iterable[Any] | None) -> Iterator[tuple[Any, ...]]:
    """Zip ids with columns lazily, refusing counts that differ. A column of None gives None throughout."""
    present = {"ids": ids, **{name: column for name, column in columns.items() if column is not None}}
    for name, column in present.items():
        if isinstance(column, str | bytes | dict):
            raise ValueError(f"{name} is a single {type(column).__name__}: give a list, one for each id")
    end = object()
    for count, values in enumerate(zip_longest(*present.values(), fillvalue=end)):
        row = dict(zip(present, values, strict=True))
        if short := [name for name, value in row.items() if value is end]:
            longer = next(name for name in present if name not in short)
            raise ValueError(f"{short[0]} ended after {count}, but {longer} has more: counts must match")
        yield row["ids"], *map(row.get, columns)
