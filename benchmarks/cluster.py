"""What a Ray worker and its database can take: `python -m benchmarks.cluster [--data scifact]`.

A collection's ready vectors go to each database in a worker's batches, and one real worker embeds more
documents into the PostgreSQL table. Ray runs in a network namespace of its own, which needs root.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from huggingface_hub.constants import HF_HOME

from latefold import Document, Index, Passage, cluster, models
from latefold.core.batches import batched

from . import datasets, loopback_ray
from .measure import table
from .postgres import temporary_server

BATCH = cluster._BATCH


def cpu_seconds(pid: int) -> float:
    """Of a process and its children, living or ended."""
    try:
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(cpu_seconds(int(each)) for each in children)


def writing(name: str, url: str, server: int | None, documents: list[Document]) -> list[object]:
    """The first half trains the index, and the second is timed."""

    def clocks() -> np.ndarray:
        return np.array([time.perf_counter(), time.process_time(), cpu_seconds(server) if server else 0])

    half = len(documents) // 2
    with Index(url, threads=1) as index:
        index.put(documents[:half])
        start = clocks()
        for batch in batched(documents[half:], BATCH):
            index.put(batch)
        wall, ours, theirs = (clocks() - start) * 1000 / (len(documents) - half)
        index.optimize()  # a table's size counts the rows that maintenance has yet to free
        info = index.info()
    sizes = (f"{info[key] / len(documents) / unit:.0f}" for key, unit in (("tokens", 1), ("bytes", 1000)))
    return [name, f"{wall:.1f}", f"{ours:.1f}", f"{theirs:.1f}" if server else "", *sizes]


def working(url: str, texts: list[str], tokens: int) -> list[list[object]]:
    """A first batch of numbers shows the start-up, and the batches of `texts` after it the steady work."""
    batches, readings = [], []
    rows = [{"id": f"new {n}", "text": text} for n, text in enumerate([*map(str, range(BATCH)), *texts])]
    with loopback_ray.nodes({"num_cpus": 2, "num_gpus": 0}) as node, cluster.connect(node.address):
        import ray

        documents, start = ray.data.from_items(rows, override_num_blocks=1), time.perf_counter()
        with ThreadPoolExecutor(1) as thread:
            run = thread.submit(
                cluster.index, url, documents, model=models.DEFAULT_MODEL, progress=batches.append
            )
            while not (batches or run.done()):
                time.sleep(0.02)
            for worker in loopback_ray.writers():
                status = Path(f"/proc/{worker['Pid']}/status")
                with suppress(OSError):  # Ray ends the worker as soon as it has finished
                    while not run.done() and (peak := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
                        readings.append([time.perf_counter(), cpu_seconds(worker["Pid"]), int(peak[1])])
                        time.sleep(0.02)
            run.result()
    assert batches[0] < 3 * BATCH, "Ray has reordered the batches"
    first, last = np.array(readings[0]), np.max(readings, axis=0)
    return [
        [
            "Tokens a second, embedded and written",
            *(f"{tokens / spent:,.0f}" for spent in (last - first)[:2]),
        ],
        ["Seconds to its first write", f"{first[0] - start:.1f}", f"{first[1]:.1f}"],
        ["Peak MB", f"{last[2] / 1024:,.0f}", ""],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", default="scifact", help="a BEIR-layout folder")
    parser.add_argument("--written", type=int, default=1024, help="documents for each database")
    parser.add_argument("--embedded", type=int, default=2 * BATCH, help="documents for the worker")
    args = parser.parse_args()
    model, data = models.load(models.DEFAULT_MODEL), datasets.load(args.data)  # while there is a network
    if not loopback_ray.is_isolated():
        command = ["unshare", "-n", sys.executable, "-m", "benchmarks.cluster", *sys.argv[1:]]
        os.execvpe(command[0], command, os.environ | {"HF_HOME": HF_HOME, "HF_HUB_OFFLINE": "1"})

    texts = datasets.texts(args.data)[0]
    ready = islice(zip(data.ids, data.documents, strict=True), args.written)
    documents = [Document(id, [Passage(vectors, texts[id])], {}) for id, vectors in ready]
    whole = (text for text in reversed(texts.values()) if model.max_prefix(text) == len(text))
    chosen = list(islice(whole, args.embedded))
    tokens = sum(map(len, model.spans(chosen, "document")))
    with temporary_server() as server, tempfile.TemporaryDirectory() as folder:
        pid = int((server.folder / "postmaster.pid").read_text().split()[0])
        writes = [writing("PostgreSQL", server.url, pid, documents)]
        work = working(server.url, chosen, tokens)
        writes.append(writing("LanceDB", f"lancedb://{folder}", None, documents))  # it warns of Ray's forks
    print(table(f"Embedding {tokens:,} tokens", ["One worker", "By the clock", "By its CPU time"], work))
    header = ["Database", "ms", "The writer's CPU ms", "The server's CPU ms", "Tokens", "kB"]
    print(table(f"A document, written {BATCH} at a time", header, writes))


if __name__ == "__main__":
    main()
