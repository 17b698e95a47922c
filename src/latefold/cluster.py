"""Indexing on Ray Data: workers read, embed, fold and write to one database.

Ray starts a head of its own wherever it is used unconnected, so each function here first checks that it is.
"""

import json
import logging
import os
import pickle
import re
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from . import models, readers
from .core.extras import require
from .ingest.file_keys import with_user_keys
from .ingest.source_file import SourceFile
from .ingest.sources import Choices
from .retriever import Retriever
from .stores import capabilities

_BATCH = 64  # documents in one write, which is the most that a lost worker has to repeat
_RETRY_DELAYS = (1, 5, 25)  # seconds before each new try, while the database is down

# A worker has one CPU, and the model runs on it. Each of these libraries would otherwise start a thread for
# every core of the node, in every worker. Ray limits only OpenMP, and only if the node has not set that.
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")} | {
    "TOKENIZERS_PARALLELISM": "false"
}


def find_head(address: str) -> str:
    """The address to give Ray, once it is known to name a head that is already running."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if address == "auto":
        return address
    if not (place := re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", str(address))) or int(place[2]) > 65_535:
        raise ValueError(  # Ray takes "local" and its like for an order to start a head
            f"{address!r} is not the address of a Ray head: give HOST:PORT, or auto on one of the cluster's "
            "nodes. latefold never starts a cluster"
        )
    try:  # Ray itself would keep trying for many minutes
        socket.create_connection((place[1], int(place[2])), timeout=10).close()
    except OSError as error:
        raise ConnectionError(
            f"cannot reach a Ray head at {address} ({error}): check that it is up"
        ) from None
    return address


@contextmanager
def connect(address: str) -> Iterator[None]:
    """Join the running Ray cluster whose head is at HOST:PORT, or at "auto", and leave it afterwards."""
    address, ray = find_head(address), require("ray", extra="ray")
    if ray.is_initialized():
        raise ValueError(
            "this process is already connected to Ray: leave out connect, or shut Ray down first"
        )
    ray.init(address=address, log_to_driver=False, logging_level="warning")
    try:
        yield
    finally:
        ray.shutdown()


def check_shared(url: object) -> None:
    """Refuse an index that several machines cannot write to."""
    if not capabilities(url).cluster:
        raise ValueError(
            "a cluster needs an index that every node can write to: give a database server's URL, or "
            "lancedb:// and an absolute path that all the nodes share"
        )


def read(
    files: Iterable[str | os.PathLike[str]], *, prefix: str = "", columns: readers.Columns | None = None
) -> Any:
    """A Ray dataset of these files' documents, without the empty ones. Every node must see the same paths.

    Its column `from_file` makes `index` keep the metadata keys that the user has set on stored documents.
    """
    _connected()
    if isinstance(files, str | os.PathLike):
        raise ValueError("files is one path: give a list of them")
    choices = Choices(prefix, columns or readers.Columns(), {})
    return _dataset([(str(readers.locate(file)), choices, None) for file in files])


def read_planned(files: list[SourceFile]) -> Any:
    """`read`, for a sync's files. Their documents say which version they are from, as the sync's own do."""
    return _dataset([(file.path, file.choices, file) for file in files])


def _dataset(files: list[tuple[str, Choices, SourceFile | None]]) -> Any:
    def rows(item: dict[str, bytes]) -> Iterator[dict[str, Any]]:
        path, choices, planned = pickle.loads(item["item"])
        if not os.path.isfile(path):
            raise ValueError(f"{path} is not a file on {socket.gethostname()}: every node must see it there")
        for id, text, fields in (planned or SourceFile(path, os.stat(path), choices)).texts():
            if text:  # as JSON, since Arrow would give all documents the same keys and types
                metadata = json.dumps(planned.stamped(fields) if planned else fields)
                yield {"id": id, "text": text, "metadata": metadata, "from_file": True}

    return _connected().data.from_items(list(map(pickle.dumps, files))).flat_map(rows)


def index(
    url: str,
    documents: Any,
    *,
    model: str | os.PathLike[str] | None = None,
    token_bits: int | None = None,
    passage_length: int | None = None,
    pool: int | None = None,
    runtime: str | None = None,
    workers: int | None = None,
    progress: Callable[[int], None] | None = None,
    notify: Callable[[str], None] | None = None,
) -> int:
    """Add or replace a Ray dataset's documents, and return how many were new or changed.

    Its columns are `id`, `text` and, if wanted, `metadata` (an object, or its JSON). Each of the `workers`
    takes a GPU if the model can run on the cluster's, and otherwise one CPU. A batch or the whole call may be
    repeated: what is stored already is skipped. `progress` is called with the number of characters in each
    finished batch. The first notice of text that the model cannot read goes to `notify`, or else to the log.
    """
    check_shared(url)
    ray, runtime = _connected(), models.check_runtime(runtime)
    actors = _actor_pool(ray, workers, runtime)
    if model is not None and Path(model).is_dir():
        model = Path(model).resolve()
    settings: dict[str, Any] = {"model": model, "passage_length": passage_length, "pool": pool}
    Retriever(url, token_bits=token_bits, **settings).close()

    def open_index() -> Retriever:
        # A closure keeps the URL's password out of Ray's logs. A node that reaches some other database,
        # as `localhost` may lead it to, finds no index there instead of making one.
        return Retriever(url, runtime=runtime, create=False, **settings)

    done = documents.repartition(target_num_rows_per_block=_BATCH).map_batches(
        _Writer,
        fn_constructor_args=[open_index],
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=actors.pop("size")),
        **actors,
    )
    done.context.raise_original_map_exception = True
    done.context.enable_progress_bars = False
    written, warned = 0, False
    try:
        for batch in done.iter_batches(batch_size=None, prefetch_batches=0):
            written += int(batch["written"].sum())
            if progress:
                progress(int(batch["characters"].sum()))
            if not warned and (notice := next(filter(None, batch["notice"]), None)):
                warned = True
                (notify or partial(logging.getLogger("latefold").warning, "latefold: %s"))(str(notice))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    return written


def _connected() -> ModuleType:
    ray = require("ray", extra="ray")
    if not ray.is_initialized():
        raise ValueError("this process is not connected to Ray: use latefold.cluster.connect(address) first")
    require("ray.data", extra="ray")
    return ray


def _actor_pool(ray: ModuleType, workers: int | None, runtime: str | None) -> dict[str, Any]:
    cpus, gpus = (int(ray.cluster_resources().get(kind, 0)) for kind in ("CPU", "GPU"))
    # Only a node with a GPU can tell: without torch, its worker would embed on one core.
    if gpus and not ray.get(ray.remote(num_cpus=0, num_gpus=1)(models.runs_on_gpu).remote(runtime)):
        gpus = 0
    most = gpus or cpus - max(1, cpus // 32)  # with no CPU left to read on, the run would wait for ever
    if most < 1 or not cpus:
        raise ValueError(
            "the Ray cluster is too small: it needs a CPU to read on, and another or a GPU to embed"
        )
    if workers is not None and workers not in range(1, most + 1):
        raise ValueError(f"workers is {workers!r}, but this cluster has room for 1 to {most}")
    hidden = {} if gpus else {"CUDA_VISIBLE_DEVICES": ""}  # Ray leaves a node's GPUs in sight of every worker
    return {
        "size": workers or most,
        "num_cpus": int(not gpus),
        "num_gpus": int(bool(gpus)),
        "runtime_env": {"env_vars": _ONE_THREAD | hidden},
    }


class _Writer:
    def __init__(self, open_index: Callable[[], Retriever]) -> None:
        self._open = open_index  # not called yet: Ray restarts an actor whose constructor raises
        self._retriever: Retriever | None = None
        self._notice = ""

    def __call__(self, batch: Any) -> dict[str, list[Any]]:
        columns = batch.to_pydict()
        if not {"id", "text"} <= columns.keys():
            raise ValueError(f"the dataset has the columns {list(columns)}, but needs 'id' and 'text'")
        metadata = columns.get("metadata", [None] * len(batch))
        fields = [json.loads(entry) if isinstance(entry, str) else entry for entry in metadata]
        written = self._add(columns["id"], columns["text"], fields, "from_file" in columns)
        characters = sum(map(len, columns["text"]))
        return {"written": [written], "characters": [characters], "notice": [self._notice]}

    def _note(self, notice: str) -> None:
        self._notice = notice

    def _add(self, ids: list[str], texts: list[str], metadata: list[Any], from_files: bool) -> int:
        delays = list(_RETRY_DELAYS)
        while True:
            try:
                if self._retriever is None:
                    self._retriever = self._open()
                fields = metadata
                if from_files:
                    read = map(readers.Record, ids, texts, metadata)
                    fields = [each.metadata for each in with_user_keys(self._retriever.index, read)]
                return self._retriever.add(ids, texts, metadata=fields, notify=self._note)
            except ConnectionError:
                if not delays:
                    raise
                time.sleep(delays.pop(0))
