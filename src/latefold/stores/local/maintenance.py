"""Merging, compacting and retraining, each put off until enough has changed to pay for it."""

from collections import defaultdict

import numpy as np

from ...core.tokens import TokenSets
from ...training.drift import retraining_is_due, review_is_due, sample_rows
from .snapshot import LiveSegment, Snapshot
from .transaction import SEGMENT_BYTES, Transaction

_MERGE_FACTOR = 4  # segments of about one size that are merged into one
_SMALL_OVERLAY = 1 << 20  # up to this cost, one is kept however small its segment is


def is_due(snapshot: Snapshot) -> bool:
    return review_is_due(snapshot.settings.changes, snapshot.rows) or bool(
        _mergeable(list(snapshot.segments))
    )


def compact(transaction: Transaction, *, everything: bool = False) -> None:
    """Do what is due or, with `everything`, retrain and leave no deleted row or small segment."""
    rows = sum(live.rows for live in transaction.segments)
    due = everything or review_is_due(transaction.settings.changes, rows)
    if rows and due and _review(transaction, rows, retrain=everything):
        return
    chosen = _mergeable(transaction.segments)
    transaction.segments = [live for live in transaction.segments if live not in chosen]
    for live in chosen:
        transaction.rewrite(live)


def _is_stale(live: LiveSegment) -> bool:
    """Whether it is a third deleted, of format 1, or cheaper to rewrite than to keep with its updates."""
    return (
        3 * live.rows <= 2 * len(live.segment)
        or live.segment.is_outdated
        or live.overlay.cost > max(_SMALL_OVERLAY, len(live.segment.data))
    )


def _mergeable(segments: list[LiveSegment]) -> list[LiveSegment]:
    """Segments that are stale, and those of any size class that has filled up.

    A row is thus rewritten about once for each fourfold growth of the index.
    """
    chosen = list(filter(_is_stale, segments))
    classes = defaultdict(list)
    for live in segments:
        if live not in chosen and live.bytes < SEGMENT_BYTES // 2:
            classes[live.partition, live.rows.bit_length() + 1 >> 1].append(live)
    return chosen + [
        live for members in classes.values() if len(members) >= _MERGE_FACTOR for live in members
    ]


def _review(transaction: Transaction, rows: int, retrain: bool) -> bool:
    """Retrain and re-encode every row if that is due or forced, and return whether it did."""
    assert transaction.trained
    tokens = sum(live.tokens for live in transaction.segments) / rows
    sample, assignments = _sample(transaction, rows, tokens)
    retrain = (
        retrain
        or transaction.trained.outgrown(transaction.shape_for, tokens)
        or retraining_is_due(transaction.trained, sample, assignments, transaction.settings.fitted, rows)
    )
    transaction.change(changes=0)
    if retrain:
        transaction.retrain(sample, rows, tokens)
    transaction.trained = transaction.trained.grown(sample)
    if retrain:
        stale, transaction.segments = transaction.segments, []
        for live in stale:
            for run in live.batches(transaction.trained.tokens.dim):
                old = live.take(run)
                transaction.fold(
                    old.fields, transaction.trained.tokens.decode(old.records, old.lengths), old.records
                )
    return retrain


def _sample(transaction: Transaction, rows: int, tokens: float) -> tuple[TokenSets, np.ndarray]:
    """The tokens of a random sample of rows, and the partition that each row is in."""
    assert transaction.trained
    drawn = sample_rows(rows, tokens, transaction.trained.tokens.dim)
    records, lengths, assignments = [], [], []
    for live in transaction.segments:
        chosen = np.flatnonzero(live.alive)[drawn[(drawn >= 0) & (drawn < live.rows)]]
        records += live.segment.records(chosen)
        lengths += live.segment.lengths[chosen].tolist()
        assignments += live.segment.partitions[chosen].tolist()
        drawn -= live.rows
    return transaction.trained.tokens.decode(records, lengths), np.array(assignments)
