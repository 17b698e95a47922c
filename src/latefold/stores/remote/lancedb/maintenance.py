"""What LanceDB leaves to its caller: indexing new rows, compacting, and freeing old files.

Functions that change a table need the writers' lock.
"""

from datetime import timedelta
from typing import Any

from lancedb.index import BTree, IvfRq, LabelList

from . import words

_FEW = 256  # rows that are as quick to read as to index
_PARTITION = 8192  # rows
_FRAGMENT = 1 << 20  # rows, at most


def is_due(table: Any) -> bool:
    """Maintenance takes time in step with the table's length, so each threshold is a share of that."""
    stats = table.stats()
    return (
        _unindexed(table, stats) >= max(_FEW, stats["num_rows"] // 32)
        or _has_many_deleted(stats)
        or _has_many_fragments(stats)
    )


def is_overdue(table: Any) -> bool:
    """Whether to index in the middle of a long add, since each write reads the keys of all unindexed rows."""
    stats = table.stats()
    return _unindexed(table, stats) >= max(4 * _PARTITION, stats["num_rows"] // 32)


def _unindexed(table: Any, stats: dict[str, Any]) -> int:
    indexed = {index.columns[0]: index.num_indexed_rows for index in table.list_indices()}
    return stats["num_rows"] - min(indexed.get(column) or 0 for column in ("key", "terms", "vector"))


def _has_many_deleted(stats: dict[str, Any]) -> bool:
    return stats["num_deleted_rows"] > max(_FEW, stats["num_rows"] // 4)


def _has_many_fragments(stats: dict[str, Any]) -> bool:
    return stats["fragment_stats"]["num_fragments"] > 32 + stats["num_rows"] // 1024


def compact(table: Any, everything: bool) -> None:
    """Merge fragments and index new rows. Older versions stay until `prune`, after the new one is synced."""
    stats = table.stats()
    rows, purge = stats["num_rows"], everything or _has_many_deleted(stats)
    doubled = 2 * _unindexed(table, stats) > rows
    if purge or doubled:  # each is paid for by a fixed share of the rows changing
        length = _FRAGMENT
    else:  # merging eightfold rewrites a row only once for each eightfold growth
        length = (
            min(8 * stats["fragment_stats"]["lengths"]["p75"], _FRAGMENT) if _has_many_fragments(stats) else 1
        )
    # Building anew is far quicker than letting Lance split partitions.
    for index in table.list_indices() if doubled else ():
        if index.columns == ["vector"]:
            table.drop_index(index.name)
    _optimize(table, timedelta(weeks=1000), length or 1, purge)
    if rows >= _FEW:
        _create_indexes(table, 1 if everything else 4 + rows // _PARTITION)


def _create_indexes(table: Any, pieces: int) -> None:
    """Build the indexes that are missing or in too many pieces. Each refresh adds a piece to search."""
    vectors = IvfRq("dot", target_partition_size=_PARTITION, num_bits=2, max_iterations=5)
    wanted = {"key": BTree(), "terms": LabelList(), "vector": vectors}
    if words.has_columns(table):
        wanted["words"] = LabelList()
    usable = {index.columns[0] for index in table.list_indices() if index.num_segments <= pieces}
    for column in wanted.keys() - usable:
        table.create_index(column, config=wanted[column])


def prune(table: Any) -> None:
    """Free the older versions' files now. A reader that loses one reads again."""
    _optimize(table, timedelta(milliseconds=1), 1, False)


def _optimize(table: Any, keep: timedelta, length: int, purge: bool) -> None:
    """Merge shorter fragments up to `length` rows, with `purge` drop deleted rows, and index new ones."""
    options = {"target_rows_per_fragment": length, "materialize_deletions": purge}
    table.optimize(cleanup_older_than=keep, delete_unverified=True, compaction_options=options)
