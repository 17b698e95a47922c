"""A segment's metadata: each row's JSON, and the inverted indexes of its commonest keys."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from ...core.batches import batched
from ...core.caching import cached_property
from ...core.documents import Metadata
from ...core.errors import SYMPTOMS, damage_in, damaged, read_json
from ...core.filters import Scalar, paths, scalar
from ...core.metadata_index import PRESENT, Inverter, Postings
from .array_file import check_offsets, expect
from .strings import Strings, string_arrays

_KEYS = 64  # that are indexed, at most
_SIZE = 256  # of a key's index for each row, at most, as `Inverter.size` counts it
_SAMPLE_ROWS, _SAMPLE_PATHS = 256, 1024
_PARSED_ROWS = 256  # at a time
_json = json.JSONEncoder(ensure_ascii=False).encode


def read_metadata(text: str) -> Metadata:
    if type(metadata := read_json(text)) is not dict:
        raise ValueError("a row's metadata is not a dictionary")
    return metadata


def parsed(texts: Iterable[str]) -> Iterator[Metadata]:
    """`read_metadata` for each text, but quicker."""
    for run in batched(texts, _PARSED_ROWS):
        entries = read_json(f"[{','.join(run)}]")
        if len(entries) != len(run) or set(map(type, entries)) != {dict}:
            raise ValueError("its metadata is not a dictionary for each row")
        yield from entries


class _Values:
    """One key's distinct values, each parsed only when a filter's bisection meets it."""

    def __init__(self, texts: Strings, numbers: range) -> None:
        self._texts, self._numbers = texts, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, number: int) -> Scalar:
        text = self._texts[self._numbers[number]]
        return scalar(read_json(text)) if text else PRESENT


class StoredMetadata:
    def __init__(self, file: str, arrays: Mapping[str, np.ndarray], count: int) -> None:
        self.texts = Strings(file, arrays, "metadata", count)
        self._arrays = {name: array for name, array in arrays.items() if name.startswith("key")}
        if self._arrays:
            self._names = Strings(file, arrays, "keys", len(arrays["keys_offsets"]) - 1)
            self._values = Strings(file, arrays, "key_values", len(arrays["key_values_offsets"]) - 1)
            self._rows = expect(arrays, "key_rows", np.int32, len(arrays["key_rows"]))
            self._starts = expect(arrays, "key_starts", np.int64, len(self._values) + 1)
            self._firsts = expect(arrays, "key_firsts", np.int64, len(self._names) + 1)

    @cached_property
    def _keys(self) -> dict[str, range]:
        """The numbers of each indexed key's values."""
        if not self._arrays:
            return {}
        check_offsets("key_starts", self._starts, len(self._rows))
        check_offsets("key_firsts", self._firsts, len(self._values))
        return dict(zip(self._names, map(range, self._firsts, self._firsts[1:]), strict=True))

    def __getitem__(self, row: int) -> Metadata:
        text = self.texts[row]
        try:
            return {} if text == "{}" else read_metadata(text)
        except SYMPTOMS as error:
            raise damaged(self.texts.file, error) from error

    def postings(self, key: str) -> Postings:
        if (numbers := self._keys.get(key)) is None:
            rows = self._rows_naming(key.partition(".")[0])
            return Postings.of(key, zip(rows, parsed(map(self.texts.__getitem__, rows)), strict=True))
        starts = self._starts[numbers.start : numbers.stop + 1]
        if (self._rows[starts[0] : starts[-1]].view(np.uint32) >= len(self.texts)).any():
            raise ValueError("a key's rows are out of range")
        return Postings(_Values(self._values, numbers), starts, self._rows)

    def _rows_naming(self, start: str) -> list[int]:
        """The rows that may have a key which begins so. The others need not be parsed."""
        pattern = re.escape(_json(start)[:-1].encode(errors="surrogatepass"))
        places = np.fromiter(map(re.Match.start, re.finditer(pattern, self.texts.data)), np.int64)
        return np.flatnonzero(np.diff(np.searchsorted(places, self.texts.offsets()))).tolist()

    def check(self) -> None:
        with damage_in(self.texts.file):
            right = _key_arrays(self.texts, list(self._keys)) if self._keys else {}
            if right.keys() != self._arrays.keys() or not all(
                np.array_equal(right[name], self._arrays[name]) for name in right
            ):
                raise ValueError("its index of metadata does not match its metadata")

    @staticmethod
    def index_arrays(texts: Sequence[str]) -> dict[str, np.ndarray]:
        """The arrays that index the commonest keys and paths of these rows."""
        held, counts = [text for text in texts if text != "{}"], Counter[str]()
        with damage_in("a segment's metadata"):  # a merge copies it unread
            for entry in parsed(held[:: len(held) // _SAMPLE_ROWS + 1]):
                every = (path for key, value in entry.items() for path in paths(key, value))
                counts.update(list(dict.fromkeys(islice(every, _SAMPLE_PATHS))))
            return _key_arrays(texts, [key for key, _ in counts.most_common(_KEYS)]) if counts else {}


def _key_arrays(texts: Sequence[str] | Strings, keys: list[str]) -> dict[str, np.ndarray]:
    inverters = list(map(Inverter, keys))
    for run in batched(((row, entry) for row, entry in enumerate(parsed(texts)) if entry), _PARSED_ROWS):
        for inverter in inverters:
            inverter.add(run)
        inverters = [inverter for inverter in inverters if inverter.size <= _SIZE * len(texts)]
    if not inverters:
        return {}
    indexes = [inverter.postings() for inverter in inverters]
    values = (index.values[at] for index in indexes for at in range(len(index.values)))
    counts = np.concatenate([[0], *(np.diff(index.starts) for index in indexes)])
    return {
        **string_arrays("keys", (inverter.key for inverter in inverters)),
        "key_firsts": np.cumsum([0, *(len(index.values) for index in indexes)], dtype=np.int64),
        **string_arrays("key_values", ("" if value == PRESENT else _json(value[1]) for value in values)),
        "key_starts": np.cumsum(counts, dtype=np.int64),
        "key_rows": np.concatenate([index.rows for index in indexes], dtype=np.int32),
    }
