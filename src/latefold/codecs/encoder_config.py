"""Everything that defines an encoder, checked once, and its stored form."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Literal

import numpy as np

from ..core.tokens import MAX_WIDTH
from ..kernels import fold
from ..kernels.tiles import pack_bytes, pack_floats

FORMAT = 1
MAX_SIZE = 1 << 24
MAX_BITS = 16
MAX_DIRECTIONS = 1024
MAX_MAGNITUDE = 1e18  # of a number in a matrix: its square is still a float32
_FILLS = {
    None: fold.NO_FILL,
    "first-token": fold.FIRST_TOKEN,  # of the buckets nearest in Hamming distance, the earliest token
    "lowest-bucket": fold.LOWEST_BUCKET,  # of those, the lowest bucket's earliest token
    "best-token": fold.BEST_TOKEN,  # the token furthest along the bucket's direction, at half weight
}


def check_bits(name: str, bits: int) -> None:
    if not 0 <= bits <= MAX_BITS:
        raise ValueError(f"{name} is {bits}, but must be from 0 to {MAX_BITS}")


def check_polytope(buckets: int) -> None:
    if buckets % 2 or not 2 <= buckets <= 2 * MAX_DIRECTIONS:
        raise ValueError(f"buckets is {buckets}, but must be even, from 2 to {2 * MAX_DIRECTIONS:,}")


def in_range(array: np.ndarray) -> bool:
    """Whether it holds no NaN, and nothing past `MAX_MAGNITUDE`."""
    return bool(array.min(initial=0) >= -MAX_MAGNITUDE and array.max(initial=0) <= MAX_MAGNITUDE)


def check_size(dim: int, repetitions: int, buckets: int, block: int) -> None:
    if not 2 <= dim <= MAX_WIDTH:
        raise ValueError(f"dim is {dim}, but widths run from 2 to {MAX_WIDTH:,}")
    if not 1 <= block <= dim:
        raise ValueError(f"block is {block}, but must be from 1 to the token width, {dim}")
    if repetitions < 1:
        raise ValueError(f"repetitions is {repetitions}, but must be at least 1")
    if max(repetitions * buckets * block, repetitions * block * dim // 8) > MAX_SIZE:
        raise ValueError(
            f"{repetitions:,} repetitions of {buckets:,} buckets of {block:,} numbers are past the limit "
            f"of {MAX_SIZE:,}: use fewer of one"
        )


@dataclass(frozen=True, eq=False)
class EncoderConfig:
    """How tokens are bucketed, pooled and projected. `kernels.fold.Plan` says what each array does."""

    planes: np.ndarray  # (repetitions, directions, dim)
    projection: np.ndarray | None = None  # (repetitions, block, dim)
    partition: Literal["signs", "polytope"] = "signs"
    pooling: Literal["mean", "unit"] = "mean"
    fill: str | None = None
    center: np.ndarray | None = None
    query_center: np.ndarray | None = None
    flatten: np.ndarray | None = None
    slots: np.ndarray | None = None
    sketch: np.ndarray | None = None
    final_size: int | None = None
    normalize: bool = False

    def __post_init__(self) -> None:
        if self.planes.ndim != 3:
            raise ValueError(f"planes has shape {self.planes.shape}, but must be (repetitions, bits, dim)")
        if self.partition not in ("signs", "polytope") or self.pooling not in ("mean", "unit"):
            raise ValueError(f"partition {self.partition!r:.40} with pooling {self.pooling!r:.40} is unknown")
        if type(self.final_size) not in (int, type(None)) or type(self.normalize) is not bool:
            raise ValueError("final_size must be an integer or None, and normalize True or False")
        repetitions, directions, dim = self.planes.shape
        polytope = self.partition == "polytope"
        if not polytope <= directions <= (MAX_DIRECTIONS if polytope else MAX_BITS):
            raise ValueError(f"{directions} planes a repetition are past the limit: use fewer")
        if self.fill not in _FILLS or (self.fill and (self.fill == "best-token") != polytope):
            raise ValueError(f"fill is {self.fill!r}, which this partition does not have")
        if self.projection is not None and self.projection.ndim != 3:
            raise ValueError(f"projection has shape {self.projection.shape}, not (repetitions, block, dim)")
        check_size(dim, repetitions, self.buckets, self.block)
        if self.final_size is not None and not 1 <= self.final_size <= MAX_SIZE:
            raise ValueError(f"final_size is {self.final_size}, but must be from 1 to {MAX_SIZE:,}")
        if (self.sketch is None) != (self.final_size is None):
            raise ValueError("sketch and final_size go together")
        wide = repetitions * self.buckets * self.block
        self._expect("planes", self.planes.shape)
        self._expect("projection", (repetitions, self.block, dim))
        for name in ("center", "query_center", "flatten"):
            self._expect(name, (dim,))
        self._expect("slots", (self.buckets,), below=self.buckets)
        if self.slots is not None and len(set(self.slots.tolist())) < self.buckets:
            raise ValueError("slots gives two buckets one place")
        self._expect("sketch", (wide,), below=2 * (self.final_size or 0))

    def _expect(self, name: str, shape: tuple[int, ...], below: int | None = None) -> None:
        """Keep a private, read-only copy of an array, after checking its shape and range."""
        if (value := getattr(self, name)) is None:
            return
        array = np.asarray(value)
        if array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, but must have {shape}")
        if not (in_range(array) if below is None else ((array >= 0) & (array < below)).all()):
            raise ValueError(f"{name} holds NaN, infinity or a number out of range")
        array = np.array(array, np.float32 if below is None else np.int32, order="C")
        array.flags.writeable = False
        object.__setattr__(self, name, array)

    @property
    def buckets(self) -> int:
        return 2 * self.planes.shape[1] if self.partition == "polytope" else 1 << self.planes.shape[1]

    @property
    def block(self) -> int:
        return self.planes.shape[2] if self.projection is None else self.projection.shape[1]

    def differs_only_in_center(self, other: "EncoderConfig") -> bool:
        names = {field.name for field in fields(self)} - {"center", "flatten"}
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)

    def plan(self, *, searching: bool = False) -> fold.Plan:
        repetitions, directions, dim = self.planes.shape

        def pack(matrices: np.ndarray | None) -> np.ndarray:
            columns = np.empty((0, dim), np.float32) if matrices is None else matrices.reshape(-1, dim).copy()
            return pack_bytes(columns, -(-dim // 16) * 16) if searching else pack_floats(columns)

        def copy(array: np.ndarray | None, otherwise: np.ndarray) -> np.ndarray:
            return otherwise if array is None else array.copy()

        zeros = np.zeros(dim, np.float32)
        return fold.Plan(
            pack(self.planes),
            pack(self.projection),
            np.stack([copy(shift, zeros) for shift in (self.center, self.query_center, self.flatten)]),
            copy(self.slots, np.arange(self.buckets, dtype=np.int32)),
            copy(self.sketch, np.empty(0, np.int32)),
            repetitions,
            directions,
            self.block,
            int(self.final_size or repetitions * self.buckets * self.block),
            self.partition == "polytope",
            self.pooling == "unit",
            _FILLS[self.fill],
            bool(self.normalize),
            repetitions if searching else 0,
        )

    def arrays(self) -> dict[str, np.ndarray]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        rest = {"format": FORMAT} | {name: value for name, value in values.items() if name not in arrays}
        return arrays | {"settings": np.frombuffer(json.dumps(rest).encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "EncoderConfig":
        rest = json.loads(arrays["settings"].tobytes())
        if (version := rest.pop("format")) > FORMAT:
            raise ValueError(f"it has encoder format {version}, from a newer latefold: upgrade latefold")
        return cls(**rest | {field.name: arrays[field.name] for field in fields(cls) if field.name in arrays})
