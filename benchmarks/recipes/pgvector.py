"""The usual recipe on PostgreSQL: an HNSW index of half floats, and float32 tokens as raw bytes."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zlib import crc32

import numpy as np
import psycopg
from fastembed.postprocess import Muvera

from ..collection import Collection
from ..postgres import Server
from ..stores import rerank


@contextmanager
def serve(folder: Path) -> Iterator[str]:
    # Kept elsewhere: the socket's path must be short, and the server's user may not reach a home folder.
    kept = Path(tempfile.gettempdir(), f"latefold-bench-{crc32(bytes(folder)):08x}")
    with Server(kept, "shared_buffers=1GB", "maintenance_work_mem=1GB") as server:
        yield server.url


def _halves(vector: np.ndarray) -> str:
    return str((vector / np.linalg.norm(vector)).round(5).tolist())


class Usual:
    def __init__(self, url: str, name: str, data: Collection) -> None:
        self.name, self.dim, self.connection = name, data.dim, psycopg.connect(url, autocommit=True)
        self.muvera = Muvera(data.dim, k_sim=4, dim_proj=16, r_reps=15)  # within the index's 4,000 numbers
        run = self.connection.execute
        if run("SELECT to_regclass(%s) IS NULL", [name]).fetchone()[0]:
            with self.connection.transaction():
                run(f"CREATE TABLE {name} (id text, fde halfvec({self.muvera.embedding_size}), tokens bytea)")
                run(f"ALTER TABLE {name} ALTER tokens SET STORAGE EXTERNAL")
                for id, tokens in zip(data.ids, data.documents, strict=True):
                    row = id, _halves(self.muvera.process_document(tokens)), tokens.tobytes()
                    run(f"INSERT INTO {name} VALUES (%s, %s, %b)", row)
                run(f"CREATE INDEX ON {name} USING hnsw (fde halfvec_ip_ops)")
        run("SET hnsw.iterative_scan = relaxed_order; SET enable_seqscan = off; SET jit = off")

    def search(self, query: np.ndarray, depth: int) -> list[str]:
        self.connection.execute(f"SET hnsw.ef_search = {min(depth, 1000)}")
        sql = f"SELECT id, tokens FROM {self.name} ORDER BY fde <#> %s::halfvec LIMIT {depth}"
        vector = _halves(self.muvera.process_query(query))
        ids, blobs = zip(*self.connection.execute(sql, [vector], binary=True), strict=True)
        return rerank(query, ids, [np.frombuffer(blob, np.float32).reshape(-1, self.dim) for blob in blobs])

    def size(self) -> int:
        return self.connection.execute("SELECT pg_total_relation_size(%s)", [self.name]).fetchone()[0]


RIVALS = {"usual recipe": Usual}
