"""Merging, compacting and refitting, each put off until enough has changed to pay for it."""

from collections import defaultdict

import numpy as np

from ...batches import BATCH_BYTES
from ...tokens import TokenSets
from ..review import refit_is_due, review_is_due
from .draft import SEGMENT_BYTES, Draft
from .state import Live, State

_FAN = 4  # segments of about one size that are merged into one
_SAMPLE_ROWS = 2048


def is_due(state: State) -> bool:
    return review_is_due(state.settings.changes, state.rows) or bool(_mergeable(list(state.segments)))


def tidy(draft: Draft, *, everything: bool = False) -> None:
    """Do what is due or, with `everything`, refit and leave no deleted row or small segment."""
    rows = sum(live.rows for live in draft.segments)
    due = everything or review_is_due(draft.settings.changes, rows)
    if rows and due and _review(draft, rows, refit=everything):
        return
    chosen = _mergeable(draft.segments)
    draft.segments = [live for live in draft.segments if live not in chosen]
    for live in chosen:
        draft.rewrite(live)


def _mergeable(segments: list[Live]) -> list[Live]:
    """Segments that are a third deleted or of format 1, and those of any size class that has filled up.

    A row is thus rewritten about once for each fourfold growth of the index.
    """
    chosen = [live for live in segments if 3 * live.rows <= 2 * len(live.segment) or live.segment.is_outdated]
    classes = defaultdict(list)
    for live in segments:
        if live not in chosen and live.bytes < SEGMENT_BYTES // 2:
            classes[live.part, live.rows.bit_length() + 1 >> 1].append(live)
    return chosen + [live for members in classes.values() if len(members) >= _FAN for live in members]


def _review(draft: Draft, rows: int, refit: bool) -> bool:
    """Refit and fold everything again, if the fit no longer suits a sample. Records are only copied."""
    assert draft.fit
    tokens = sum(live.tokens for live in draft.segments) / rows
    sample, homes = _sample(draft, rows, tokens)
    refit = (
        refit
        or draft.fit.outgrown(draft.shape_for, tokens)
        or refit_is_due(draft.fit, sample, homes, draft.settings.fitted, rows)
    )
    draft.change(changes=0)
    if refit:
        draft.refit(sample, rows, tokens)
    draft.fit = draft.fit.grown(sample)
    if refit:
        stale, draft.segments = draft.segments, []
        for live in stale:
            for run in live.runs(draft.fit.tokens.dim):
                old = live.segment.take(run)
                draft.fold(old.labels, draft.fit.tokens.decode(old.records, old.lengths), old.records)
    return refit


def _sample(draft: Draft, rows: int, tokens: float) -> tuple[TokenSets, np.ndarray]:
    """Passages drawn evenly from the whole index, and the part that each is in."""
    assert draft.fit
    size = int(np.clip(2 * BATCH_BYTES / (4 * draft.fit.tokens.dim * tokens), 32, _SAMPLE_ROWS))
    drawn = np.sort(np.random.default_rng(0).choice(rows, min(rows, size), replace=False))
    records, lengths, homes = [], [], []
    for live in draft.segments:
        chosen = np.flatnonzero(live.alive)[drawn[(drawn >= 0) & (drawn < live.rows)]]
        records += live.segment.records(chosen)
        lengths += live.segment.lengths[chosen].tolist()
        homes += live.segment.parts[chosen].tolist()
        drawn -= live.rows
    return draft.fit.tokens.decode(records, lengths), np.array(homes)
