"""Build token lists over some segments, in steps of a second or two that any later write can take up.

It is an external sort by group. The segments are immutable, and the rows that count are fixed at the start.

1. `start` trains the groups on a sample.
2. The *sources* are copied into *parts*, without their encodings and deleted rows, unless they have neither.
3. Each slice of a part becomes a *run*: its tokens as bytes, sorted by group.
4. A few groups at a time are gathered from all the runs, clustered into lists, and written as a *shard*.
5. The parts and their lists take the sources' place, with the deletions and updates that came meanwhile.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

import numpy as np

from ...codecs.kmeans import ByteTokens
from ...core.errors import DamagedIndexError, damage_in, damaged
from ...core.tokens import TokenSets
from ...kernels.cache import compile_ahead
from ...kernels.jit import parallel_for
from ...kernels.lists import padded
from ...training.token_groups import TokenGroups, group_block
from .array_file import StoredFile
from .segment import Segment
from .snapshot import LiveSegment, sample
from .token_lists import Build, TokenLists
from .transaction import SEGMENT_BYTES, Transaction

STEP_BYTES = 1 << 27  # of tokens, at a byte a number
_SAMPLED_ROWS = 8192


def start(transaction: Transaction, chosen: list[LiveSegment]) -> Build:
    assert transaction.trained
    compile_ahead("token_lists")  # so that no search has to wait for that, once the lists are in place
    drawn, _ = sample(transaction.trained, chosen, _SAMPLED_ROWS)
    groups = TokenGroups.train(drawn, sum(live.tokens for live in chosen), transaction.threads)
    firsts = np.cumsum([0, *(len(live.segment) for live in chosen)])
    plan = {"alive": np.concatenate([live.alive for live in chosen]).view(np.uint8), "firsts": firsts}
    sources = tuple(StoredFile(live.segment.name, live.segment.data) for live in chosen)
    return Build(transaction.files.arrays(plan), transaction.files.arrays(groups.arrays()), sources)


def complete(transaction: Transaction, chosen: list[LiveSegment]) -> None:
    """Build and install lists for these segments at once."""
    build: Build | None = start(transaction, chosen)
    while build:
        build = _Steps(transaction, build).take()


def advance(transaction: Transaction) -> None:
    """Take the next step of the index's build. One whose own files are damaged is dropped, to start again."""
    assert transaction.build
    try:
        transaction.build = _Steps(transaction, transaction.build).take()
    except DamagedIndexError as error:
        logging.getLogger("latefold").warning("latefold: token lists will be built again: %s", error)
        transaction.build = None


class _Steps:
    def __init__(self, transaction: Transaction, build: Build) -> None:
        assert transaction.trained
        self._transaction, self._build, self._trained = transaction, build, transaction.trained
        self._dim = self._trained.tokens.dim
        self._tokens = STEP_BYTES // padded(self._dim)  # in a step
        self._live = {live.segment.name: live for live in transaction.segments}
        for file in build.plan, build.groups:
            file.verify()
        self._groups = TokenGroups(
            **{name: build.groups.arrays[name] for name in TokenGroups.__dataclass_fields__}
        )
        self._planned = np.split(build.plan.arrays["alive"].view(bool), build.plan.arrays["firsts"][1:-1])

    def take(self) -> Build | None:
        """One step. Returns what is left to do, which is nothing once half of the rows have been deleted."""
        build, rows = self._build, sum(map(np.count_nonzero, self._planned))
        if 2 * sum(self._live[file.name].rows for file in build.sources if file.name in self._live) <= rows:
            return None
        if build.copied < len(build.sources):
            return self._copy()
        if sum(len(self._segment(file)) for file in build.parts) != rows:
            raise damaged(build.plan.name, "it does not fit the segments that were copied")
        if (done := sum(len(run.arrays["sketches"]) for run in build.runs)) < rows:
            return self._sort(done)
        if (done := sum(len(shard.arrays["counts"]) for shard in build.shards)) < len(self._groups.centroids):
            return self._cluster(done)
        self._install()
        return None

    def _segment(self, file: StoredFile) -> Segment:
        if live := self._live.get(file.name):
            return live.segment
        with damage_in(file.name):
            return Segment(file.name, file.data, self._trained, 0)

    def _source(self, at: int) -> LiveSegment:
        """With the rows that it had at the start, and its latest updates."""
        file = self._build.sources[at]
        live = self._live.get(file.name) or LiveSegment.whole(self._segment(file), 0)
        return replace(live, survivors=self._planned[at])

    def _copy(self) -> Build:
        """Pass over the sources that are parts as they are, and merge the next few into one."""
        parts, merged, size, at = list(self._build.parts), list[LiveSegment](), 0, self._build.copied
        while at < len(self._build.sources):
            live = self._source(at)
            is_part = not (live.segment.is_encoded or live.overlay) and live.rows == len(live.segment)
            if merged and (size + live.bytes > SEGMENT_BYTES):
                break
            if is_part and not merged and live.bytes >= SEGMENT_BYTES // 4:
                parts.append(self._build.sources[at])
            else:
                merged.append(live)
                size += live.bytes
            at += 1
        if merged:
            rows = (live.take(run, encodings=False) for live in merged for run in live.batches(self._dim))
            parts.append(self._transaction.files.segment(rows))
        return replace(self._build, copied=at, parts=tuple(parts))

    def _next_run(self, done: int) -> Iterator[tuple[np.ndarray, TokenSets]]:
        """Its rows in batches, with their tokens."""
        first = 0
        for part in map(self._segment, self._build.parts):
            if done < first + len(part):
                break
            first += len(part)
        if done == first:
            part.verify()
        filled = np.cumsum(part.lengths[done - first :], dtype=np.int64)
        steps = -(-int(filled[-1]) // self._tokens)  # of equal size
        count = int(np.searchsorted(filled, filled[-1] / steps)) + 1
        for rows, sets in part.decoded(done - first, done - first + count):
            yield first + rows, sets

    def _sort(self, done: int) -> Build:
        groups, threads = self._groups, self._transaction.threads
        pieces, places, sketches = [], [], []
        for rows, sets in self._next_run(done):
            profile = groups.profile(sets)
            groups = groups.grown(sets, profile.strata, 1, threads)
            places.append((profile.strata[:, None] == groups.strata).argmax(axis=1).astype(np.int32))
            sketches.append(profile.sketches)
            for stratum in np.unique(places[-1]):
                members = np.flatnonzero(places[-1] == stratum)
                tokens, labels = groups.assign(sets.take(members), stratum, threads)
                owners = np.repeat(rows[members].astype(np.int32), sets.lengths[members])
                pieces.append((*tokens, owners, labels))
        codes, scales, owners, labels = map(np.concatenate, zip(*pieces, strict=True))
        pieces.clear()
        order = labels.astype(np.min_scalar_type(len(groups.centroids))).argsort(kind="stable")
        run = {
            "codes": codes.take(order, axis=0),
            "scales": scales[order],
            "rows": owners[order],
            "starts": np.cumsum([0, *np.bincount(labels)]),
            "strata": np.concatenate(places),
            "sketches": np.concatenate(sketches),
        }
        stored = (
            self._build.groups if groups is self._groups else self._transaction.files.arrays(groups.arrays())
        )
        return replace(
            self._build, groups=stored, runs=(*self._build.runs, self._transaction.files.arrays(run))
        )

    def _cluster(self, done: int) -> Build:
        build, count = self._build, len(self._groups.centroids)
        for file in *build.runs[len(build.shards) :][:1], *build.shards[-1:]:  # each one once, in turn
            file.verify()
        starts = [run.arrays["starts"].take(np.arange(done, count + 1), mode="clip") for run in build.runs]
        filled = np.diff(starts).sum(axis=0).cumsum()
        blocks = [(np.zeros(4, np.uint8), 0, 0)] * len(filled[: np.searchsorted(filled, self._tokens) + 1])

        def work(some: slice) -> None:
            for group in range(some.start, some.stop):
                spans = [
                    (run.arrays, slice(*own[group : group + 2]))
                    for run, own in zip(build.runs, starts, strict=True)
                ]
                codes, scales, rows = (
                    np.concatenate([arrays[name][span] for arrays, span in spans])
                    for name in ("codes", "scales", "rows")
                )
                if len(rows):
                    blocks[group] = group_block(ByteTokens(codes, scales), rows, self._dim)

        parallel_for(work, len(blocks), self._transaction.threads)
        counts = np.array([block[1:] for block in blocks], np.int32)
        shard = self._transaction.files.arrays({"counts": counts}, (block[0] for block in blocks))
        return replace(build, shards=(*build.shards, shard))

    def _install(self) -> None:
        build, groups, parts = self._build, self._groups, list(map(self._segment, self._build.parts))
        for file in *build.runs[len(build.shards) :], *build.shards[-1:]:
            file.verify()
        strata, sketches = (
            np.concatenate([run.arrays[name] for run in build.runs]) for name in ("strata", "sketches")
        )
        counts = [shard.arrays["counts"] for shard in build.shards]
        firsts = np.cumsum([0, *map(len, parts)])
        directory = {
            "firsts": firsts,
            "sketches": sketches,
            "members": strata.argsort(kind="stable").astype(np.int32),
            "member_starts": np.cumsum([0, *np.bincount(strata, minlength=len(groups.strata))]),
            "frames": groups.frames,
            "group_starts": groups.starts,
            "headers": groups.headers(),
            "counts": np.concatenate(counts),
            "shard_starts": np.cumsum([0, *map(len, counts)]),
        }
        names = tuple(part.name for part in parts)
        lists = TokenLists(self._transaction.files.arrays(directory), build.shards, names, self._dim)

        alive, updates = self._changes()
        sources, copies = {file.name for file in build.sources}, []
        for part, first in zip(parts, firsts.tolist(), strict=False):
            if part.name not in sources:
                own = [row - first for row in updates if first <= row < first + len(part)]
                stored = part.take(np.array(own, np.int64), encodings=False).fields.metadata
                texts = {
                    row: updates[first + row]
                    for row, text in zip(own, stored, strict=True)
                    if text != updates[first + row]
                }
                copies.append((part, alive[first : first + len(part)], texts))
        self._transaction.install(lists, sources, copies)

    def _changes(self) -> tuple[np.ndarray, dict[int, str]]:
        """Which of the lists' rows are alive now, and the metadata of those that have updates."""
        alive, updates = [], dict[int, str]()
        firsts = accumulate((int(planned.sum()) for planned in self._planned), initial=0)
        for file, planned, first in zip(self._build.sources, self._planned, firsts, strict=False):
            live = self._live.get(file.name)
            alive.append((live.alive if live else np.zeros_like(planned))[planned])
            if live and live.overlay:
                rows = first + planned.cumsum() - 1
                updates |= {int(rows[row]): text for row, text in live.updates().items()}
        return np.concatenate(alive), updates
