"""Costs that must not grow faster than the job, at two sizes: `python -m benchmarks.strain`.

Documents are small and random (4 tokens of width 32), so that the store's own work is what shows.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import count, islice

import numpy as np

from latefold import Index

from .measure import seconds, table

QUERY = np.random.default_rng(1).standard_normal((4, 32))


def documents() -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    return (rng.standard_normal((4, 32), np.float32) for _ in count())


def once(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def milliseconds(work: Callable[[], object]) -> str:
    return f"{once(work) * 1e3:.1f} ms"


def get_afresh(folder: str) -> None:
    with Index(folder) as index:
        index.get("0")


def search(index: Index, **options: object) -> str:
    return f"{seconds(lambda: index.search(QUERY, candidates=100, **options), 0.3) * 1e3:.2f} ms"


def one_at_a_time(index: Index, size: int) -> Iterator[tuple[str, str]]:
    pairs = zip(map(str, range(size)), documents(), strict=False)
    yield (
        "One add, maintenance included",
        f"{once(lambda: [index.add([i], [d]) for i, d in pairs]) / size * 1e3:.2f} ms",
    )
    yield "A search afterwards", search(index)
    deleting = once(lambda: [index.delete([str(number)]) for number in range(1, 600, 2)])
    yield "One delete", f"{deleting / 300 * 1e3:.2f} ms"
    before = index.info()["bytes"]
    yield "Deleting half", f"{once(lambda: index.delete(map(str, range(0, size, 2)))):.2f} s"
    yield "A search after that", search(index)
    yield "Bytes left", f"{index.info()['bytes'] / before:.0%}"


def filtered(index: Index, size: int) -> Iterator[tuple[str, str]]:
    metadata = ({"tenant": number % 1000} for number in range(size))
    index.add(map(str, range(size)), islice(documents(), size), metadata=metadata)
    yield "A search", search(index)
    tenants = count()
    yield "The first filter on a key", milliseconds(lambda: index.search(QUERY, where={"tenant": 0}))
    fresh = seconds(lambda: index.search(QUERY, where={"tenant": next(tenants) % 1000}), 0.3)
    yield "A new filter that keeps 0.1%", f"{fresh * 1e3:.2f} ms"
    yield "A repeated filter that keeps 90%", search(index, where={"tenant": {"$gte": 100}})
    yield "Opening, and one get", milliseconds(lambda: get_afresh(index.info()["location"]))
    yield "A page of 1,000 ids", milliseconds(lambda: index.ids(after="5", limit=1000))
    yield "One delete", milliseconds(lambda: index.delete(["1"]))
    yield "One update", milliseconds(lambda: index.update(["2"], set={"group": "a"}))
    many = once(lambda: index.update(map(str, range(100_000)), set={"group": "b"}))
    yield "Updating 100,000", f"{many:.2f} s"


def main() -> None:
    for title, measure, sizes in [
        ("Grown one add at a time", one_at_a_time, (10_000, 100_000)),
        ("Filters", filtered, (100_000, 1_000_000)),
    ]:
        columns = []
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder, Index(folder, threads=1) as index:
                columns.append(dict(measure(index, size)))
        rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
        print(table(title, ["Documents", *(f"{size:,}" for size in sizes)], rows), flush=True)


if __name__ == "__main__":
    main()
