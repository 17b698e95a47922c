"""The usual recipe on Qdrant: float encodings, and float32 tokens in the payload as base64."""

import atexit
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from fastembed.postprocess import Muvera
from pybase64 import b64decode, b64encode
from qdrant_client import models

from latefold.core.batches import batched
from latefold.stores.remote.qdrant.client import Client
from latefold.stores.remote.urls import Url

from ..collection import Collection
from ..measure import table
from ..qdrant_server import server_process
from ..stores import rerank


@contextmanager
def serve(folder: Path) -> Iterator[str]:
    """Qdrant's real engine. The first search waits for its graph, and REST tells no sizes, so this does."""
    with server_process(folder) as url:
        yield f"{url}?timeout=3600"
    sizes = [
        (segments.parent.name, f"{sum(file.stat().st_blocks for file in segments.rglob('*')) * 512e-6:,.0f}")
        for segments in sorted(folder.glob("*/segments"))
    ]
    print(table("On disk, without the write-ahead log", ("Collection", "MB"), sizes))


class Usual:
    def __init__(self, url: str, name: str, data: Collection) -> None:
        self.name, self.data, self.client = name, data, Client(Url.parse(url))
        atexit.register(self.client.close)
        self.muvera = Muvera(data.dim, k_sim=5, dim_proj=16, r_reps=20)
        with self.client() as client:
            if not client.collection_exists(name):
                vectors = models.VectorParams(size=self.muvera.embedding_size, distance=models.Distance.DOT)
                client.create_collection(name, vectors)
            for run in batched(range(client.count(name).count, len(data.ids)), 32):
                client.upsert(name, [self._point(number) for number in run])

    def _point(self, number: int) -> models.PointStruct:
        tokens = self.data.documents[number]
        vector, payload = self.muvera.process_document(tokens), {"tokens": b64encode(tokens).decode()}
        return models.PointStruct(id=number, vector=vector.tolist(), payload=payload)

    def search(self, query: np.ndarray, depth: int) -> list[str]:
        with self.client() as client:
            points = client.query_points(self.name, self.muvera.process_query(query), limit=depth).points
        tokens = [np.frombuffer(b64decode(point.payload["tokens"]), np.float32) for point in points]
        ids = [self.data.ids[point.id] for point in points]
        return rerank(query, ids, [each.reshape(-1, self.data.dim) for each in tokens])

    def size(self) -> int | None:
        return self.client.size(self.name)


RIVALS = {"usual recipe": Usual}
