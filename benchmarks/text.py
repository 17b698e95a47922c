"""What people who bring text wait for, beside other runtimes: `python -m benchmarks.text [PART...]`.

Every system gets all the cores, and the same ColBERTv2 weights. latefold is timed as a whole process, from
files to an index on disk. The others are timed only while they encode, after they have loaded.
"""

import argparse
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache, partial
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import numpy as np

from latefold import Retriever, models
from latefold.kernels.jit import default_threads

from .collection import CACHE, cached
from .datasets import texts
from .measure import table
from .server import post, server, timed

Encode = Callable[[list[str], str], object]  # texts, and "query" or "document"
BATCH = 8  # of texts sorted by length. On a CPU that beats each library's default, 32 and 256


@cache
def _sentence_transformers():
    import torch
    from sentence_transformers import MultiVectorEncoder

    torch.set_num_threads(default_threads())
    dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    model = MultiVectorEncoder(models.DEFAULT_MODEL, device="cpu", model_kwargs={"dtype": dtype})
    model[0].document_length = 300
    return model


def sentence_transformers() -> Encode:
    model = _sentence_transformers()
    return lambda some, task: getattr(model, f"encode_{task}")(some, batch_size=BATCH)


def fastembed_settings() -> Encode:
    """The backbone as torch exports it, in float32 and padded batches, with fastembed's session options."""
    import onnxruntime
    import torch
    from transformers import AutoModel

    class Backbone(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bert = AutoModel.from_pretrained(models.DEFAULT_MODEL, attn_implementation="eager")

        def forward(self, ids, mask):
            return self.bert(input_ids=ids, attention_mask=mask[:, None, None] * 1e4 - 1e4).last_hidden_state

    def export(path: Path) -> None:
        example = torch.ones(2, 9, dtype=torch.int64), torch.ones(2, 9)
        axes = {name: {0: "batch", 1: "tokens"} for name in ("ids", "mask")}
        torch.onnx.export(
            Backbone().eval(), example, path, input_names=[*axes], dynamic_axes=axes, dynamo=False
        )

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = default_threads()
    session = onnxruntime.InferenceSession(cached(CACHE / "colbertv2.onnx", export), options)
    tokenizer = _sentence_transformers().tokenizer

    def encode(some: list[str], task: str) -> None:
        shape = (
            {"padding": "max_length", "max_length": 32}
            if task == "query"
            else {"padding": True, "max_length": 300}
        )
        ordered = sorted(some, key=len)
        for start in range(0, len(ordered), BATCH):
            batch = tokenizer(ordered[start : start + BATCH], truncation=True, return_tensors="np", **shape)
            session.run(None, {"ids": batch["input_ids"], "mask": batch["attention_mask"].astype(np.float32)})

    return encode


PEERS = {"sentence-transformers": sentence_transformers, "fastembed's settings": fastembed_settings}


def command(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak megabytes of a latefold command."""
    # A small process starts it, since a child inherits its parent's peak.
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    line = [sys.executable, "-c", launcher, sys.executable, "-m", "latefold", *map(str, arguments)]
    seconds, megabytes = subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout.split()
    return float(seconds), float(megabytes)


def indexed(folder: Path, source: str, count: int) -> tuple[list[str], float]:
    """Index the first texts that are one passage each, so that every system encodes the same tokens."""
    model = models.load(models.DEFAULT_MODEL)
    chosen = list(
        islice((each for each in texts(source)[0].values() if model.max_prefix(each) == len(each)), count)
    )
    file = folder.with_suffix(".jsonl")
    file.write_text(
        "".join(json.dumps({"id": str(id), "text": text}) + "\n" for id, text in enumerate(chosen))
    )
    return chosen, command("index", folder, file)[0]


def indexing(folder: Path, sources: dict[str, int]) -> Iterator[list[object]]:
    peers = [make() for make in PEERS.values()]
    for source, count in sources.items():
        chosen, ours = indexed(folder / Path(source).name, source, count)
        tokens = sum(len(ids) + 1 for ids in _sentence_transformers().tokenizer(chosen)["input_ids"])
        theirs = [timed(encode, chosen, "document") / 1000 for encode in peers]
        rates = (f"{tokens / seconds:,.0f}" for seconds in (ours, *theirs))
        yield [Path(source).name, f"{count:,}", f"{tokens:,}", *rates, f"{min(theirs) / ours:.1f}x"]


def searching(index: Path, queries: list[str]) -> Iterator[list[object]]:
    def median(run: Callable[[str], object]) -> str:
        run(queries[-1])
        return f"{statistics.median(timed(run, query) for query in queries[:-1]):.1f}"

    with server(index) as address, closing(http.client.HTTPConnection(address)) as connection:

        def search(query: str) -> None:
            post(connection, "/search", json.dumps({"query": query, "explain": True}).encode())

        yield ["latefold over HTTP: encode, search and explain ten hits", median(search)]
    with Retriever(index) as retriever:
        yield ["latefold in Python: encode and search", median(retriever.search)]
        times = [timed(retriever.explain, query, retriever.search(query)) for query in queries]
        yield ["latefold in Python: explain ten hits", f"{statistics.median(times):.1f}"]
    for name, make in PEERS.items():
        yield [
            f"{name}: only encode",
            median(partial(lambda encode, query: encode([query], "query"), make())),
        ]


def starting(folder: Path, index: Path, query: str) -> Iterator[list[object]]:
    def row(name: str, seconds: float, megabytes: float) -> list[object]:
        return [name, f"{seconds:.1f}", f"{megabytes:,.0f}"]

    yield row("`latefold search`", *np.median([command("search", index, query) for _ in range(5)], axis=0))
    note = folder / "note.txt"
    note.write_text("Refunds take five working days.")
    for name, cold in (
        ("converting the model", ["HF_ASSETS_CACHE"]),
        ("that, and compiling", ["HF_ASSETS_CACHE", "NUMBA_CACHE_DIR"]),
    ):
        with (
            tempfile.TemporaryDirectory() as empty,
            patch.dict(os.environ, dict.fromkeys(cold, empty)),
        ):
            runs = np.array(
                [command("index", f"{empty}/index", note), command("search", f"{empty}/index", query)]
            )
        yield row(f"A first `index` of one line and a `search`: {name}", runs[:, 0].sum(), runs[:, 1].max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help="indexing, searching or starting; all by default"
    )
    parser.add_argument("--short", default="wikipedia", help="a BEIR-layout folder of short texts")
    parser.add_argument("--long", default="arguana", help="one of long texts")
    parser.add_argument("--count", type=int, default=250, help="of long texts; five times as many short ones")
    args = parser.parse_args()
    parts, queries = (
        args.parts or ["indexing", "searching", "starting"],
        list(texts(args.short)[1].values())[:101],
    )
    command("prepare")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        index = folder / Path(args.long).name
        if "indexing" in parts:
            rows = indexing(folder, {args.short: 5 * args.count, args.long: args.count})
            header = ["Texts", "Count", "Tokens", "`latefold index`", *PEERS, "Against the faster"]
            print(table("Tokens a second", header, rows), flush=True)
        else:
            indexed(index, args.long, args.count)
        if "searching" in parts:
            print(table("One query", ["", "Median ms"], searching(index, queries)), flush=True)
        if "starting" in parts:
            print(table("Whole processes", ["", "Seconds", "Peak MB"], starting(folder, index, queries[0])))


if __name__ == "__main__":
    main()
