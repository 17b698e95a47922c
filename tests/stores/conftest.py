"""Every store, as fixtures. To test a server, give its URL in LATEFOLD_TEST_<STORE>, as in
LATEFOLD_TEST_QDRANT=qdrant://localhost:6333. Each test leaves an index named test_... on it.
"""

import os

import pytest

from benchmarks.recall import scratch_table

# For each store: its client's module, and where it is when no server is given.
STORES = {
    "local": ("sqlite3", lambda request, folder: str(folder / "index")),
    "pgvector": ("psycopg", lambda request, folder: request.getfixturevalue("postgres").url),
    "qdrant": ("qdrant_client", lambda request, folder: f"qdrant://{folder}/qdrant"),
    "milvus": ("pymilvus", lambda request, folder: f"milvus://{folder}/milvus.db"),
    "lancedb": ("lancedb", lambda request, folder: f"lancedb://{folder}/lance"),
}


def _location(request, folder, store):
    client, default = STORES[store]
    if not os.environ.get("CI"):
        pytest.importorskip(client)
    if store == "local":
        return default(request, folder)
    url = os.environ.get(f"LATEFOLD_TEST_{store.upper()}") or default(request, folder)
    return scratch_table(url)


@pytest.fixture(params=STORES)
def location(request, tmp_path):
    """A place with no index yet, on each store."""
    return _location(request, tmp_path, request.param)


@pytest.fixture(scope="module", params=STORES)
def module_location(request, tmp_path_factory):
    return _location(request, tmp_path_factory.mktemp(request.param), request.param)


@pytest.fixture(params=[store for store in STORES if store != "local"])
def url(request, tmp_path):
    """The same, on each database."""
    return _location(request, tmp_path, request.param)
