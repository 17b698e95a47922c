"""Which segments get token lists, and when.

A bulk load gets them before it is committed. Otherwise fresh segments gather until lists would win, and each
write then takes the build a step further, so that none waits long.
"""

from contextlib import suppress
from itertools import pairwise

from ...core.errors import DamagedIndexError
from ...kernels.lists import MAX_ROWS, padded
from . import list_building
from .snapshot import LiveSegment, idle, row_count, sizes
from .token_lists import TokenLists
from .transaction import Transaction

_PACE = 12  # steps of a build for each step's worth of tokens that is added, so that builds keep up
_BULK_GROWTH = 3  # a bulk load takes in other lists up to this multiple of its rows. Steps merge the rest


def steps_after(write: Transaction) -> int:
    """How many steps may follow this write: one, and more if it added much."""
    return 1 + _PACE * write.added_tokens * padded(write.settings.dim or 0) // list_building.STEP_BYTES


def take_step(transaction: Transaction) -> bool:
    """Go on with the build of token lists, or do the next thing that they are due. False if there is none."""
    if transaction.build:
        list_building.advance(transaction)
        return True
    fresh = _unlisted(transaction) if transaction.prefers_lists else []
    if any(live.segment.is_outdated for live in fresh):  # these are brought up to date first
        return False
    stale = _stale(transaction)
    if stale and not transaction.lists_win(2 * row_count(stale + fresh)):  # too few rows are left for lists
        transaction.segments = [live for live in transaction.segments if live not in stale]
        transaction.change(changes=transaction.settings.changes + row_count(stale))
        for live in stale:
            transaction.refold(live)
        return True
    is_due = stale or transaction.lists_win(row_count(fresh))
    if chosen := stale + fresh if is_due else _alike(transaction):
        chosen = _within_limit(_with_smaller_lists(transaction, chosen, MAX_ROWS))
        transaction.build = list_building.start(transaction, chosen)
        return True
    for live in transaction.segments:
        if live.is_much_updated and not live.segment.is_encoded:
            transaction.substitute(live, transaction.files.updated(live, transaction.settings.dim or 0), {})
            return True
    return False


def finish_bulk_load(transaction: Transaction) -> None:
    """Give token lists to the segments that were written without encodings."""
    transaction.flush()
    fresh = idle(transaction.build, _unlisted(transaction))
    if not all(live.segment.is_encoded for live in fresh):
        most = min(_BULK_GROWTH * row_count(fresh), MAX_ROWS)
        _list_now(transaction, _with_smaller_lists(transaction, fresh, most))


def list_everything(transaction: Transaction) -> None:
    """Leave no encodings, deleted rows, updates or damaged lists, and as few sets of lists as may be."""
    segments = transaction.segments
    if all(live.survivors is None and not live.overlay for live in segments) and not _unlisted(transaction):
        with suppress(DamagedIndexError):
            if list(map(len, transaction.lists)) == [row_count(segments)]:
                transaction.lists[0].check(sizes(segments))
                return
    _list_now(transaction, segments)


def _list_now(transaction: Transaction, segments: list[LiveSegment]) -> None:
    while segments:
        chosen = _within_limit(segments)
        list_building.complete(transaction, chosen)
        segments = segments[len(chosen) :]


def _unlisted(transaction: Transaction) -> list[LiveSegment]:
    listed = {name for lists in transaction.lists for name in lists.segments}
    return [live for live in transaction.segments if live.segment.name not in listed]


def _under(transaction: Transaction, lists: TokenLists) -> list[LiveSegment]:
    names = set(lists.segments)
    return [live for live in transaction.segments if live.segment.name in names]


def _by_size(transaction: Transaction) -> list[list[LiveSegment]]:
    return sorted((_under(transaction, lists) for lists in transaction.lists), key=row_count)


def _stale(transaction: Transaction) -> list[LiveSegment]:
    """The segments of one set of lists that is a third deleted. Two sets might not fit one build."""
    for lists in transaction.lists:
        if 3 * row_count(segments := _under(transaction, lists)) <= 2 * len(lists):
            return segments
    return []


def _alike(transaction: Transaction) -> list[LiveSegment]:
    """The segments of two sets of lists, if one has no more than twice the other's rows."""
    for smaller, larger in pairwise(_by_size(transaction)):
        if row_count(larger) <= min(2 * row_count(smaller), MAX_ROWS - row_count(smaller)):
            return larger + smaller
    return []


def _with_smaller_lists(transaction: Transaction, chosen: list[LiveSegment], most: int) -> list[LiveSegment]:
    """These segments, and those of any lists of up to twice their size, up to `most` rows in all.

    A search probes each set of lists. This way there are few, and a row is clustered again only about once
    for each doubling of the index.
    """
    for segments in _by_size(transaction):
        is_free = segments == idle(transaction.build, segments) and set(segments).isdisjoint(chosen)
        if is_free and row_count(segments) <= min(2 * row_count(chosen), most - row_count(chosen)):
            chosen = segments + chosen
    return chosen


def _within_limit(segments: list[LiveSegment]) -> list[LiveSegment]:
    rows = 0
    return [live for live in segments if (rows := rows + live.rows) <= MAX_ROWS]
