"""The usual recipe on Milvus: an HNSW index of floats, and float32 tokens as arrays of base64 strings.

By default this runs on Milvus Lite. For the real server, after `make milvus`:

    python -m benchmarks.milvus_server --data ~/.cache/latefold-bench/stores/milvus-server \\
        python -m benchmarks.stores milvus --url 'milvus://127.0.0.1?timeout=600'
"""

import atexit
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from fastembed.postprocess import Muvera
from pybase64 import b64decode, b64encode
from pymilvus import CollectionSchema, DataType, FieldSchema, MilvusClient

from latefold.core.batches import batched
from latefold.stores.remote.limits import cut
from latefold.stores.remote.milvus.client import MAX_VARCHAR, Client
from latefold.stores.remote.urls import Url

from ..collection import Collection
from ..stores import rerank

_FETCHED = 200  # rows in one response, which a server limits to 64 MiB


def serve(folder: Path) -> nullcontext[str]:
    return nullcontext(f"milvus://{folder}?timeout=600")


class Usual:
    def __init__(self, url: str, name: str, data: Collection) -> None:
        self.name, self.data, self.client = name, data, Client(Url.parse(url))
        atexit.register(self.client.close)
        self.muvera, call = Muvera(data.dim, k_sim=5, dim_proj=16, r_reps=20), self.client.call
        if not call("has_collection", name):
            strings = {"element_type": DataType.VARCHAR, "max_capacity": 64, "max_length": MAX_VARCHAR}
            fields = [
                FieldSchema("id", DataType.INT64, is_primary=True),
                FieldSchema("fde", DataType.FLOAT_VECTOR, dim=self.muvera.embedding_size),
                FieldSchema("tokens", DataType.ARRAY, **strings),
            ]
            call("create_collection", name, schema=CollectionSchema(fields))
        if not call("list_indexes", name):  # made last, so it shows that the build finished
            for run in batched(range(len(data.ids)), 64):
                call("upsert", name, [self._entity(number) for number in run])
            call("flush", name)
            index = MilvusClient.prepare_index_params()
            index.add_index("fde", "HNSW", metric_type="IP", params={"M": 32, "efConstruction": 200})
            call("create_index", name, index)
        call("load_collection", name)

    def _entity(self, number: int) -> dict:
        tokens = self.data.documents[number]
        fde = self.muvera.process_document(tokens).astype(np.float32)
        return {"id": number, "fde": fde, "tokens": cut(b64encode(tokens).decode(), MAX_VARCHAR)}

    def search(self, query: np.ndarray, depth: int) -> list[str]:
        vector, params = self.muvera.process_query(query).astype(np.float32), {"params": {"ef": depth}}
        call = self.client.call
        [hits] = call("search", self.name, [vector], limit=depth, search_params=params)
        runs = batched(hits.ids, _FETCHED)
        rows = [row for run in runs for row in call("query", self.name, ids=run, output_fields=["tokens"])]
        tokens = [np.frombuffer(b64decode("".join(row["tokens"])), np.float32) for row in rows]
        ids = [self.data.ids[row["id"]] for row in rows]
        return rerank(query, ids, [each.reshape(-1, self.data.dim) for each in tokens])

    def size(self) -> int | None:
        return self.client.size(self.name)


RIVALS = {"usual recipe": Usual}
