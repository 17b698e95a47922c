import os
from pathlib import Path

import pytest

from benchmarks.postgres import binaries, temporary_server

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of outside test data, which a public clone does not have."""
    if not SHARED.is_dir():
        pytest.skip("needs the test collections in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def postgres():
    """A private PostgreSQL server with pgvector, on the Unix socket in its `url`. CI must have one."""
    if binaries() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "needs PostgreSQL with pgvector: make postgres"
        )
    with temporary_server("fsync=off") as server:
        yield server


@pytest.fixture
def scored(monkeypatch):
    """How many passages each query of a local index has scored."""
    from latefold.search import cascade

    counts, search = [], cascade.search

    def counted(*arguments):
        results = search(*arguments)
        counts.extend(results[2])
        return results

    monkeypatch.setattr(cascade, "search", counted)
    return counts
