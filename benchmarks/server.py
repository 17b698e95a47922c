"""What HTTP adds to a search, and the server under load.

python -m benchmarks.server [SOURCE] [--seconds 60]
"""

import argparse
import http.client
import itertools
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from latefold import Index
from latefold.server.schemas import Packed

from .datasets import Collection, load
from .measure import table

CLIENTS = 16
WRITE_SIZE, WRITE_PAUSE = 10, 0.1


@contextmanager
def server(folder: Path) -> Iterator[str]:
    """The address of `latefold serve` in a process of its own."""
    command = [sys.executable, "-m", "latefold", "serve", str(folder), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"].removeprefix("http://")
        finally:
            process.terminate()


def post(connection: http.client.HTTPConnection, path: str, body: bytes) -> dict:
    connection.request("POST", path, body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    content = response.read()
    if response.status != 200:
        raise OSError(f"{response.status}: {content[:200]!r}")
    return json.loads(content)


def packed(vectors: np.ndarray) -> dict:
    return Packed.of(vectors).model_dump()


def timed(run: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    run(*arguments)
    return (time.perf_counter() - start) * 1000


def overhead(index: Index, address: str, queries: list[np.ndarray]) -> str:
    """The ways take turns on each query, in every order, so that none always finds the caches warm."""
    times: dict[str, list[float]] = {"In process": [], "HTTP, base64": [], "HTTP, nested lists": []}
    with closing(http.client.HTTPConnection(address)) as connection:
        for query, order in zip(queries * 3, itertools.cycle(itertools.permutations(range(3)))):
            bodies = [json.dumps({"query": form}).encode() for form in (packed(query), query.tolist())]
            ways = [(index.search, query), *((post, connection, "/search", body) for body in bodies)]
            for way in order:
                list(times.values())[way].append(timed(*ways[way]))
    rows = [
        (
            name,
            *(
                f"{x:.2f}"
                for x in (*np.percentile(ms, [50, 95]), np.median(np.subtract(ms, times["In process"])))
            ),
        )
        for name, ms in times.items()
    ]
    rows[0] = (*rows[0][:3], "")
    shape = " x ".join(map(str, queries[0].shape))
    return table(f"One search, {shape} floats", ["", "Median ms", "95th percentile", "Median ms added"], rows)


def traffic(address: str, collection: Collection, clients: int, writer: bool, seconds: float) -> tuple:
    """Clients search without a pause. The writer adds a batch, deletes the one before, and pauses."""
    bodies = [json.dumps({"query": packed(query)}).encode() for query in collection.queries]
    times, writes, errors = [], [], []
    stop = threading.Event()

    def search(connection: http.client.HTTPConnection, turn: int) -> None:
        start = time.perf_counter()
        if len(post(connection, "/search", bodies[turn % len(bodies)])["hits"]) != 10:
            raise OSError("too few hits")
        times.append((time.perf_counter() - start) * 1000)

    def write(connection: http.client.HTTPConnection, turn: int) -> None:
        rows = [(turn * WRITE_SIZE + n) % len(collection.ids) for n in range(WRITE_SIZE)]
        documents = [
            {
                "id": f"new-{turn}-{row}",
                "vectors": packed(collection.documents[row]),
                "metadata": {"turn": turn},
            }
            for row in rows
        ]
        post(connection, "/documents", json.dumps({"documents": documents}).encode())
        post(connection, "/documents/delete", json.dumps({"where": {"turn": turn - 1}}).encode())
        writes.append(len(documents))
        stop.wait(WRITE_PAUSE)

    def repeat(step: Callable[[http.client.HTTPConnection, int], None], turn: int) -> None:
        with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
            while not stop.is_set():
                try:
                    step(connection, turn := turn + 1)
                except (OSError, http.client.HTTPException) as error:
                    errors.append(error)
                    connection.close()

    start, steps = time.perf_counter(), [search] * clients + [write] * writer
    with ThreadPoolExecutor(len(steps)) as pool:
        jobs = [pool.submit(repeat, step, 19 * n) for n, step in enumerate(steps)]
        try:
            time.sleep(seconds)
        finally:
            stop.set()
    elapsed = time.perf_counter() - start
    for job in jobs:
        job.result()
    rates = f"{len(times) / elapsed:.0f}", f"{sum(writes) / elapsed:.0f}"
    return (
        clients,
        f"{elapsed:.0f}",
        *rates,
        *(f"{x:.1f}" for x in np.percentile(times, [50, 99])),
        len(errors),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="?", default="scifact", help="as for benchmarks.datasets")
    parser.add_argument("--seconds", type=float, default=60, help="how long the 16 clients run")
    args = parser.parse_args()
    collection = load(args.source)
    with tempfile.TemporaryDirectory() as temporary, Index(folder := Path(temporary, "vectors")) as index:
        index.add(collection.ids, collection.documents)
        with server(folder) as address:
            print(f"{collection.name}: {len(index):,} documents\n")
            print(overhead(index, address, collection.queries[:300]), flush=True)
            loads = [
                (1, False, args.seconds / 12),
                (1, True, args.seconds / 12),
                (CLIENTS, True, args.seconds),
            ]
            header = [
                "Clients",
                "Seconds",
                "Searches/s",
                "Documents added/s",
                "Median ms",
                "99th percentile",
                "Errors",
            ]
            print(
                table("Under load", header, [traffic(address, collection, *each) for each in loads]),
                flush=True,
            )


if __name__ == "__main__":
    main()
