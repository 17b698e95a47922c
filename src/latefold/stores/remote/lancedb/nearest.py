"""A vector search of a table whose newest rows may not be indexed yet.

Given even one such row, Lance reads every hit's whole vector again, which takes ten times as long as the
search. So the indexed rows and the newest ones are searched apart.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa


class Nearest:
    def __init__(self) -> None:
        self._split: tuple[object, str | None] = None, None  # a table, and what `_newest` gave for it

    def __call__(
        self, table: Any, query: np.ndarray, limit: int, sql: str, fields: Sequence[str]
    ) -> pa.Table:
        """The `key`, `_distance` and `fields` of the best `limit` rows that pass `sql`, best first."""
        if (split := self._split)[0] is not table:
            version, newest = table.version, _newest(table, query)
            split = self._split = table, newest if table.version == version else None  # a thread may write
        columns = ["key", "_distance", *fields]
        search = _search(table, query, limit, sql).select(columns)
        if split[1] is None:
            return search.to_arrow()
        # In this order, a row that is indexed meanwhile comes twice, rather than not at all.
        tail = _search(table, query, limit, sql, split[1]).select(columns).to_arrow()
        both = pa.concat_tables([tail, search.fast_search().to_arrow()]).sort_by("_distance")
        firsts = np.unique(both["key"].to_numpy(), return_index=True)[1]
        return both.take(np.sort(firsts)[:limit])


def _search(table: Any, query: np.ndarray, limit: int, *tests: str) -> Any:
    # Encodings cluster so poorly that skipping partitions loses answers: all of them are probed.
    search = table.search(query, vector_column_name="vector").distance_type("dot").nprobes(1 << 20)
    if any(tests):
        search = search.where(" AND ".join(filter(None, tests)), prefilter=True)
    return search.select(["key", "_distance"]).limit(limit)


def _newest(table: Any, query: np.ndarray) -> str | None:
    """A test for the rows that are not indexed, if there are both kinds and these come last."""
    for index in table.list_indices():
        if index.columns == ["vector"] and index.num_indexed_rows and index.num_unindexed_rows:
            offset = table.count_rows() - index.num_unindexed_rows
            for row in table.take_offsets([max(offset, 0)]).select(["key"]).with_row_id().to_list():
                test = f"_rowid >= {row['_rowid']}"
                if not len(_search(table, query, 1, test).fast_search().to_arrow()):
                    return test
    return None
