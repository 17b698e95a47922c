"""A segment: whole documents in one immutable file, with a row for each passage."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...core.batches import BATCH_BYTES, StoredFields, check_id, metadata_json, split_headings
from ...core.caching import cached_property
from ...core.documents import Hit, Metadata, Passage
from ...core.errors import SYMPTOMS, damage_in, damaged, read_json
from ...core.metadata_index import MetadataIndex
from ...core.tokens import MAX_TOKENS
from ...training.strata import CLASSES, PARTITION_SHIFT, Profile
from ...training.trained_state import TrainedState
from . import array_file
from .array_file import check_offsets, expect
from .keywords import Keywords

_CHECKED_ROWS = 4096  # at a time, which bounds the memory that `check` takes


@dataclass
class Rows:
    """Passages that are ready to be written to a segment."""

    fields: StoredFields
    lengths: np.ndarray
    records: list[np.ndarray]
    codes: np.ndarray  # (columns, rows)
    factors: np.ndarray
    profile: Profile


class _Strings:
    def __init__(self, file: str, arrays: dict[str, np.ndarray], name: str, count: int) -> None:
        offsets = expect(arrays, f"{name}_offsets", np.int64, count + 1)
        check_offsets(f"{name}_offsets", offsets, len(arrays[name]))
        self._file, self.offsets = file, offsets.data
        self.data = expect(arrays, name, np.uint8, len(arrays[name])).data

    def __getitem__(self, row: int) -> str:
        try:
            return str(self.data[self.offsets[row] : self.offsets[row + 1]], "utf-8", "surrogatepass")
        except UnicodeError as error:
            raise damaged(self._file, error) from error

    def all(self) -> list[str]:
        data = bytes(self.data)
        with damage_in(self._file):
            return [data[start:stop].decode(errors="surrogatepass") for start, stop in pairwise(self.offsets)]

    @staticmethod
    def arrays(name: str, strings: Iterable[str]) -> dict[str, np.ndarray]:
        return _blobs(name, [string.encode(errors="surrogatepass") for string in strings])

    def blob(self, row: int) -> bytes:
        return bytes(self.data[self.offsets[row] : self.offsets[row + 1]])


def _blobs(name: str, blobs: list[bytes]) -> dict[str, np.ndarray]:
    offsets = np.cumsum([0, *map(len, blobs)], dtype=np.int64)
    return {name: np.frombuffer(b"".join(blobs), np.uint8), f"{name}_offsets": offsets}


def _metadata(text: str) -> Metadata:
    if type(metadata := read_json(text)) is not dict:
        raise ValueError("a row's metadata is not a dictionary")
    return metadata


class Segment:
    """Opening checks every size and position that a kernel will rely on.

    Tokens, text and metadata are too large to read then. Each is checked as it is used, and all by `check`.
    """

    def __init__(self, name: str, data: memoryview, trained: TrainedState, partition: int) -> None:
        """`partition` is that of each document's first passage. Later passages may be in other ones."""
        arrays, tokens, encodings = array_file.read(data), trained.tokens, trained.partitions[partition].codec
        self.name, self.data, count = name, data, len(arrays["lengths"])
        self.lengths = expect(arrays, "lengths", np.int32, count)
        self.passages = expect(arrays, "passages", np.int32, count)
        self.factors = expect(arrays, "factors", np.float32, count)
        self.codes = expect(arrays, "codes", encodings.dtype, encodings.columns, count)
        if not (np.isfinite(self.factors) & (self.factors >= 0)).all():
            raise ValueError("its factors are out of range")
        if not count or self.lengths.min() < 1 or self.lengths.max() > MAX_TOKENS:
            raise ValueError("its token counts are out of range")
        if ((self.passages != 0) & (np.diff(self.passages, prepend=-1) != 1)).any():
            raise ValueError("its passages are out of order")
        self._trained, self._partition, self.is_outdated = (
            trained,
            partition,
            arrays.keys().isdisjoint(Profile._fields),
        )
        if not self.is_outdated:
            strata = expect(arrays, "strata", np.int32, count)
            partitions, classes = np.divmod(strata, 1 << PARTITION_SHIFT)
            if (
                partitions.min() < 0
                or partitions.max() >= len(trained.partitions)
                or classes.max() >= CLASSES
            ):
                raise ValueError("its strata are out of range")
            self.profile = Profile(strata, expect(arrays, "sketches", np.int64, count))
        self._tokens, self._offsets = tokens, tokens.offsets(self.lengths)
        self._records = expect(arrays, "head", np.uint8, self._offsets[-1])
        self.addresses = self._records.ctypes.data + self._offsets[:-1]
        self._ids, self._texts, self._metadata = (
            _Strings(name, arrays, n, count) for n in ("ids", "texts", "metadata")
        )
        kinds = {array.partition("_")[0] for array in arrays}
        self._attachments = _Strings(name, arrays, "attachments", count) if "attachments" in kinds else None
        self._headings = _Strings(name, arrays, "headings", count) if "headings" in kinds else None
        self._passages = self.passages.data
        self.keywords = Keywords(name, arrays, count) if kinds & {"words", "word"} else None

    def __len__(self) -> int:
        return len(self.lengths)

    def verify(self) -> None:
        """Verify the checksum. This precedes every copy, so that damage never gets a fresh checksum."""
        with damage_in(self.name):
            array_file.verify(self.data)

    def check(self) -> None:
        """`verify`, and then validate the contents, which may be wrong under a good checksum."""
        self.verify()
        with damage_in(self.name):
            for start in range(0, len(self), _CHECKED_ROWS):
                some = slice(start, start + _CHECKED_ROWS)
                if not self._tokens.are_sound(self._records, self._offsets[:-1][some], self.lengths[some]):
                    raise ValueError("its tokens hold a number out of range")
            if not np.isfinite([self.codes.min(), self.codes.max()]).all():
                raise ValueError("its codes hold NaN or infinity")
            for row, first in enumerate(self.firsts.tolist()):
                if (id := check_id(self._ids[row])) != self._ids[first] or self._texts[row][:1] not in '"':
                    raise ValueError(f"the id or the text of its row {row} is wrong")
                self.headings(row)
                metadata_json(id, _metadata(self._metadata[row]))
            if self.keywords:
                self.keywords.check()

    @cached_property
    def profile(self) -> Profile:
        """Computed from the tokens for a segment of format 1. Later formats store it."""
        batch = np.cumsum(self.lengths, dtype=np.int64) * 4 * self._tokens.dim // (BATCH_BYTES // 8)
        with damage_in(self.name):
            profiles = [
                self._trained.profile(
                    self._tokens.decode(self.records(rows), self.lengths[rows]), self._partition
                )
                for rows in np.split(np.arange(len(self)), np.flatnonzero(np.diff(batch)) + 1)
            ]
        return Profile(*map(np.concatenate, zip(*profiles, strict=True)))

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
    def rows_by_id(self) -> dict[str, int]:
        """Each document's first row. Its others come later, so reading backwards leaves that one."""
        return dict(zip(self._ids.all()[::-1], range(len(self) - 1, -1, -1), strict=True))

    @cached_property
    def metadata_index(self) -> MetadataIndex:
        name, metadata, count = self.name, self._metadata, len(self)

        def load() -> list[Metadata]:  # with no reference to the segment, whose map a cycle would keep
            with damage_in(name):
                entries = read_json(f"[{','.join(metadata.all())}]")
                if len(entries) != count or set(map(type, entries)) != {dict}:
                    raise ValueError("its metadata is not a dictionary for each row")
            return entries

        return MetadataIndex(count, load)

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
        text = self._metadata[row - self._passages[row]]
        try:
            return {} if text == "{}" else _metadata(text)
        except SYMPTOMS as error:
            raise damaged(self.name, error) from error

    def hit(self, row: int, score: float) -> Hit:
        if not math.isfinite(score):  # no valid tokens can overflow a score
            raise damaged(self.name, "its tokens hold NaN or infinity")
        return Hit(
            self._ids[row], score, self.metadata(row), self.text(row), self._passages[row], self.headings(row)
        )

    def records(self, rows: Iterable[int]) -> list[np.ndarray]:
        return [self._records[self._offsets[row] : self._offsets[row + 1]] for row in rows]

    def take(self, rows: np.ndarray) -> Rows:
        listed = rows.tolist()
        fields = StoredFields(
            [self._ids[row] for row in listed],
            self.passages[rows].tolist(),
            [self.text(row) for row in listed],
            [self._metadata[row] for row in listed],
            [self.attachment(row) for row in listed],
            [self._headings[row] if self._headings else "" for row in listed],
        )
        encodings = self.codes.take(rows, 1), self.factors[rows]
        return Rows(fields, self.lengths[rows], self.records(listed), *encodings, self.profile.take(rows))


class SegmentWriter:
    """Streams records to the file, and holds the rest, which is far smaller, until `finish`."""

    def __init__(self, writer: array_file.Writer) -> None:
        self._writer, self._fields, self._held = writer, StoredFields(), 0
        self._arrays: list[tuple[np.ndarray, ...]] = []

    @property
    def size(self) -> int:
        return self._writer.size + self._held

    def append(self, rows: Rows) -> None:
        for record in rows.records:
            self._writer.write(record)
        self._fields.extend(rows.fields)
        self._arrays.append((rows.lengths.astype(np.int32), rows.factors, rows.codes, *rows.profile))
        texts = (
            *rows.fields.ids,
            *filter(None, rows.fields.texts),
            *rows.fields.metadata,
            *rows.fields.headings,
        )
        self._held += rows.codes.nbytes + sum(map(len, texts)) + sum(map(len, rows.fields.attachments))

    def finish(self) -> None:
        lengths, factors, codes, strata, sketches = (
            np.concatenate(arrays, axis=-1) for arrays in zip(*self._arrays, strict=True)
        )
        fields = self._fields
        self._writer.finish(
            {
                "codes": codes,
                "factors": factors,
                "lengths": lengths,
                "strata": strata,
                "sketches": sketches,
                "passages": np.array(fields.passages, np.int32),
            }
            | _Strings.arrays("ids", fields.ids)
            | _Strings.arrays("texts", ("" if text is None else f'"{text}' for text in fields.texts))
            | _Strings.arrays("metadata", fields.metadata)
            | (_Strings.arrays("headings", fields.headings) if any(fields.headings) else {})
            | Keywords.arrays(fields.texts)
            | (_blobs("attachments", fields.attachments) if any(fields.attachments) else {})
        )
