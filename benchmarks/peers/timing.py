"""Times one setting, one query at a time and in batch, by the same rules for every system."""

from time import perf_counter, process_time

from ..collection import Collection
from ..measure import fastest
from .systems import K, Setting

FEWEST_QUERIES = 5


def measure(setting: Setting, data: Collection, seconds: float) -> dict:
    """A slow setting meets only the first queries: those that fit in `seconds`, and half that in batch."""
    setting.one(data.queries[-1])  # loads and compiles whatever is lazy
    found = []
    start, cpu = perf_counter(), process_time()
    for query in data.queries:
        found.append(setting.one(query))
        if not setting.decisive and len(found) >= FEWEST_QUERIES and perf_counter() - start > seconds:
            break
    first, cpu = perf_counter() - start, process_time() - cpu
    asked = data.queries[: len(found)]
    single = fastest(lambda: [setting.one(query) for query in asked], seconds / 2, first) / len(asked)

    batch = asked[: max(FEWEST_QUERIES, int((seconds if setting.decisive else seconds / 2) / single))]
    start = perf_counter()
    together = setting.many(batch)
    batched = fastest(lambda: setting.many(batch), seconds / 2, perf_counter() - start) / len(batch)
    return {
        "options": setting.options,
        "recall": data.recall(found, K),
        "queries": len(asked),
        "ms": 1000 * single,
        "cores_used": cpu / first,
        "batch_queries": len(batch),
        "batch_ms": 1000 * batched,
        "batch_recall_change": data.recall(together, K) - data.recall(found[: len(batch)], K),
    }
