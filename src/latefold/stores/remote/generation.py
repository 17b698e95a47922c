"""One table of rows, with the trained state that encoded them. Retraining makes a new generation."""

import io
import time
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, compress, islice

import numpy as np

from ...codecs.reuse import reuse_records
from ...core.batches import Batch, batched
from ...core.caching import cached_property
from ...core.documents import Document, Passage
from ...core.facets import Sample
from ...core.filters import Filter
from ...core.metadata_index import MetadataIndex
from ...core.npz import Arrays
from ...core.tokens import TokenSets
from ...kernels.jit import parallel_for
from ...training.centers import Moments
from ...training.strata import Profile, length_weights
from ...training.trained_state import TrainedState, folded
from ..protocol import damage_in
from .coarse import LEAST_BITS, CoarseCodec
from .driver import MAX_TERMS, Boolean, Driver, Field, Found, HasAny, Row, TermFilter
from .rows import (
    Label,
    document_rows,
    first_key,
    key_of,
    passage_of,
    read_content,
    read_records,
    row_terms,
    with_stratum,
)
from .state import State
from .terms import FIRST, id_term, prefilter
from .text_index import TextDriver, TextIndex

_FIRST_PASSAGES = HasAny((FIRST,))
_READ_ROWS = 1024  # in one request, on a database that can read them as of one commit
WRITE_ROWS = 512  # bounds the float encodings in memory


@dataclass(frozen=True)
class Selection:
    """The documents that are among `ids` and match `where`."""

    where: Filter | None = None
    ids: Set[str] | None = None

    def matching(self, rows: Iterable[Found]) -> dict[str, Label]:
        """The labels of the selected documents, by key. `rows` are first passages with the label first."""
        labels = {key: Label.read(fields[0]) for key, fields in rows}
        if self.where is not None:
            index = MetadataIndex.of(len(labels), lambda: [label.metadata for label in labels.values()])
            labels = dict(compress(labels.items(), index.matches(self.where)))
        return {key: label for key, label in labels.items() if self.ids is None or label.id in self.ids}


class Generation:
    def __init__(self, driver: Driver, name: str, trained: TrainedState, scale: float) -> None:
        self.driver, self.name, self.trained, self.scale = driver, name, trained, scale
        self._counts = lru_cache(64)(lambda where, _: driver.count(name, where))
        # Format 1, which knows nothing of what is typical, has no coarse records.
        is_pruned = driver.prunes and all(each.typical is not None for each in trained.partitions)
        self.coarse = (
            CoarseCodec(trained.tokens.dim) if is_pruned and trained.tokens.bits >= LEAST_BITS else None
        )
        self.writes = 0  # adds and deletes by this process

    @cached_property
    def text_index(self) -> TextIndex | None:
        return self.driver.text_index(self.name) if isinstance(self.driver, TextDriver) else None

    @classmethod
    def create(
        cls, driver: Driver, name: str, trained: TrainedState, sample: TokenSets | None
    ) -> "Generation":
        """Without a sample, the generation only stores the user's encoder until documents arrive."""
        encoder, scale = trained.encoder, 1.0
        assert encoder
        if sample:
            scale = float(np.linalg.norm(folded(encoder, sample[:16]).astype(float), axis=1).mean()) or 1.0
        np.savez(blob := io.BytesIO(), scale=scale, **trained.arrays())  # type: ignore[arg-type]
        driver.create(name, encoder.size, blob.getvalue())
        return cls(driver, name, trained, scale)

    @classmethod
    def load(cls, driver: Driver, state: State) -> "Generation":
        assert state.generation and state.dim
        blob = io.BytesIO(driver.trained(state.generation))
        with damage_in(f"the encoder in {driver.location}"):
            arrays = Arrays(blob)
            trained = TrainedState.from_arrays(arrays, state.dim, state.token_bits, "float")
            if not 0 < (scale := float(arrays["scale"])) < np.inf or len(trained.partitions) > 1:
                raise ValueError("its scale is out of range, or it has several centres")
            return cls(driver, state.generation, trained, scale)

    def vectors(self, sets: TokenSets, threads: int | None) -> np.ndarray:
        """Centred and scaled encodings. Every query ranks them as before, and ANN indexes do better."""
        (partition,) = self.trained.partitions
        out = np.empty((len(sets), partition.encoder.size), np.float32)

        def work(some: slice) -> None:
            out[some] = (
                folded(partition.encoder, sets[some]) - partition.codec.mean[: out.shape[1]]
            ) / self.scale

        parallel_for(work, len(sets), threads, grain=16)
        if partition.typical is not None:
            out *= length_weights(sets, partition.typical)[:, None].astype(np.float32)
        return np.clip(out, -1e4, 1e4, out=out)  # within a half float

    def _coarse_records(self, sets: TokenSets, profile: Profile, threads: int | None) -> list[bytes]:
        return self.coarse.encode(sets, profile, threads) if self.coarse else [b""] * len(sets)

    def decode(self, records: Sequence[bytes]) -> TokenSets:
        return self.trained.tokens.decode(*read_records(records))

    def fetch(self, keys: Iterable[str], *fields: Field) -> dict[str, list[bytes]]:
        distinct = list(dict.fromkeys(keys))
        return dict(self.driver.fetch(self.name, distinct, fields)) if distinct else {}

    def keys(self, where: TermFilter | None) -> list[str]:
        return [key for key, _ in self.driver.scan(self.name, where, [])]

    def count(self) -> int:
        return self.driver.count(self.name, _FIRST_PASSAGES)

    def cached_count(self, where: TermFilter | None) -> int:
        """A row count that may be ten seconds old. Use it only to plan a search."""
        return self._counts(where, time.monotonic() // 10)

    def select(self, selection: Selection) -> Iterator[Label]:
        batches = batched(self._candidates(selection), _READ_ROWS)
        return (label for rows in batches for label in selection.matching(rows).values())

    def sample(self, where: Filter | None, limit: int) -> Sample:
        selection = Selection(where)
        rows = list(islice(self._candidates(selection), limit + 1))
        labels = selection.matching(rows[:limit]).values()
        return Sample({label.id: label.metadata for label in labels}, len(rows) <= limit)

    def _candidates(self, selection: Selection) -> Iterable[Found]:
        """The labelled rows of the selected documents, and of those that the database cannot rule out."""
        if selection.ids is not None:
            keys = batched(map(key_of, selection.ids), _READ_ROWS)
            return (row for run in keys for row in self.fetch(run, "label").items())
        if test := prefilter(selection.where, None):
            where: TermFilter = _FIRST_PASSAGES if test is True else Boolean("all", (_FIRST_PASSAGES, test))
            return self.driver.scan(self.name, where, ["label"])
        return []

    def get(self, ids: Sequence[str], vectors: bool) -> list[Document | None]:
        """Read each document's rows in one request, so that they belong to one version."""
        fields: list[Field] = ["label", "text", "record"] if vectors else ["label", "text"]
        found: dict[str, Document] = {}
        wanted = [(id, [key_of(id)]) for id in ids]
        while wanted:
            ends = list(accumulate(len(keys) for _, keys in wanted))
            count = max(1, bisect(ends, _READ_ROWS))
            asked, wanted = wanted[:count], wanted[count:]
            rows = self.fetch((key for _, keys in asked for key in keys), *fields)
            for id, keys in asked:
                if keys[0] not in rows:
                    continue
                if (label := Label.read(rows[keys[0]][0])).passages > len(keys):
                    wanted.append((id, label.keys()))
                else:
                    found[id] = self._document(label, keys, rows, vectors)
        return list(map(found.get, ids))

    def _document(
        self, label: Label, keys: list[str], rows: dict[str, list[bytes]], vectors: bool
    ) -> Document:
        held = [rows[key] for key in keys if key in rows and label.owns(key, rows[key][0])]
        sets = self.decode([row[2] for row in held]).arrays if vectors else [None] * len(held)
        passages = [read_content(row[1], tokens) for tokens, row in zip(sets, held, strict=True)]
        return Document(label.id, passages, label.metadata)

    def passages(self, places: Sequence[tuple[str, int]], vectors: bool) -> list[Passage | None]:
        keys = [key_of(id, min(passage, 0xFFFFFFFF)) for id, passage in places]  # a key has 8 digits for it
        rows = self.fetch(keys, "label", "text", "record") if vectors else self.fetch(keys, "label", "text")
        firsts = rows | self.fetch({*map(first_key, rows)} - {*rows}, "label")
        current = {
            key: row
            for key, row in rows.items()
            if first_key(key) in firsts and Label.read(firsts[first_key(key)][0]).owns(key, row[0])
        }
        sets = self.decode([row[2] for row in current.values()]).arrays if vectors else [None] * len(current)
        found = {
            key: read_content(row[1], tokens)
            for (key, row), tokens in zip(current.items(), sets, strict=True)
        }
        return list(map(found.get, keys))

    def passage_scores(self, query: np.ndarray, ids: Sequence[str]) -> list[np.ndarray]:
        labels = {label.id: label for label in self.select(Selection(ids=set(ids)))}
        scores = {id: np.full(label.passages, -np.inf, np.float32) for id, label in labels.items()}
        owners = {key: label for label in labels.values() for key in label.keys()}  # noqa: SIM118
        for key, score in self.scores(query, owners):
            scores[owners[key].id][passage_of(key)] = score
        return [scores.get(id, np.empty(0, np.float32)) for id in ids]

    def scores(self, query: np.ndarray, owners: Mapping[str, Label]) -> Iterator[tuple[str, float]]:
        """MaxSim, by key, for those of these rows that are of their owner's version."""
        for keys in batched(owners, _READ_ROWS // 4):
            rows = self.fetch(keys, "label", "record")
            records = {key: record for key, (stored, record) in rows.items() if owners[key].owns(key, stored)}
            found = self.trained.tokens.score(query, *read_records(list(records.values())))
            yield from zip(records, found.tolist(), strict=True)

    def _later_passages(self, ids: Iterable[str]) -> Iterator[str]:
        """The keys of these documents' passages after the first, including any from interrupted writes."""
        for run in batched(ids, MAX_TERMS):
            firsts = set(map(key_of, run))
            # The cheap test comes first, since embedded databases try each in order on every row.
            where = Boolean(
                "all", (Boolean("none", (_FIRST_PASSAGES,)), HasAny(tuple({id_term(id) for id in run})))
            )
            yield from (key for key, _ in self.driver.scan(self.name, where, []) if first_key(key) in firsts)

    def put(self, batch: Batch, profile: Profile, threads: int | None) -> None:
        starts = np.arange(len(batch.sets)) - batch.fields.passages
        for run in np.split(np.arange(len(starts)), np.flatnonzero(np.diff(starts // WRITE_ROWS)) + 1):
            some = Batch(batch.fields.take(run), batch.sets.take(run))
            ids = set(some.fields.ids)
            later = set(self._later_passages(ids))
            held = self._records([*map(key_of, ids), *later])
            records = reuse_records(
                self.trained.tokens,
                some.sets,
                self.trained.records(some.sets, Moments(some.sets), threads),
                held,
            )
            coarse = self._coarse_records(some.sets, profile.take(run), threads)
            rows = document_rows(some, profile.strata[run], self.vectors(some.sets, threads), records, coarse)
            self.driver.write(self.name, rows, sorted(later - {row.key for row in rows}))
            self.writes += 1

    def _records(self, keys: list[str]) -> Iterator[tuple[np.ndarray, int]]:
        """The record and token count of each of these rows that exists."""
        for run in batched(keys, WRITE_ROWS):
            found = [record for (record,) in self.fetch(run, "record").values() if len(record) >= 4]
            yield from zip(*read_records(found), strict=True)

    def folded(
        self, found: Sequence[Found], labels: dict[str, Label], threads: int | None
    ) -> tuple[list[Row], list[int]]:
        """Rows to write, and their strata, from the `record`, `label` and `text` of stored ones.

        `labels` has their documents' labels, by first key. Records are kept as they are.
        """
        terms = {key: row_terms(label) for key, label in labels.items()}
        sets = self.decode([fields[0] for _, fields in found])
        profile = self.trained.profile(sets, Moments(sets))
        strata, coarse = profile.strata.tolist(), self._coarse_records(sets, profile, threads)
        derived = zip(found, self.vectors(sets, threads), strata, coarse, strict=True)
        rows = [
            Row(
                key,
                with_stratum(terms[first_key(key)][key not in terms], stratum),
                vector,
                record,
                label,
                text,
                coarse,
            )
            for (key, (record, label, text)), vector, stratum, coarse in derived
        ]
        return rows, strata

    def delete(self, ids: Sequence[str]) -> None:
        for run in batched(ids, MAX_TERMS):
            self.driver.write(self.name, [], [*self._later_passages(run), *map(key_of, run)])
            self.writes += 1
