"""Merging, compacting and retraining, each put off until enough has changed to pay for it.

They concern the segments with encodings. `list_policy.py` looks after the others.
"""

from collections import defaultdict

import numpy as np

from ...training.drift import SAMPLED_ROWS, retraining_is_due, review_is_due
from . import list_policy
from .snapshot import LiveSegment, Snapshot, idle, row_count, sample
from .transaction import SEGMENT_BYTES, Transaction

_MERGE_FACTOR = 4  # segments of about one size that are merged into one


def is_due(snapshot: Snapshot) -> bool:
    rows = row_count(_encoded(snapshot))
    return review_is_due(snapshot.settings.changes, rows) or bool(_mergeable(snapshot))


def compact(transaction: Transaction) -> None:
    """Do what is due."""
    encoded = _encoded(transaction)
    if review_is_due(transaction.settings.changes, row_count(encoded)) and _review(transaction, encoded):
        return
    chosen = _mergeable(transaction)
    transaction.segments = [live for live in transaction.segments if live not in chosen]
    for live in chosen:
        transaction.rewrite(live)


def optimize(transaction: Transaction) -> None:
    """Retrain, and leave no deleted row or small segment."""
    segments, rows, transaction.build = transaction.segments, row_count(transaction.segments), None
    if transaction.trained and transaction.prefers_lists and transaction.lists_win(rows):
        drawn, _ = sample(transaction.trained, segments, SAMPLED_ROWS)
        transaction.retrain(drawn, rows, sum(live.tokens for live in segments) / rows)
        list_policy.list_everything(transaction)
    elif rows:
        _review(transaction, segments, retrain=True)


def _encoded(state: Snapshot | Transaction) -> list[LiveSegment]:
    return [live for live in state.segments if live.segment.is_encoded]


def _is_stale(live: LiveSegment) -> bool:
    """Whether it is a third deleted, of format 1, or much updated."""
    return 3 * live.rows <= 2 * len(live.segment) or live.segment.is_outdated or live.is_much_updated


def _mergeable(state: Snapshot | Transaction) -> list[LiveSegment]:
    """Segments that are stale, and those of any size class that has filled up.

    A row is thus rewritten about once for each fourfold growth of the index.
    """
    segments = idle(state.build, _encoded(state))
    chosen = list(filter(_is_stale, segments))
    classes = defaultdict(list)
    for live in segments:
        if live not in chosen and live.bytes < SEGMENT_BYTES // 2:
            classes[live.partition, live.rows.bit_length() + 1 >> 1].append(live)
    return chosen + [
        live for members in classes.values() if len(members) >= _MERGE_FACTOR for live in members
    ]


def _review(transaction: Transaction, segments: list[LiveSegment], retrain: bool = False) -> bool:
    """Retrain and encode these segments again if that is due or forced, and return whether it did.

    They include all that have encodings. Token lists do not depend on the trained state.
    """
    assert transaction.trained
    rows = row_count(segments)
    tokens = sum(live.tokens for live in segments) / rows
    drawn, places = sample(transaction.trained, segments, SAMPLED_ROWS)
    if not retrain:
        assignments = np.concatenate([segment.partitions[chosen] for segment, chosen in places])
        retrain = transaction.trained.outgrown(transaction.shape_for, tokens) or retraining_is_due(
            transaction.trained, drawn, assignments, transaction.settings.fitted, rows
        )
    transaction.change(changes=0)
    if retrain:
        transaction.retrain(drawn, rows, tokens)
    transaction.trained = transaction.trained.grown(drawn)
    if retrain:
        free = idle(transaction.build, segments)
        transaction.segments = [live for live in transaction.segments if live not in free]
        for live in segments:
            if live in free:
                transaction.refold(live)
            else:  # the build goes on, or data that keeps drifting would never let one finish
                copy = transaction.files.refolded(live.segment, transaction.trained, transaction.threads)
                transaction.substitute(live, copy, live.updates())
    return retrain
