"""Token lists over a run of segments: a directory file, and the shard files that hold their blocks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...core.caching import cached_property
from ...core.errors import damage_in, damaged
from ...kernels import lists
from ...search import list_probe
from . import mapping
from .array_file import StoredFile, check_offsets, expect


@dataclass(frozen=True, eq=False)
class TokenLists:
    """Rows count through `segments`, end to end. One that has left the index still has its place.

    As in a segment, arrays are validated on first use. Blocks are not, so their kernels tolerate any bytes.
    """

    directory: StoredFile
    shards: tuple[StoredFile, ...]
    segments: tuple[str, ...]
    dim: int

    @property
    def files(self) -> tuple[StoredFile, ...]:
        return self.directory, *self.shards

    def _offsets(self, name: str, count: int, end: int | None = None) -> np.ndarray:
        offsets = expect(self.directory.arrays, name, np.int64, count + 1)
        check_offsets(name, offsets, offsets[-1] if end is None else end)
        return offsets

    @cached_property
    def firsts(self) -> list[int]:
        """Each segment's first row, and the end of the last one."""
        with damage_in(self.directory.name):
            return self._offsets("firsts", len(self.segments), len(self.directory.arrays["members"])).tolist()

    def spans(self, sizes: Mapping[str, int]) -> Iterator[tuple[str, int, int]]:
        """Each segment's name, first row and end. `sizes` has the rows of those still in the index."""
        for name, (start, stop) in zip(self.segments, pairwise(self.firsts), strict=True):
            if sizes.get(name, stop - start) != stop - start:
                raise damaged(self.directory.name, f"it does not fit {name}")
            yield name, start, stop

    def __len__(self) -> int:
        return self.firsts[-1]

    @cached_property
    def sketches(self) -> np.ndarray:
        with damage_in(self.directory.name):
            sketches = expect(self.directory.arrays, "sketches", np.int64, len(self))
        mapping.read_ahead(sketches)
        return sketches

    @cached_property
    def _members(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows, stratum by stratum, and where each stratum's start."""
        members = expect(self.directory.arrays, "members", np.int32, len(self))
        if members.min() < 0 or members.max() >= len(self):
            raise ValueError("its rows are out of range")
        return members, self._offsets("member_starts", len(self.directory.arrays["frames"]), len(self))

    @cached_property
    def _blocks(self) -> np.ndarray:
        """Each group's address, lists and entries."""
        arrays = self.directory.arrays
        counts = expect(arrays, "counts", np.int32, len(arrays["counts"]), 2).astype(np.int64)
        starts, addresses = self._offsets("shard_starts", len(self.shards), len(counts)), []
        for shard, own in zip(self.shards, np.split(counts, starts[1:-1]), strict=True):
            sizes, data = lists.block_size(self.dim, *own.T), np.frombuffer(shard.data, np.uint8)
            if own.min() < 0 or sizes.sum() + 64 > len(data):  # a scan reads on past its last code
                raise ValueError(f"its groups do not fit {shard.name}")
            mapping.expect_random(data)
            addresses.append(data.ctypes.data + np.cumsum(sizes) - sizes)
        return np.column_stack([np.concatenate(addresses), counts])

    @cached_property
    def _table(self) -> np.ndarray:
        with damage_in(self.directory.name):
            arrays, blocks, (members, starts) = self.directory.arrays, self._blocks, self._members
            frames = expect(arrays, "frames", np.float32, len(starts) - 1, 4, self.dim)
            groups = self._offsets("group_starts", len(frames), len(blocks))
            size = lists.padded(self.dim) + 8
            headers = expect(arrays, "headers", np.uint8, len(blocks) * size)
            held = np.diff(np.concatenate([[0], blocks[:, 1].cumsum()])[groups])
            if not np.isfinite(frames).all() or (np.diff(starts) > 0)[held == 0].any():
                raise ValueError("its frames hold NaN or infinity, or a stratum has no lists")
        table = np.zeros((len(frames), list_probe.COLUMNS), np.int64)
        table[:, list_probe.FRAME] = frames.ctypes.data + np.arange(len(frames)) * frames.strides[0]
        table[:, list_probe.HEADER] = headers.ctypes.data + groups[:-1] * size
        table[:, list_probe.BLOCKS] = blocks.ctypes.data + groups[:-1] * blocks.strides[0]
        table[:, list_probe.GROUPS], table[:, list_probe.LISTS] = np.diff(groups), held
        table[:, list_probe.MEMBERS] = members.ctypes.data + starts[:-1] * members.itemsize
        table[:, list_probe.COUNT] = table[:, list_probe.ALLOWED] = np.diff(starts)
        table[:, list_probe.ROWS] = len(self)
        return table

    def table(self, position: int, mask: np.ndarray | None) -> np.ndarray:
        """`list_probe`'s table, for the strata in which the mask allows a row. It points into the mask."""
        table = self._table.copy()
        table[:, list_probe.POSITION] = position
        if mask is not None:
            members, starts = self._members
            table[:, list_probe.MASK] = mask.ctypes.data
            table[:, list_probe.ALLOWED] = list(map(np.count_nonzero, np.split(mask[members], starts[1:-1])))
        return table[table[:, list_probe.ALLOWED] > 0]

    def check(self, sizes: Mapping[str, int]) -> None:
        for file in self.files:
            file.verify()
        _ = self._table, self.sketches, list(self.spans(sizes))
        with damage_in(self.directory.name):
            if np.bincount(self._members[0]).max() > 1:
                raise ValueError("it lists a row twice")
            counts = np.concatenate([shard.arrays["counts"] for shard in self.shards])
            if not np.array_equal(counts, self._blocks[:, 1:]):
                raise ValueError("its groups are not those of its shards")


@dataclass(frozen=True)
class Build:
    """Token lists that are being built, as far as they have got. `list_building.py` gives the steps."""

    plan: StoredFile
    groups: StoredFile
    sources: tuple[StoredFile, ...]
    copied: int = 0  # of the sources
    parts: tuple[StoredFile, ...] = ()
    runs: tuple[StoredFile, ...] = ()
    shards: tuple[StoredFile, ...] = ()

    @property
    def files(self) -> tuple[StoredFile, ...]:
        return self.plan, self.groups, *self.sources, *self.parts, *self.runs, *self.shards
