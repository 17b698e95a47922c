"""Which segments get token lists, and when.

A bulk load gets them before it is committed. Otherwise fresh segments gather until lists would win, and each
write then takes the build a step further, so that none waits long.
"""

from ...kernels.lists import MAX_ROWS, padded
from . import list_building
from .snapshot import LiveSegment, idle, row_count
from .token_lists import TokenLists
from .transaction import Transaction

_PACE = 12  # steps of a build for each step's worth of tokens that is added, so that builds keep up


def steps_after(write: Transaction) -> int:
    """How many steps may follow this write: one, and more if it added much."""
    return 1 + _PACE * write.added_tokens * padded(write.settings.dim or 0) // list_building.STEP_BYTES


def take_step(transaction: Transaction) -> bool:
    """Go on with the build of token lists, or start one if that is due. False if there was nothing to do."""
    if transaction.build:
        list_building.advance(transaction)
        return True
    covered = [(lists, _under(transaction, lists)) for lists in transaction.lists]
    stale = [live for lists, segments in covered if _are_stale(lists, segments) for live in segments]
    chosen = stale + (_unlisted(transaction) if transaction.prefers_lists else [])
    if stale and not transaction.lists_win(2 * row_count(chosen)):  # too few rows are left for lists
        transaction.segments = [live for live in transaction.segments if live not in stale]
        for live in stale:
            transaction.refold(live)
    elif stale or transaction.lists_win(row_count(chosen)):
        chosen = _within_limit(_with_smaller_lists(transaction, chosen))
        transaction.build = list_building.start(transaction, chosen)
    else:
        return False
    return True


def finish_bulk_load(transaction: Transaction) -> None:
    """Give token lists to the segments that were written without encodings."""
    transaction.flush()
    fresh = idle(transaction.build, _unlisted(transaction))
    if not all(live.segment.is_encoded for live in fresh):
        _list_now(transaction, _with_smaller_lists(transaction, fresh))


def list_everything(transaction: Transaction) -> None:
    """Leave no encodings, deleted rows or updates, and as few sets of lists as may be."""
    segments = transaction.segments
    is_whole = all(live.survivors is None and not live.overlay for live in segments)
    if not is_whole or list(map(len, transaction.lists)) != [row_count(segments)] or _unlisted(transaction):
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


def _are_stale(lists: TokenLists, segments: list[LiveSegment]) -> bool:
    """Whether a third of their rows are deleted, or a segment of theirs is much updated."""
    return 3 * row_count(segments) <= 2 * len(lists) or any(live.is_much_updated for live in segments)


def _with_smaller_lists(transaction: Transaction, chosen: list[LiveSegment]) -> list[LiveSegment]:
    """These segments, and those of any lists of up to twice their size.

    A search probes each set of lists. This way there are few, and a row is clustered again only about once
    for each doubling of the index.
    """
    for segments in sorted((_under(transaction, lists) for lists in transaction.lists), key=row_count):
        is_free = segments == idle(transaction.build, segments) and set(segments).isdisjoint(chosen)
        if is_free and row_count(segments) <= min(2 * row_count(chosen), MAX_ROWS - row_count(chosen)):
            chosen = segments + chosen
    return chosen


def _within_limit(segments: list[LiveSegment]) -> list[LiveSegment]:
    rows = 0
    return [live for live in segments if (rows := rows + live.rows) <= MAX_ROWS]
