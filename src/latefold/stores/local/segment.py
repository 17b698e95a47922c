"""A segment: whole documents in one immutable file, with a row for each passage."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.batches import BATCH_BYTES, StoredFields, check_id, metadata_json, split_headings
from ...core.caching import cached_property
from ...core.documents import Hit, Metadata, Passage
from ...core.errors import damage_in, damaged
from ...core.metadata_index import MetadataIndex
from ...core.tokens import MAX_TOKENS, TokenSets
from ...training.centers import Moments
from ...training.strata import CLASSES, PARTITION_SHIFT, Profile
from ...training.trained_state import TrainedState
from . import array_file, mapping
from .array_file import expect
from .id_index import IdIndex
from .keywords import Keywords
from .stored_metadata import StoredMetadata
from .strings import Strings, blob_arrays, string_arrays

INDEXED_ROWS = 1024  # a segment with fewer stores no index of ids or metadata: making one is as quick
_CHECKED_ROWS = 4096  # at a time, which bounds the memory that `check` takes
_PICKED = {"head"} | {
    name + end for name in ("ids", "texts", "metadata", "headings") for end in ("", "_offsets")
}


class Encodings(NamedTuple):
    """What a scan needs of each row."""

    codes: np.ndarray  # (columns, rows)
    factors: np.ndarray
    strata: np.ndarray
    sketches: np.ndarray

    @classmethod
    def of(cls, sets: TokenSets, trained: TrainedState, threads: int | None) -> "Encodings":
        """Each passage's, for its nearest centre."""
        profile = trained.profile(sets, Moments(sets))
        return cls(*trained.encode(sets, profile.strata >> PARTITION_SHIFT, threads), *profile)


@dataclass
class Rows:
    """Passages that are ready to be written to a segment."""

    fields: StoredFields
    lengths: np.ndarray
    records: list[np.ndarray]
    encodings: Encodings | None  # which rows under token lists do without


class Segment:
    """Opening reads only the file's directory, so it takes the same time for any number of rows.

    Each array of numbers is validated when it is first used, and so before a kernel gets its address. Tokens,
    text and metadata are checked a row at a time as they are used, and everything by `check`.
    """

    def __init__(self, name: str, data: memoryview, trained: TrainedState, partition: int) -> None:
        """`partition` is that of each document's first passage. Later passages may be in other ones."""
        arrays = array_file.read(data)
        self.name, self.data, self._arrays = name, data, arrays
        self._trained, self._partition, self._tokens = trained, partition, trained.tokens
        self._count = count = max(1, len(arrays["lengths"]))
        self._stored_lengths = expect(arrays, "lengths", np.int32, count)
        self._stored_passages = expect(arrays, "passages", np.int32, count)
        self.is_encoded = "codes" in arrays
        self.is_outdated = self.is_encoded and arrays.keys().isdisjoint(Profile._fields)
        self._ids, self._texts = (Strings(name, arrays, column, count) for column in ("ids", "texts"))
        self._metadata = StoredMetadata(name, arrays, count)
        self.metadata_index = MetadataIndex(count, self._metadata.postings)
        kinds = {array.partition("_")[0] for array in arrays}
        if "id" in kinds:
            self.id_index = IdIndex(self._ids, self._stored_passages, arrays)
        self._attachments = Strings(name, arrays, "attachments", count) if "attachments" in kinds else None
        self._headings = Strings(name, arrays, "headings", count) if "headings" in kinds else None
        self.keywords = Keywords(name, arrays, count) if kinds & {"words", "word"} else None

    def __len__(self) -> int:
        return self._count

    def _array(self, name: str, dtype: type, *shape: int) -> np.ndarray:
        with damage_in(self.name):
            return expect(self._arrays, name, dtype, *shape)

    @cached_property
    def lengths(self) -> np.ndarray:
        lengths = self._stored_lengths
        if lengths.min() < 1 or lengths.max() > MAX_TOKENS:
            raise damaged(self.name, "its token counts are out of range")
        return lengths

    @cached_property
    def passages(self) -> np.ndarray:
        passages = self._stored_passages
        if passages[0] or ((passages[1:] != 0) & (np.diff(passages) != 1)).any():
            raise damaged(self.name, "its passages are out of order")
        return passages

    @cached_property
    def _passages(self) -> memoryview:
        return self.passages.data

    def begin_documents(self, rows: np.ndarray | list[int]) -> np.ndarray:
        """Whether each of these rows is a document's first. It reads no others."""
        return self._stored_passages[rows] == 0

    @cached_property
    def _offsets(self) -> np.ndarray:
        return self._tokens.offsets(self.lengths)

    @cached_property
    def _records(self) -> np.ndarray:
        return self._array("head", np.uint8, self._offsets[-1])

    @cached_property
    def addresses(self) -> np.ndarray:
        if not self.is_encoded:  # searches of token lists pick a few rows out of many
            for name in self._arrays.keys() & _PICKED:
                mapping.expect_random(self._arrays[name])
        return self._records.ctypes.data + self._offsets[:-1]

    def verify(self) -> None:
        """Verify the checksum and the positions of all that a copy reads.

        This precedes every copy, so that damage never gets a fresh checksum.
        """
        with damage_in(self.name):
            array_file.verify(self.data)
        _ = self.passages, self._records
        for column in (self._ids, self._texts, self._metadata.texts, self._attachments, self._headings):
            if column:
                column.offsets()

    def check(self) -> None:
        """`verify`, and then validate the contents, which may be wrong under a good checksum."""
        self.verify()
        with damage_in(self.name):
            for start in range(0, len(self), _CHECKED_ROWS):
                some = slice(start, start + _CHECKED_ROWS)
                if not self._tokens.are_sound(self._records, self._offsets[:-1][some], self.lengths[some]):
                    raise ValueError("its tokens hold a number out of range")
            if self.is_encoded:
                self._check_encodings()
            for row, first in enumerate(self.firsts.tolist()):
                if (id := check_id(self._ids[row])) != self._ids[first] or self._texts[row][:1] not in '"':
                    raise ValueError(f"the id or the text of its row {row} is wrong")
                self.headings(row)
                metadata_json(id, self._metadata[row])
            self.id_index.check(self.passages)
            self._metadata.check()
            if self.keywords:
                self.keywords.check()

    def _check_encodings(self) -> None:
        """Validate `codes`, `factors` and `profile`, which opening and `verify` leave alone."""
        if not np.isfinite([self.codes.min(), self.codes.max()]).all():
            raise ValueError("its codes hold NaN or infinity")
        _ = self.factors, self.is_outdated or self.profile

    @cached_property
    def codes(self) -> np.ndarray:
        codec = self._trained.partitions[self._partition].codec
        return self._array("codes", codec.dtype, codec.columns, len(self))

    @cached_property
    def factors(self) -> np.ndarray:
        with damage_in(self.name):
            return _valid_factors(self._array("factors", np.float32, len(self)))

    @cached_property
    def profile(self) -> Profile:
        if self.is_outdated:
            return self._profile_of_tokens()
        strata = self._array("strata", np.int32, len(self))
        if (
            strata.min() < 0
            or strata.max() >> PARTITION_SHIFT >= len(self._trained.partitions)
            or (strata & (1 << PARTITION_SHIFT) - 1).max() >= CLASSES
        ):
            raise damaged(self.name, "its strata are out of range")
        return Profile(strata, self._array("sketches", np.int64, len(self)))

    def decoded(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[np.ndarray, TokenSets]]:
        """Batches of these rows, with their tokens."""
        batch = (
            np.cumsum(self.lengths[start:stop], dtype=np.int64) * 4 * self._tokens.dim // (BATCH_BYTES // 8)
        )
        for rows in np.split(start + np.arange(len(batch)), np.flatnonzero(np.diff(batch)) + 1):
            with damage_in(self.name):
                sets = self._tokens.decode(self.records(rows), self.lengths[rows])
            yield rows, sets

    def _profile_of_tokens(self) -> Profile:
        """For a segment of format 1. Later formats store it."""
        profiles = [self._trained.profile(sets, Moments(sets), self._partition) for _, sets in self.decoded()]
        return Profile(*map(np.concatenate, zip(*profiles, strict=True)))

    def encoded(self, trained: TrainedState, threads: int | None) -> "Segment":
        """A twin of a segment without encodings, which has them in memory."""
        pieces = [Encodings.of(sets, trained, threads) for _, sets in self.decoded()]
        twin = Segment(self.name, self.data, trained, 0)
        twin.codes, twin.factors, *rest = (
            np.concatenate(each, axis=-1) for each in zip(*pieces, strict=True)
        )
        twin.profile, twin.is_encoded = Profile(*rest), True
        return twin

    @cached_property
    def partitions(self) -> np.ndarray:
        """The partition that each row was encoded for."""
        return (self.profile.strata >> PARTITION_SHIFT).astype(np.uint8)

    @cached_property
    def _distinct_partitions(self) -> list[int]:
        return np.flatnonzero(np.bincount(self.partitions)).tolist()

    def within(self, partition: int, mask: np.ndarray) -> np.ndarray | None:
        """Narrow a non-empty mask to the rows of one partition. None if that leaves no row."""
        if partition not in self._distinct_partitions:
            return None
        if len(self._distinct_partitions) == 1:
            return mask
        return narrowed if (narrowed := mask & (self.partitions == partition)).any() else None

    @cached_property
    def firsts(self) -> np.ndarray:
        """For each row, the row of its document's first passage."""
        return np.arange(len(self)) - self.passages

    @cached_property
    def id_index(self) -> IdIndex:
        """Made here for a segment that stores none."""
        return IdIndex(self._ids, self.passages, IdIndex.arrays(self._ids, self.passages))

    def span(self, first: int) -> range:
        """The rows of the document that starts at `first`."""
        stop = first + 1
        while stop < len(self) and self._passages[stop]:
            stop += 1
        return range(first, stop)

    def id(self, row: int) -> str:
        return self._ids[row]

    def text(self, row: int) -> str | None:
        marked = self._texts[row]
        return marked[1:] if marked else None

    def attachment(self, row: int) -> bytes:
        return self._attachments.blob(row) if self._attachments else b""

    def headings(self, row: int) -> tuple[str, ...]:
        return split_headings(self._headings[row]) if self._headings else ()

    def passage(self, row: int, vectors: np.ndarray | None) -> Passage:
        return Passage(vectors, self.text(row), self.attachment(row), self.headings(row))

    def metadata(self, row: int) -> Metadata:
        """As it was written. `LiveSegment` knows of updates."""
        return self._metadata[row - self._passages[row]]

    def hit(self, row: int, score: float) -> Hit:
        if not math.isfinite(score):  # no valid tokens can overflow a score
            raise damaged(self.name, "its tokens hold NaN or infinity")
        return Hit(
            self._ids[row], score, self.metadata(row), self.text(row), self._passages[row], self.headings(row)
        )

    def records(self, rows: Iterable[int]) -> list[np.ndarray]:
        return [self._records[self._offsets[row] : self._offsets[row + 1]] for row in rows]

    def take(self, rows: np.ndarray, *, encodings: bool) -> Rows:
        listed = rows.tolist()
        fields = StoredFields(
            [self._ids[row] for row in listed],
            self.passages[rows].tolist(),
            [self.text(row) for row in listed],
            [self._metadata.texts[row] for row in listed],
            [self.attachment(row) for row in listed],
            [self._headings[row] if self._headings else "" for row in listed],
        )
        own = (
            Encodings(self.codes.take(rows, 1), self.factors[rows], *self.profile.take(rows))
            if encodings
            else None
        )
        return Rows(fields, self.lengths[rows], self.records(listed), own)


def _valid_factors(factors: np.ndarray) -> np.ndarray:
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError("its factors are out of range")
    return factors


class SegmentWriter:
    """Streams records to the file, and holds the rest, which is far smaller, until `finish`."""

    def __init__(self, writer: array_file.Writer) -> None:
        self._writer, self._fields, self._held = writer, StoredFields(), 0
        self._lengths: list[np.ndarray] = []
        self._encodings: list[Encodings] = []

    @property
    def size(self) -> int:
        return self._writer.size + self._held

    def append(self, rows: Rows) -> None:
        if rows.encodings:
            with damage_in("the index's trained state"):  # only its numbers can make new factors overflow
                _valid_factors(rows.encodings.factors)
            self._encodings.append(rows.encodings)
            self._held += rows.encodings.codes.nbytes
        for record in rows.records:
            self._writer.write(record)
        self._fields.extend(rows.fields)
        self._lengths.append(rows.lengths.astype(np.int32))
        texts = (
            *rows.fields.ids,
            *filter(None, rows.fields.texts),
            *rows.fields.metadata,
            *rows.fields.headings,
        )
        self._held += sum(map(len, texts)) + sum(map(len, rows.fields.attachments))

    def finish(self) -> None:
        encodings = (np.concatenate(arrays, axis=-1) for arrays in zip(*self._encodings, strict=True))
        fields, passages = self._fields, np.array(self._fields.passages, np.int32)
        indexed = len(passages) >= INDEXED_ROWS
        self._writer.finish(
            dict(zip(Encodings._fields, encodings, strict=False))
            | {"lengths": np.concatenate(self._lengths), "passages": passages}
            | string_arrays("ids", fields.ids)
            | string_arrays("texts", ("" if text is None else f'"{text}' for text in fields.texts))
            | string_arrays("metadata", fields.metadata)
            | (string_arrays("headings", fields.headings) if any(fields.headings) else {})
            | (IdIndex.arrays(fields.ids, passages) if indexed else {})
            | (StoredMetadata.index_arrays(fields.metadata) if indexed else {})
            | Keywords.arrays(fields.texts)
            | (blob_arrays("attachments", fields.attachments) if any(fields.attachments) else {})
        )
